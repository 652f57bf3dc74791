//! Delivers the tile pieces of some source regions to a [`PieceSink`], such as the stitcher.
//!
//! `Transfer::drive` repeats these steps until every piece is delivered or has failed:
//!
//! 1. Look up pieces in the arena's index. Queue the hits, and send a tile request for each miss.
//! 2. Pass the hits to the sink, while the daemon decodes the misses.
//! 3. Pass completed requests to the sink. Sleep if there was nothing to do.
//!
//! A slot can be reused at any moment, so the sink validates it, and a rejected piece returns to
//! step 1. Requests in flight are limited to a window, so the regions may be larger than the arena.
//! If the daemon dies, the transfer reconnects and continues.

use tilecache_protocol::mailbox::{self, AccessPattern, Completion, Counter, Purpose};
use tilecache_protocol::{Error, ErrorKind, Result, TileKey};

use super::connection::{Connection, TileResult};
use super::daemon::{Daemon, MAX_ATTEMPTS};
use super::pending::{PendingPiece, PieceQueues};
use super::queries::unbound_images;
use super::wait::{Deadline, TransportError, TransportResult};
use crate::geometry::image::Image;
use crate::geometry::region::{SourceRegion, TilePiece};
use crate::geometry::scan::ReadaheadHint;

/// Copying is postponed for up to this many hits, so that misses are requested first.
const MAX_QUEUED_HITS: usize = 512;
/// With at most this many requests left, sleep until all have completed, to save wake-ups.
const MAX_AWAIT_ALL: usize = 8;
/// Readahead skips source regions with more tiles than this, which keep the decoders busy anyway.
const MAX_READAHEAD_TILES: usize = 16;
/// A piece fails once its file has changed more than this many times during the transfer.
const MAX_STALE_REPLIES: u8 = 16;

/// A piece of source region number `index`, and the slot that is expected to hold it.
pub struct LocatedPiece<'a> {
    pub index: usize,
    pub region: &'a SourceRegion<'a>,
    pub piece: TilePiece,
    pub key: TileKey,
    pub slot: u32,
    pub pinned: bool,
}

/// The consumer of a transfer's pieces.
pub trait PieceSink {
    const PURPOSE: Purpose;

    /// Uses a piece. Returns false if the slot does not hold it, in which case it is retried.
    fn accept(&mut self, connection: &mut Connection, piece: &LocatedPiece) -> bool;

    /// Reports that a source region cannot be read. Returning an error aborts the transfer.
    fn fail(&mut self, _index: usize, error: Error) -> Result<()> {
        Err(error)
    }

    fn has_failed(&self, _index: usize) -> bool {
        false
    }
}

struct Transfer<'a, S> {
    daemon: &'a Daemon,
    regions: &'a [SourceRegion<'a>],
    sink: &'a mut S,
    queues: PieceQueues,
    deadline: Deadline,
    /// Set while a piece that may have crashed a daemon is in flight. Nothing is sent beside it.
    suspect_in_flight: bool,
    /// The number of connections that have been lost.
    losses: u8,
}

pub fn run<S: PieceSink>(
    daemon: &Daemon,
    connection: &mut Connection,
    regions: &[SourceRegion],
    sink: &mut S,
) -> Result<()> {
    let mut scan = std::mem::take(&mut connection.state.scratch.scan);
    let mut hint = ReadaheadHint::NONE;
    let mut pieces = regions.iter().enumerate().flat_map(|(index, region)| {
        hint = match S::PURPOSE {
            Purpose::Warm => ReadaheadHint::WHOLE_CHUNKS,
            // Alpha is read for the pieces of a patch, which would look like a scan.
            _ if region.is_of_alpha() => ReadaheadHint::NONE,
            _ if index > 0 && region.has_same_patch(&regions[index - 1]) => hint,
            _ => {
                scan.observe(region, regions[index..].iter().find(|it| !it.has_same_patch(region)))
            }
        };
        region.pieces().map(move |piece| PendingPiece {
            index,
            piece,
            key: TileKey::default(),
            hint,
            is_counted: false,
            deaths: 0,
            stale_replies: 0,
        })
    });
    let mut transfer = Transfer {
        daemon,
        regions,
        sink,
        queues: std::mem::take(&mut connection.state.scratch.queues),
        deadline: daemon.deadline(),
        suspect_in_flight: false,
        losses: 0,
    };
    let prepared = connection.end_pause().and_then(|()| transfer.bind_all(connection));
    let mut result = prepared.and_then(|()| transfer.drive(connection, &mut pieces));
    while let Err(TransportError::Lost) = result {
        transfer.recover(connection)?;
        result = transfer.drive(connection, &mut pieces);
    }
    result.map_err(|error| match error {
        // The interrupt check may have forked, and a child must not touch the arena.
        TransportError::Failed(error) => error,
        error => daemon.to_error(error, transfer.awaited_image(connection).location()),
    })?;
    drop(pieces);
    // Read ahead, or a caller that scans patch by patch would wait for each decode in turn.
    if let ([region, channels @ ..], Purpose::Read) = (regions, S::PURPOSE)
        && channels.iter().all(|other| other.has_same_patch(region))
        && !region.is_of_alpha()
    {
        let hint = scan.hint(AccessPattern::Scan, region, None);
        // Ignore a timeout or a lost daemon here: the next read will run into it.
        let sent = send_readahead(
            connection,
            hint,
            scan.readahead(*region),
            regions,
            &mut transfer.deadline,
        );
        if let Err(TransportError::Failed(interruption)) = sent {
            return Err(interruption);
        }
    }
    connection.state.scratch.queues = transfer.queues;
    connection.state.scratch.scan = scan;
    Ok(())
}

/// Requests the tiles of `patches`, in each of the tile planes of `channels`.
fn send_readahead<'a>(
    connection: &mut Connection,
    hint: ReadaheadHint,
    patches: impl Iterator<Item = SourceRegion<'a>>,
    channels: &[SourceRegion],
    deadline: &mut Deadline,
) -> TransportResult<()> {
    // Limit readahead, so that its tiles do not evict each other from a small arena.
    let max_tiles = (connection.arena.slots() / 64).min(MAX_READAHEAD_TILES);
    for region in patches.filter(|region| region.pieces().len() * channels.len() <= max_tiles) {
        let with_planes = |piece| channels.iter().map(move |channel| (piece, channel.plane));
        for (piece, plane) in region.pieces().flat_map(with_planes) {
            let key = TileKey { plane, ..region.key(&piece) };
            if connection.arena.find_covering(&key, &piece.rect).is_none() {
                let request = hint.request(key, piece.rect, 0, Purpose::Readahead);
                connection.state.request(&request, deadline)?;
            }
        }
    }
    connection.state.flush()
}

impl<S: PieceSink> Transfer<'_, S> {
    /// Opens the files that this daemon has no id for, if there are several, in one pipelined
    /// batch. A file that fails is retried and reported by `dispatch`, but an outage fails the
    /// transfer at once, so that it is not waited out twice.
    fn bind_all(&mut self, connection: &mut Connection) -> TransportResult<()> {
        let images = self.regions.iter().map(|region| region.image);
        let unknown = unbound_images(images, |id| !connection.arena.is_own_image_id(id));
        if unknown.len() > 1
            && let Err(error) =
                self.daemon.bind(&mut connection.state, &unknown, &mut self.deadline)?
            && error.kind() == ErrorKind::Unavailable
        {
            return Err(error.into());
        }
        Ok(())
    }

    fn awaited_image(&self, connection: &Connection) -> &Image {
        let in_flight = self.queues.any_in_flight().map(|pending| &self.regions[pending.index]);
        let unknown = || {
            self.regions.iter().find(|region| !connection.arena.is_own_image_id(region.image.id()))
        };
        in_flight.or_else(unknown).unwrap_or(&self.regions[0]).image
    }

    fn drive(
        &mut self,
        connection: &mut Connection,
        pieces: &mut impl Iterator<Item = PendingPiece>,
    ) -> TransportResult<()> {
        loop {
            let all_sent = self.dispatch(connection, pieces)?;
            connection.state.flush()?;
            let had_hits = self.deliver_hits(connection);
            let had_results = self.handle_results(connection)?;
            if connection.state.outstanding == 0 && all_sent && self.queues.retries.is_empty() {
                return Ok(());
            }
            if connection.state.outstanding > 0 && !had_hits && !had_results {
                let in_flight = connection.state.outstanding;
                let awaits_all = all_sent && in_flight <= MAX_AWAIT_ALL;
                let count = if awaits_all { in_flight } else { in_flight.div_ceil(2) };
                connection.state.wait(count, &mut self.deadline)?;
            }
        }
    }

    /// Queues hits and requests misses until a limit is reached. Returns true if no piece is left.
    fn dispatch(
        &mut self,
        connection: &mut Connection,
        pieces: &mut impl Iterator<Item = PendingPiece>,
    ) -> TransportResult<bool> {
        let window = mailbox::request_window(connection.arena.slots());
        self.suspect_in_flight &= connection.state.outstanding > 0;
        while self.queues.hits.len() < MAX_QUEUED_HITS
            && connection.state.outstanding < window
            && !self.suspect_in_flight
        {
            let Some(mut pending) = self.queues.retries.pop_front().or_else(|| pieces.next())
            else {
                return Ok(true);
            };
            if self.sink.has_failed(pending.index) {
                continue;
            }
            if pending.deaths > 0 && connection.state.outstanding > 0 {
                self.queues.retries.push_front(pending);
                break;
            }
            let region = &self.regions[pending.index];
            let is_stale = pending.stale_replies > 0 && pending.key.image == region.image.id();
            if is_stale || !connection.arena.is_own_image_id(region.image.id()) {
                // Count the piece as in flight, so that it is blamed if opening crashes the daemon.
                let ticket = self.queues.start_request(pending);
                let bound =
                    self.daemon.bind(&mut connection.state, &[region.image], &mut self.deadline)?;
                self.queues.finish_request(ticket)?;
                if let Err(error) = bound {
                    self.sink.fail(pending.index, error)?;
                    continue;
                }
            }
            pending.key = region.key(&pending.piece);
            let slot = connection.arena.find_covering(&pending.key, &pending.piece.rect);
            if let (Some(slot), Purpose::Read) = (slot, S::PURPOSE) {
                self.queues.hits.push((pending, slot));
                continue;
            }
            if S::PURPOSE != Purpose::Warm && !std::mem::replace(&mut pending.is_counted, true) {
                let counter = if slot.is_some() { Counter::Hits } else { Counter::Misses };
                connection.state.mailbox().add(counter, 1);
            }
            let ticket = self.queues.start_request(pending);
            let request = pending.hint.request(pending.key, pending.piece.rect, ticket, S::PURPOSE);
            connection.state.request(&request, &mut self.deadline)?;
            self.suspect_in_flight = pending.deaths > 0;
        }
        Ok(false)
    }

    /// Passes a piece to the sink, and queues it for a retry if its slot has been reused.
    fn deliver(
        &mut self,
        connection: &mut Connection,
        pending: PendingPiece,
        done: Completion,
    ) -> bool {
        let PendingPiece { index, piece, key, .. } = pending;
        let Completion { slot, pinned, .. } = done;
        let located =
            LocatedPiece { index, region: &self.regions[index], piece, key, slot, pinned };
        let is_accepted = self.sink.accept(connection, &located);
        if is_accepted {
            self.deadline.note_progress()
        } else {
            self.queues.retries.push_back(pending)
        }
        is_accepted
    }

    /// Delivers the queued hits. Returns true if there were any.
    fn deliver_hits(&mut self, connection: &mut Connection) -> bool {
        let count = self.queues.hits.len();
        for at in 0..count {
            let (pending, slot) = self.queues.hits[at];
            if self.deliver(connection, pending, Completion { ticket: 0, slot, pinned: false })
                && !pending.is_counted
            {
                connection.state.mailbox().add(Counter::Hits, 1);
            }
        }
        self.queues.hits.clear();
        count > 0
    }

    /// Handles the tile results that have arrived. Returns true if there were any.
    fn handle_results(&mut self, connection: &mut Connection) -> TransportResult<bool> {
        let mut any = false;
        while let Some(result) = connection.state.next_result()? {
            any = true;
            match result {
                TileResult::Ready(completion) => {
                    let pending = self.queues.finish_request(completion.ticket)?;
                    self.deliver(connection, pending, completion);
                    connection.state.consume();
                }
                TileResult::Failed(ticket, error) => {
                    let pending = self.queues.finish_request(ticket)?;
                    self.deadline.note_progress();
                    self.sink.fail(pending.index, error)?;
                }
                TileResult::Stale(ticket) => {
                    let mut pending = self.queues.finish_request(ticket)?;
                    if pending.stale_replies < MAX_STALE_REPLIES {
                        pending.stale_replies += 1;
                        self.queues.retries.push_back(pending);
                    } else {
                        let error = self.regions[pending.index].image.unstable_error();
                        self.sink.fail(pending.index, error)?;
                    }
                }
            }
        }
        Ok(any)
    }

    /// Reconnects after the daemon dies. Pieces in flight are retried, up to `MAX_ATTEMPTS` in all.
    fn recover(&mut self, connection: &mut Connection) -> Result<()> {
        // Mark the dead connection as not reusable, even if this function fails.
        connection.state.outstanding += 1;
        let has_crashed = connection.state.has_crashed(&mut self.losses);
        let mut deaths = 0;
        for mut pending in self.queues.drain_in_flight() {
            pending.deaths += u8::from(has_crashed);
            deaths = deaths.max(pending.deaths);
            if pending.deaths < MAX_ATTEMPTS {
                self.queues.retries.push_front(pending);
            } else {
                let location = self.regions[pending.index].image.location();
                let error = self.daemon.to_error(TransportError::Lost, location);
                self.sink.fail(pending.index, error)?;
            }
        }
        self.deadline.note_progress();
        self.daemon.reconnect(connection, deaths)
    }
}
