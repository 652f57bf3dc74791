//! A connection's mailbox: the only shared memory that a client may write.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::memory::{Access, Mapping};
use crate::ring::Ring;
use crate::{Rect, TileKey};

/// The most requests that a connection may have unanswered.
pub const CREDITS: usize = 512;
/// The most pins that a connection may hold, so that its ring of unpins never fills.
pub const MAX_PINS: usize = 4096;
const TOUCHES: usize = 2048;

/// The word that counts the client's views, after the [`Counter`]s. Its upper half is `VIEWS_OPEN`
/// until the daemon releases the pins, so that a mailbox full of garbage keeps none.
const VIEWS: usize = 7;
const VIEWS_OPEN: u64 = 0x7669_6577;

const COUNTERS_END: usize = 8;
const REQUESTS_END: usize = COUNTERS_END + Ring::<6>::words(2 * CREDITS);
const COMPLETIONS_END: usize = REQUESTS_END + Ring::<2>::words(CREDITS);
const UNPINS_END: usize = COMPLETIONS_END + Ring::<1>::words(MAX_PINS);
const WORDS: usize = UNPINS_END + TOUCHES;

/// How many requests a client keeps in flight, and how many tiles the daemon holds for it.
pub fn window(slots: usize) -> usize {
    (slots / 4).clamp(1, CREDITS)
}

/// How many tiles a client may have announced that still wait for its share of the arena.
pub fn most_deferred(slots: usize) -> usize {
    slots.clamp(64, 1 << 16)
}

/// Why a client asks for a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To copy it now. It is held until its completion is consumed.
    Read,
    /// To view it in place.
    Pin,
    /// To have it cached. It skips the eviction policy's probation.
    Warm,
    /// Like `Warm`, but behind demand and with no answer.
    Prefetch,
    /// To copy it soon. It goes behind demand, gets no answer, and is held until
    /// [`Counter::Delivered`] passes its ticket.
    Ahead,
    /// A scan will probably reach it. It goes behind demand, gets no answer, and is on probation.
    Guess,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::Read, Self::Pin, Self::Warm, Self::Prefetch, Self::Ahead, Self::Guess];

    /// Whether the client waits for an answer.
    pub fn is_demand(self) -> bool {
        matches!(self, Self::Read | Self::Pin | Self::Warm)
    }
}

/// The order in which a client reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// It tells nothing.
    Random,
    /// The rest of the chunk is wanted next.
    Scan,
    /// The rest of the chunk is wanted before the arena has turned over once, and then never again.
    Blocks,
}

impl Pattern {
    const ALL: [Self; 3] = [Self::Random, Self::Scan, Self::Blocks];
}

/// A client's request for part of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The tile.
    pub key: TileKey,
    /// The part that is needed.
    pub rect: Rect,
    /// Comes back in the answer.
    pub ticket: u32,
    /// What the tile is for.
    pub purpose: Purpose,
    /// What else the client will want.
    pub pattern: Pattern,
    /// How many tiles to its left and right will be wanted soon. A server is asked for all at once.
    pub beside: [u8; 2],
}

impl Request {
    /// The ring entry.
    pub fn pack(&self) -> [u64; 6] {
        let [a, b, c, d] = self.key.pack();
        let flags = (self.purpose as u64) << 2 | self.pattern as u64;
        let beside = u64::from(u16::from_le_bytes(self.beside));
        [a, b, c, d, self.rect.pack(), beside << 48 | flags << 32 | u64::from(self.ticket)]
    }

    /// Reads a ring entry. `None` if it is no request.
    pub fn unpack([a, b, c, d, rect, rest]: [u64; 6]) -> Option<Self> {
        Some(Self {
            key: TileKey::unpack([a, b, c, d]),
            rect: Rect::unpack(rect),
            ticket: rest as u32,
            purpose: *Purpose::ALL.get((rest >> 34) as usize % (1 << 14))?,
            pattern: *Pattern::ALL.get((rest >> 32) as usize % 4)?,
            beside: ((rest >> 48) as u16).to_le_bytes(),
        })
    }
}

/// The daemon's answer to a request that succeeded. Failures come over the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's ticket.
    pub ticket: u32,
    /// Where the tile is.
    pub slot: u32,
    /// Whether the slot was pinned for this client.
    pub pinned: bool,
}

impl Completion {
    /// The ring entry.
    pub fn pack(&self) -> [u64; 2] {
        [self.ticket.into(), u64::from(self.pinned) << 32 | u64::from(self.slot)]
    }

    /// Reads a ring entry.
    pub fn unpack([ticket, slot]: [u64; 2]) -> Self {
        Self { ticket: ticket as u32, slot: slot as u32, pinned: slot >> 32 != 0 }
    }
}

/// A number that one side writes: the client, unless it says otherwise.
#[derive(Clone, Copy)]
pub enum Counter {
    /// Lookups that the arena answered.
    Hits,
    /// Lookups that went to the daemon.
    Misses,
    /// Regions read.
    Patches,
    /// Patches that an iterator has handed out, in the numbering of [`Purpose::Ahead`] tickets.
    Delivered,
    /// Entries ever written to the record of touched slots.
    Touches,
    /// From the daemon: announced tiles that wait for the client's share of the arena.
    Deferred,
    /// From the daemon: 1 if it was asked to stop.
    Stopped,
}

/// A mapped mailbox.
pub struct Mailbox(Mapping);

impl Mailbox {
    /// Makes a mailbox, and the descriptor for its client.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let (mapping, descriptor) = Mapping::create("tilecache-mailbox", WORDS * 8, Access::Write)?;
        mapping.words(WORDS)[VIEWS].store(VIEWS_OPEN << 32, Relaxed);
        Ok((Self(mapping), descriptor))
    }

    /// Maps the mailbox that the daemon sent.
    pub fn open(file: &File) -> io::Result<Self> {
        let mapping = Mapping::open(file, Access::Write)?;
        if mapping.len() != WORDS * 8 {
            return Err(io::Error::other("the mailbox has an unknown layout"));
        }
        Ok(Self(mapping))
    }

    /// All of the mailbox.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        self.0.words(WORDS)
    }

    /// [`Request`]s, from the client.
    #[inline]
    pub fn requests(&self) -> Ring<'_, 6> {
        Ring(&self.words()[COUNTERS_END..REQUESTS_END])
    }

    /// [`Completion`]s, from the daemon.
    #[inline]
    pub fn completions(&self) -> Ring<'_, 2> {
        Ring(&self.words()[REQUESTS_END..COMPLETIONS_END])
    }

    /// Slots that the client no longer views. The daemon reads them when it needs to.
    pub fn unpins(&self) -> Ring<'_, 1> {
        Ring(&self.words()[COMPLETIONS_END..UNPINS_END])
    }

    /// Client: counts a view of a slot that the daemon has pinned. False if the connection has ended,
    /// and its pins with it.
    pub fn begin_view(&self) -> bool {
        self.words()[VIEWS].fetch_add(1, Acquire) >> 32 == VIEWS_OPEN
    }

    /// Client: a view has ended. `Release` puts its reads before the daemon's next write to the slot.
    pub fn end_view(&self) {
        self.words()[VIEWS].fetch_sub(1, Release);
    }

    /// Daemon: rules out further views, unless some are open. True if the pins may be released.
    pub fn close_views(&self) -> bool {
        let is_viewing = |word: u64| word >> 32 == VIEWS_OPEN && word as u32 != 0;
        let close = |word| (!is_viewing(word)).then_some(0);
        self.words()[VIEWS].fetch_update(AcqRel, Acquire, close).is_ok()
    }

    /// Reads a counter.
    #[inline]
    pub fn get(&self, counter: Counter) -> u64 {
        self.words()[counter as usize].load(Relaxed)
    }

    /// Sets a counter.
    #[inline]
    pub fn set(&self, counter: Counter, value: u64) {
        self.words()[counter as usize].store(value, Relaxed);
    }

    /// Adds to a counter.
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        self.set(counter, self.get(counter).wrapping_add(amount));
    }

    /// Client: records that `pixels` were copied from a slot. The record is lossy: it only
    /// steers eviction.
    #[inline]
    pub fn touch(&self, slot: u32, pixels: u32) {
        let at = UNPINS_END + self.get(Counter::Touches) as usize % TOUCHES;
        self.words()[at].store(u64::from(slot) << 32 | u64::from(pixels), Relaxed);
        self.add(Counter::Touches, 1);
    }

    /// Daemon: the slots and pixel counts recorded since `cursor`, which moves past them.
    pub fn touches(&self, cursor: &mut u64) -> impl Iterator<Item = (u32, u32)> + use<'_> {
        let end = self.get(Counter::Touches);
        let count = end.wrapping_sub(std::mem::replace(cursor, end)).min(TOUCHES as u64);
        (1..=count).map(move |back| {
            let at = UNPINS_END + end.wrapping_sub(back) as usize % TOUCHES;
            let word = self.words()[at].load(Relaxed);
            ((word >> 32) as u32, word as u32)
        })
    }
}
