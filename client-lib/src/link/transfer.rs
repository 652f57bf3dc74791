//! Gets every piece of some cutouts to a sink: from the arena if it is there, else from the daemon.
//!
//! Misses are sent first, so that they decode while hits are copied. Only a window of them is in
//! flight, so the cutouts can be larger than the arena.

use tilecache_protocol::mailbox::{self, Completion, Counter, Pattern, Purpose, Request};
use tilecache_protocol::{Error, ErrorKind, Result, TileKey};

use super::connection::{Connection, TileAnswer};
use super::daemon::{ATTEMPTS, Daemon};
use super::files::unbound;
use super::needs::{Need, Needs};
use super::wait::{Deadline, LinkError, LinkResult};
use crate::geometry::cutout::{Cutout, Piece};
use crate::geometry::image::Image;
use crate::geometry::scan::Outlook;

/// Hits that are put off until the misses around them are sent.
const DEFERRED_HITS: usize = 512;
/// With no more requests than this in flight, the client sleeps until all are answered.
const FEW: usize = 8;
/// A cutout of more tiles keeps the decoders busy by itself.
const MOST_GUESSED_TILES: usize = 16;

/// How often a file may change under one request.
const MOST_STALE: u8 = 16;

/// A piece of cutout number `index`, and the slot that should have it.
pub struct Found<'a> {
    pub index: usize,
    pub cutout: &'a Cutout<'a>,
    pub piece: Piece,
    pub key: TileKey,
    pub slot: u32,
    pub pinned: bool,
}

pub trait Sink {
    const PURPOSE: Purpose;

    /// Uses a piece. False if the slot turns out not to hold it.
    fn take(&mut self, connection: &mut Connection, found: &Found) -> bool;

    /// A cutout cannot be read. An error from here ends the transfer.
    fn fail(&mut self, _index: usize, error: Error) -> Result<()> {
        Err(error)
    }

    fn has_failed(&self, _index: usize) -> bool {
        false
    }
}

struct Transfer<'a, S> {
    daemon: &'a Daemon,
    cutouts: &'a [Cutout<'a>],
    sink: &'a mut S,
    lists: Needs,
    deadline: Deadline,
    suspect_in_flight: bool,
}

pub fn run<S: Sink>(
    daemon: &Daemon,
    connection: &mut Connection,
    cutouts: &[Cutout],
    sink: &mut S,
) -> Result<()> {
    let mut scan = std::mem::take(&mut connection.wire.kept.scan);
    let mut needs = cutouts.iter().enumerate().flat_map(|(index, cutout)| {
        let outlook = match S::PURPOSE {
            Purpose::Warm => Outlook::WHOLE_CHUNKS,
            _ => scan.observe(cutout, cutouts.get(index + 1)),
        };
        cutout.pieces().map(move |piece| Need {
            cutout: index,
            piece,
            key: TileKey::default(),
            outlook,
            counted: false,
            deaths: 0,
            stale: 0,
        })
    });
    let mut transfer = Transfer {
        daemon,
        cutouts,
        sink,
        lists: std::mem::take(&mut connection.wire.kept.needs),
        deadline: daemon.deadline(),
        suspect_in_flight: false,
    };
    let mut result =
        transfer.bind_all(connection).and_then(|()| transfer.drive(connection, &mut needs));
    while let Err(LinkError::Lost) = result {
        transfer.recover(connection)?;
        result = transfer.drive(connection, &mut needs);
    }
    match result {
        Ok(()) => {}
        // This may be a child that an interrupt check has forked, which must not touch the arena.
        Err(LinkError::Failed(error)) => return Err(error),
        Err(error) => {
            return Err(daemon.explain(error, transfer.waited_for(connection).location()));
        }
    }
    drop(needs);
    // A caller that reads patch by patch would otherwise wait for each decode in turn.
    if let ([cutout], Purpose::Read) = (cutouts, S::PURPOSE) {
        let outlook = scan.outlook(Pattern::Scan, cutout, None);
        // Trouble with the daemon shows again at the next read.
        let sent = send_guesses(connection, outlook, scan.guess(*cutout), &mut transfer.deadline);
        if let Err(LinkError::Failed(interruption)) = sent {
            return Err(interruption);
        }
    }
    connection.wire.kept.needs = transfer.lists;
    connection.wire.kept.scan = scan;
    Ok(())
}

fn send_guesses<'a>(
    connection: &mut Connection,
    outlook: Outlook,
    cutouts: impl Iterator<Item = Cutout<'a>>,
    deadline: &mut Deadline,
) -> LinkResult<()> {
    // Guesses must not push each other out of a small arena.
    let room = connection.arena.slots() / 64;
    for cutout in cutouts.filter(|cutout| cutout.pieces().len() <= room.min(MOST_GUESSED_TILES)) {
        for piece in cutout.pieces() {
            let key = cutout.key(&piece);
            let rect = piece.rect;
            if connection.arena.covering(&key, &rect).is_none() {
                let request = Request {
                    key,
                    rect,
                    ticket: 0,
                    purpose: Purpose::Guess,
                    pattern: Pattern::Scan,
                    beside: outlook.beside(&key),
                };
                connection.wire.request(&request, deadline)?;
            }
        }
    }
    connection.wire.flush()
}

impl<S: Sink> Transfer<'_, S> {
    /// Opens together the files that this daemon does not know yet. One that is alone or cannot be
    /// had is left to its first need, which takes the blame. An outage is not waited out twice.
    fn bind_all(&mut self, connection: &mut Connection) -> LinkResult<()> {
        let images = self.cutouts.iter().map(|cutout| cutout.image);
        let unknown = unbound(images, |id| !connection.arena.may_know(id));
        if unknown.len() > 1 {
            match self.daemon.bind(&mut connection.wire, &unknown, &mut self.deadline)? {
                Err(outage) if outage.kind() == ErrorKind::Unavailable => return Err(outage.into()),
                _ => {}
            }
        }
        Ok(())
    }

    fn waited_for(&self, connection: &Connection) -> &Image {
        let in_flight = self.lists.any_in_flight().map(|need| &self.cutouts[need.cutout]);
        let unknown =
            || self.cutouts.iter().find(|cutout| !connection.arena.may_know(cutout.image.id()));
        in_flight.or_else(unknown).unwrap_or(&self.cutouts[0]).image
    }

    fn drive(
        &mut self,
        connection: &mut Connection,
        needs: &mut impl Iterator<Item = Need>,
    ) -> LinkResult<()> {
        loop {
            let all_sent = self.send(connection, needs)?;
            connection.wire.flush()?;
            let copied = self.copy_hits(connection);
            let answered = self.take_answers(connection)?;
            if connection.wire.unanswered == 0 && all_sent && self.lists.again.is_empty() {
                return Ok(());
            }
            if connection.wire.unanswered > 0 && !copied && !answered {
                let in_flight = connection.wire.unanswered;
                connection.wire.wait(
                    if all_sent && in_flight <= FEW { in_flight } else { in_flight.div_ceil(2) },
                    &mut self.deadline,
                )?;
            }
        }
    }

    /// Sorts needs into hits and requests, as far as the window allows. True if none is left.
    fn send(
        &mut self,
        connection: &mut Connection,
        needs: &mut impl Iterator<Item = Need>,
    ) -> LinkResult<bool> {
        let window = mailbox::window(connection.arena.slots());
        self.suspect_in_flight &= connection.wire.unanswered > 0;
        while self.lists.hits.len() < DEFERRED_HITS
            && connection.wire.unanswered < window
            && !self.suspect_in_flight
        {
            let Some(mut need) = self.lists.again.pop_front().or_else(|| needs.next()) else {
                return Ok(true);
            };
            if self.sink.has_failed(need.cutout) {
                continue;
            }
            if need.deaths > 0 && connection.wire.unanswered > 0 {
                self.lists.again.push_front(need);
                break;
            }
            let cutout = &self.cutouts[need.cutout];
            let is_stale = need.stale > 0 && need.key.image == cutout.image.id();
            if is_stale || !connection.arena.may_know(cutout.image.id()) {
                // In flight meanwhile, so that it gets the blame if opening the file kills the daemon.
                let ticket = self.lists.send(need);
                let bound =
                    self.daemon.bind(&mut connection.wire, &[cutout.image], &mut self.deadline)?;
                self.lists.receive(ticket)?;
                if let Err(error) = bound {
                    self.sink.fail(need.cutout, error)?;
                    continue;
                }
            }
            need.key = cutout.key(&need.piece);
            let found = connection.arena.covering(&need.key, &need.piece.rect);
            if let (Some(slot), Purpose::Read) = (found, S::PURPOSE) {
                self.lists.hits.push((need, slot));
                continue;
            }
            if S::PURPOSE != Purpose::Warm && !std::mem::replace(&mut need.counted, true) {
                let counter = if found.is_some() { Counter::Hits } else { Counter::Misses };
                connection.wire.mailbox().add(counter, 1);
            }
            let request = Request {
                key: need.key,
                rect: need.piece.rect,
                ticket: self.lists.send(need),
                purpose: S::PURPOSE,
                pattern: need.outlook.pattern,
                beside: need.outlook.beside(&need.key),
            };
            connection.wire.request(&request, &mut self.deadline)?;
            self.suspect_in_flight = need.deaths > 0;
        }
        Ok(false)
    }

    /// Hands a need to the sink. If its slot was reused meanwhile, it is asked for again.
    fn take(&mut self, connection: &mut Connection, need: Need, found: Completion) -> bool {
        let Need { cutout: index, piece, key, .. } = need;
        let Completion { slot, pinned, .. } = found;
        let found = Found { index, cutout: &self.cutouts[index], piece, key, slot, pinned };
        let taken = self.sink.take(connection, &found);
        if taken {
            self.deadline.note_progress()
        } else {
            self.lists.again.push_back(need)
        }
        taken
    }

    /// True if there were any.
    fn copy_hits(&mut self, connection: &mut Connection) -> bool {
        let count = self.lists.hits.len();
        for at in 0..count {
            let (need, slot) = self.lists.hits[at];
            if self.take(connection, need, Completion { ticket: 0, slot, pinned: false })
                && !need.counted
            {
                connection.wire.mailbox().add(Counter::Hits, 1);
            }
        }
        self.lists.hits.clear();
        count > 0
    }

    /// True if there were any.
    fn take_answers(&mut self, connection: &mut Connection) -> LinkResult<bool> {
        let mut any = false;
        while let Some(answer) = connection.wire.answer()? {
            any = true;
            match answer {
                TileAnswer::Ready(found) => {
                    let need = self.lists.receive(found.ticket)?;
                    self.take(connection, need, found);
                    connection.wire.consume();
                }
                TileAnswer::Failed(ticket, error) => {
                    let need = self.lists.receive(ticket)?;
                    self.deadline.note_progress();
                    self.sink.fail(need.cutout, error)?;
                }
                TileAnswer::Stale(ticket) => match self.lists.receive(ticket)? {
                    need if need.stale < MOST_STALE => {
                        self.lists.again.push_back(Need { stale: need.stale + 1, ..need })
                    }
                    need => {
                        let error = self.cutouts[need.cutout].image.keeps_changing();
                        self.sink.fail(need.cutout, error)?;
                    }
                },
            }
        }
        Ok(any)
    }

    /// Goes on with a new daemon, but without what has now killed too many.
    fn recover(&mut self, connection: &mut Connection) -> Result<()> {
        // However this ends, the dead connection is not used again.
        connection.wire.unanswered += 1;
        let mut deaths = 0;
        for mut need in self.lists.recall() {
            need.deaths += 1;
            deaths = deaths.max(need.deaths);
            if need.deaths < ATTEMPTS {
                self.lists.again.push_front(need);
            } else {
                let location = self.cutouts[need.cutout].image.location();
                self.sink.fail(need.cutout, self.daemon.explain(LinkError::Lost, location))?;
            }
        }
        self.deadline.note_progress();
        self.daemon.reconnect(connection, deaths)
    }
}
