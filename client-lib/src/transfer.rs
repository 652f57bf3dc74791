//! Gets every piece of some regions to a sink: from the arena if it is there, else from the daemon.
//!
//! Misses are sent first, so that they decode while hits are copied. Only a window of them is in
//! flight, so the regions can be larger than the arena.

use std::collections::VecDeque;

use tilecache_protocol::mailbox::{self, Completion, Counter, Purpose, Request};
use tilecache_protocol::{Error, ErrorKind, Result, TileKey};

use crate::Client;
use crate::client::ATTEMPTS;
use crate::connection::{Answer, Connection};
use crate::region::{Piece, Region};
use crate::wait::{Outcome, Patience, Trouble};

/// Hits that are put off until the misses around them are sent.
const DEFERRED_HITS: usize = 512;
/// With no more requests than this in flight, the client sleeps until all are answered.
const FEW: usize = 8;
/// A region of more tiles keeps the decoders busy by itself.
const MOST_GUESSED_TILES: usize = 16;

pub trait Sink {
    const PURPOSE: Purpose;

    /// Uses a piece of region `index`. False if the slot turns out not to hold it.
    fn take(
        &mut self,
        connection: &mut Connection,
        index: usize,
        region: &Region,
        piece: &Piece,
        key: &TileKey,
        found: Completion,
    ) -> bool;

    /// A region cannot be read. An error from here ends the transfer.
    fn fail(&mut self, _index: usize, error: Error) -> Result<()> {
        Err(error)
    }

    fn has_failed(&self, _index: usize) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
struct Need {
    region: usize,
    piece: Piece,
    /// The key under which it was last looked up or requested.
    key: TileKey,
    scanning: bool,
    counted: bool,
    /// Daemons that died while it was in flight. Such a need is a suspect, and travels alone.
    deaths: u8,
    /// Times that the daemon did not know its image id.
    stale: u8,
}

/// A transfer's lists, which its connection keeps so that reads allocate nothing.
#[derive(Default)]
pub struct Lists {
    again: VecDeque<Need>,
    hits: Vec<(Need, u32)>,
    /// By ticket.
    in_flight: Vec<Option<Need>>,
    free_tickets: Vec<u32>,
}

struct Transfer<'a, S> {
    regions: &'a [Region<'a>],
    sink: &'a mut S,
    lists: Lists,
    patience: Patience,
    suspect_in_flight: bool,
}

pub fn run<S: Sink>(
    client: &Client,
    connection: &mut Connection,
    regions: &[Region],
    sink: &mut S,
) -> Result<()> {
    let mut scan = std::mem::take(&mut connection.scan);
    let mut needs = regions.iter().enumerate().flat_map(|(index, region)| {
        let scanning = S::PURPOSE == Purpose::Warm || scan.observe(region, regions.get(index + 1));
        region.pieces().map(move |piece| Need {
            region: index,
            piece,
            key: TileKey::default(),
            scanning,
            counted: false,
            deaths: 0,
            stale: 0,
        })
    });
    let lists = std::mem::take(&mut connection.lists);
    let mut transfer =
        Transfer { regions, sink, lists, patience: client.patience(), suspect_in_flight: false };
    loop {
        match transfer.drive(connection, &mut needs) {
            Ok(()) => break,
            Err(Trouble::Lost) => transfer.recover(client, connection)?,
            Err(trouble) => {
                let waited_for =
                    transfer.lists.in_flight.iter().flatten().next().map_or(0, |need| need.region);
                return Err(client.explain(trouble, &regions[waited_for].image.path().display()));
            }
        }
    }
    drop(needs);
    // A caller that reads patch by patch would otherwise wait for each decode in turn.
    if let ([region], Purpose::Read) = (regions, S::PURPOSE) {
        // Trouble with the daemon shows again at the next read.
        let _ = send_guesses(connection, scan.guess(*region), &mut transfer.patience);
    }
    (connection.lists, connection.scan) = (transfer.lists, scan);
    Ok(())
}

fn send_guesses<'a>(
    connection: &mut Connection,
    regions: impl Iterator<Item = Region<'a>>,
    patience: &mut Patience,
) -> Outcome<()> {
    // Guesses must not push each other out of a small arena.
    let room = connection.channel.arena.slots() / 64;
    for region in regions.filter(|region| region.pieces().len() <= room.min(MOST_GUESSED_TILES)) {
        for piece in region.pieces() {
            let (key, rect) = (region.key(&piece), piece.rect);
            if connection.channel.arena.covering(&key, &rect).is_none() {
                let request =
                    Request { key, rect, ticket: 0, purpose: Purpose::Guess, scanning: true };
                connection.request(&request, patience)?;
            }
        }
    }
    connection.flush()
}

impl<S: Sink> Transfer<'_, S> {
    fn drive(
        &mut self,
        connection: &mut Connection,
        needs: &mut impl Iterator<Item = Need>,
    ) -> Outcome<()> {
        loop {
            let all_sent = self.send(connection, needs)?;
            connection.flush()?;
            let copied = self.copy_hits(connection);
            let answered = self.take_answers(connection)?;
            if connection.unanswered == 0 && all_sent && self.lists.again.is_empty() {
                return Ok(());
            }
            if connection.unanswered > 0 && !copied && !answered {
                let in_flight = connection.unanswered;
                connection.wait(
                    if all_sent && in_flight <= FEW { in_flight } else { in_flight.div_ceil(2) },
                    &mut self.patience,
                )?;
            }
        }
    }

    /// Sorts needs into hits and requests, as far as the window allows. True if none is left.
    fn send(
        &mut self,
        connection: &mut Connection,
        needs: &mut impl Iterator<Item = Need>,
    ) -> Outcome<bool> {
        let window = mailbox::window(connection.channel.arena.slots());
        self.suspect_in_flight &= connection.unanswered > 0;
        while self.lists.hits.len() < DEFERRED_HITS
            && connection.unanswered < window
            && !self.suspect_in_flight
        {
            let Some(mut need) = self.lists.again.pop_front().or_else(|| needs.next()) else {
                return Ok(true);
            };
            if self.sink.has_failed(need.region) {
                continue;
            }
            if need.deaths > 0 && connection.unanswered > 0 {
                self.lists.again.push_front(need);
                break;
            }
            let region = &self.regions[need.region];
            let is_stale = need.stale > 0 && need.key.image == region.image.id();
            if is_stale || !connection.channel.arena.may_know(region.image.id()) {
                // In flight meanwhile, so that it gets the blame if opening the file kills the daemon.
                let ticket = self.board(need);
                let bound = region.image.bind(connection, &mut self.patience)?;
                self.land(ticket)?;
                if let Err(error) = bound {
                    self.sink.fail(need.region, error)?;
                    continue;
                }
            }
            need.key = region.key(&need.piece);
            let found = connection.channel.arena.covering(&need.key, &need.piece.rect);
            if let (Some(slot), Purpose::Read) = (found, S::PURPOSE) {
                self.lists.hits.push((need, slot));
                continue;
            }
            if S::PURPOSE != Purpose::Warm && !std::mem::replace(&mut need.counted, true) {
                connection
                    .channel
                    .mailbox
                    .add(if found.is_some() { Counter::Hits } else { Counter::Misses }, 1);
            }
            let request = Request {
                key: need.key,
                rect: need.piece.rect,
                ticket: self.board(need),
                purpose: S::PURPOSE,
                scanning: need.scanning,
            };
            connection.request(&request, &mut self.patience)?;
            self.suspect_in_flight = need.deaths > 0;
        }
        Ok(false)
    }

    fn board(&mut self, need: Need) -> u32 {
        let Lists { in_flight, free_tickets, .. } = &mut self.lists;
        let ticket = free_tickets.pop().unwrap_or_else(|| {
            in_flight.push(None);
            in_flight.len() as u32 - 1
        });
        in_flight[ticket as usize] = Some(need);
        ticket
    }

    fn land(&mut self, ticket: u32) -> Outcome<Need> {
        let need = self
            .lists
            .in_flight
            .get_mut(ticket as usize)
            .and_then(Option::take)
            .ok_or(Trouble::Lost)?;
        self.lists.free_tickets.push(ticket);
        Ok(need)
    }

    /// Hands a need to the sink. If its slot was reused meanwhile, it is asked for again.
    fn take(&mut self, connection: &mut Connection, need: Need, found: Completion) -> bool {
        let taken = self.sink.take(
            connection,
            need.region,
            &self.regions[need.region],
            &need.piece,
            &need.key,
            found,
        );
        if taken {
            self.patience.note_progress()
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
                connection.channel.mailbox.add(Counter::Hits, 1);
            }
        }
        self.lists.hits.clear();
        count > 0
    }

    /// True if there were any.
    fn take_answers(&mut self, connection: &mut Connection) -> Outcome<bool> {
        let mut any = false;
        while let Some(answer) = connection.answer()? {
            any = true;
            match answer {
                Answer::Ready(found) => {
                    let need = self.land(found.ticket)?;
                    self.take(connection, need, found);
                    connection.consume();
                }
                Answer::Failed(ticket, error) => {
                    let need = self.land(ticket)?;
                    self.patience.note_progress();
                    self.sink.fail(need.region, error)?;
                }
                Answer::Stale(ticket) => match self.land(ticket)? {
                    need if need.stale < ATTEMPTS => {
                        self.lists.again.push_back(Need { stale: need.stale + 1, ..need })
                    }
                    need => {
                        let message = format!(
                            "{}: the file keeps changing",
                            self.regions[need.region].image.path().display()
                        );
                        self.sink.fail(need.region, Error::new(ErrorKind::Changed, message))?;
                    }
                },
            }
        }
        Ok(any)
    }

    /// Goes on with a new daemon, but without what has now killed too many.
    fn recover(&mut self, client: &Client, connection: &mut Connection) -> Result<()> {
        // However this ends, the dead connection is not used again.
        connection.unanswered += 1;
        let Lists { again, hits, in_flight, free_tickets } = &mut self.lists;
        again.extend(hits.drain(..).map(|(need, _)| need));
        free_tickets.clear();
        let mut deaths = 0;
        for mut need in in_flight.drain(..).flatten() {
            need.deaths += 1;
            deaths = deaths.max(need.deaths);
            if need.deaths < ATTEMPTS {
                again.push_front(need);
            } else {
                self.sink.fail(
                    need.region,
                    client
                        .explain(Trouble::Lost, &self.regions[need.region].image.path().display()),
                )?;
            }
        }
        self.patience.note_progress();
        client.reconnect(connection, deaths)
    }
}
