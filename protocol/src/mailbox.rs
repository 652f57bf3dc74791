//! A connection's mailbox: the only shared memory that a client may write.
//!
//! The mailbox holds counters, three SPSC rings (tile requests, completions and unpins), and the
//! hit log, in which the client records its cache hits for the eviction policy.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::memfd::{Access, Mapping};
use crate::ring::Ring;
use crate::{Rect, TileKey, tile};

/// The maximum number of tile requests that a connection may have outstanding.
pub const MAX_OUTSTANDING_REQUESTS: usize = 512;
/// The maximum number of pins per connection, which keeps the unpin ring from overflowing.
pub const MAX_PINS: usize = 4096;
const HIT_LOG_ENTRIES: usize = 2048;

/// The offset of the word whose lower half counts the client's live views. The upper half is the
/// magic value `VIEWS_OPEN` until the daemon releases the pins, so that a mailbox overwritten with
/// garbage cannot keep slots pinned.
const VIEWS: usize = 15;
const VIEWS_OPEN: u64 = 0x7669_6577;

const COUNTERS_END: usize = 16;
const REQUESTS_END: usize = COUNTERS_END + Ring::<6>::words(2 * MAX_OUTSTANDING_REQUESTS);
const COMPLETIONS_END: usize = REQUESTS_END + Ring::<2>::words(MAX_OUTSTANDING_REQUESTS);
const UNPINS_END: usize = COMPLETIONS_END + Ring::<1>::words(MAX_PINS);
const WORDS: usize = UNPINS_END + HIT_LOG_ENTRIES;

/// The number of tile requests that a client keeps in flight, in an arena of `slots` slots. The
/// daemon holds at most the same number of slots for the client to copy.
pub fn request_window(slots: usize) -> usize {
    (slots / 4).clamp(1, MAX_OUTSTANDING_REQUESTS)
}

/// The maximum number of a client's prefetches that may wait for quota, in an arena of `slots`.
pub fn max_deferred(slots: usize) -> usize {
    slots.clamp(64, 1 << 16)
}

/// Why a client requests a tile, which decides the request's priority and how the tile is cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A demand for a tile to copy. The slot is held until the completion is consumed or times out.
    Read,
    /// A demand for a tile to pin for a zero-copy view.
    Pin,
    /// A demand that only loads the tile into the cache, bypassing the probation queue.
    Warm,
    /// Like `Warm`, but at lower priority than demands, and with no completion.
    Prefetch,
    /// An iterator's prefetch for a coming batch: low priority, and no completion. The slot is held
    /// until [`Counter::Delivered`] passes the request's ticket.
    BatchPrefetch,
    /// Readahead for a grid scan: low priority, no completion, and cached in the probation queue.
    Readahead,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::Read, Self::Pin, Self::Warm, Self::Prefetch, Self::BatchPrefetch, Self::Readahead];

    /// Whether the client waits for a completion.
    pub fn is_demand(self) -> bool {
        matches!(self, Self::Read | Self::Pin | Self::Warm)
    }
}

/// A hint about the order in which a client reads, like the advice of `madvise`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessPattern {
    /// Nothing is known about later reads.
    Random,
    /// A grid scan: the rest of the chunk will be read next.
    Scan,
    /// A block shuffle: the rest of the chunk will be read before the arena's contents have been
    /// replaced once, and never after that.
    Blocks,
}

impl AccessPattern {
    const ALL: [Self; 3] = [Self::Random, Self::Scan, Self::Blocks];
}

/// An entry in the request ring: a client's request for part of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileRequest {
    /// The requested tile.
    pub key: TileKey,
    /// The part of the tile that the client needs.
    pub rect: Rect,
    /// The request's id, which the daemon repeats in the completion or error.
    pub ticket: u32,
    /// Why the client requests the tile.
    pub purpose: Purpose,
    /// A hint about what the client will read next.
    pub pattern: AccessPattern,
    /// How many tiles to the left and right will be read soon. A remote fetch includes them.
    pub neighbours: [u8; 2],
}

impl TileRequest {
    /// Encodes the request as a ring entry.
    pub fn pack(&self) -> [u64; 6] {
        let [a, b, c, d, e] = tile::pack(&self.key, &self.rect);
        let flags = (self.purpose as u64) << 2 | self.pattern as u64;
        let neighbours = u64::from(u16::from_le_bytes(self.neighbours));
        [a, b, c, d, e, neighbours << 48 | flags << 32 | u64::from(self.ticket)]
    }

    /// Decodes a ring entry. Returns `None` if its purpose or access pattern is invalid.
    pub fn unpack([a, b, c, d, e, rest]: [u64; 6]) -> Option<Self> {
        let (key, rect) = tile::unpack([a, b, c, d, e]);
        Some(Self {
            key,
            rect,
            ticket: rest as u32,
            purpose: *Purpose::ALL.get((rest >> 34) as usize % (1 << 14))?,
            pattern: *AccessPattern::ALL.get((rest >> 32) as usize % 4)?,
            neighbours: ((rest >> 48) as u16).to_le_bytes(),
        })
    }
}

/// A completion ring entry: a tile request's success. Failures are sent over the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's ticket.
    pub ticket: u32,
    /// The slot that holds the tile.
    pub slot: u32,
    /// Whether the slot was pinned for this client.
    pub pinned: bool,
}

impl Completion {
    /// Encodes the completion as a ring entry.
    pub fn pack(&self) -> [u64; 2] {
        [self.ticket.into(), u64::from(self.pinned) << 32 | u64::from(self.slot)]
    }

    /// Decodes an entry of the completion ring.
    pub fn unpack([ticket, slot]: [u64; 2]) -> Self {
        Self { ticket: ticket as u32, slot: slot as u32, pinned: slot >> 32 != 0 }
    }
}

/// A counter in the mailbox. Each has a single writer, which is the client unless noted. Counters
/// order no other memory, so all accesses are `Relaxed`.
#[derive(Clone, Copy)]
pub enum Counter {
    /// Tile lookups that found the tile in the arena.
    Hits,
    /// Tile lookups that needed a request to the daemon.
    Misses,
    /// Patches read.
    Patches,
    /// The number of patches that an iterator has delivered. The tickets of
    /// [`Purpose::BatchPrefetch`] requests are patch numbers in the same sequence.
    Delivered,
    /// The total number of entries written to the hit log.
    LoggedHits,
    /// Written by the daemon: prefetches waiting for room in the client's share of the arena.
    Deferred,
    /// Written by the daemon: the [`Exit`] that it is making.
    Exit,
    /// Changes whenever the client sends requests, and at least every 50 ms while it waits.
    Heartbeat,
    /// The connection's [`Activity`](crate::activity::Activity).
    Activity,
    /// On a pipeline's connection for prefetches: 1 while the program waits for a batch.
    AwaitsBatch,
}

/// Why the daemon closed a connection. A daemon that crashes leaves [`Counter::Exit`] at zero.
#[derive(Clone, Copy)]
pub enum Exit {
    /// A client asked it to stop, so the next daemon does not take over its settings.
    Requested = 1,
    /// It got a signal, or its container ended.
    Terminated = 2,
}

/// A process's mapping of a connection's mailbox.
pub struct Mailbox(Mapping);

impl Mailbox {
    /// Creates a mailbox, and returns it with the file descriptor to send to the client.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let (mapping, descriptor) = Mapping::create("tilecache-mailbox", WORDS * 8, Access::Write)?;
        mapping.words(WORDS)[VIEWS].store(VIEWS_OPEN << 32, Relaxed);
        Ok((Self(mapping), descriptor))
    }

    /// Maps the mailbox that the daemon sent.
    pub fn open(file: &File) -> io::Result<Self> {
        let mapping = Mapping::open(file, Access::Write, usize::MAX)?;
        if mapping.len() != WORDS * 8 {
            return Err(io::Error::other("the mailbox has an unknown layout"));
        }
        Ok(Self(mapping))
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        self.0.words(WORDS)
    }

    /// The ring of [`TileRequest`]s, from the client to the daemon.
    #[inline]
    pub fn requests(&self) -> Ring<'_, 6> {
        Ring(&self.words()[COUNTERS_END..REQUESTS_END])
    }

    /// The ring of [`Completion`]s, from the daemon to the client.
    #[inline]
    pub fn completions(&self) -> Ring<'_, 2> {
        Ring(&self.words()[REQUESTS_END..COMPLETIONS_END])
    }

    /// The ring of slots to unpin, from the client to the daemon. The daemon drains it lazily.
    pub fn unpins(&self) -> Ring<'_, 1> {
        Ring(&self.words()[COMPLETIONS_END..UNPINS_END])
    }

    /// Client: counts a new view of a pinned slot. Returns false if the daemon has already closed
    /// the connection and released its pins. `Acquire` keeps the view's reads after this check.
    pub fn begin_view(&self) -> bool {
        self.words()[VIEWS].fetch_add(1, Acquire) >> 32 == VIEWS_OPEN
    }

    /// Client: counts the end of a view. `Release` pairs with the `Acquire` in `close_views`, to
    /// order the view's reads before the daemon's next write to the slot.
    pub fn end_view(&self) {
        self.words()[VIEWS].fetch_sub(1, Release);
    }

    /// Daemon: forbids new views unless one is live. True if it did, so the pins may be released.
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

    /// Adds to a counter. A plain load and store suffice, because each counter has a single writer.
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        self.set(counter, self.get(counter).wrapping_add(amount));
    }

    /// Client: logs a copy of `pixels` pixels from `slot`. A lost entry only affects eviction.
    #[inline]
    pub fn log_hit(&self, slot: u32, pixels: u32) {
        let at = UNPINS_END + self.get(Counter::LoggedHits) as usize % HIT_LOG_ENTRIES;
        self.words()[at].store(u64::from(slot) << 32 | u64::from(pixels), Relaxed);
        self.add(Counter::LoggedHits, 1);
    }

    /// Daemon: yields the (slot, pixels) logged since `cursor`, newest first, and advances it.
    pub fn logged_hits(&self, cursor: &mut u64) -> impl Iterator<Item = (u32, u32)> + use<'_> {
        let end = self.get(Counter::LoggedHits);
        let count = end.wrapping_sub(std::mem::replace(cursor, end)).min(HIT_LOG_ENTRIES as u64);
        (1..=count).map(move |back| {
            let at = UNPINS_END + end.wrapping_sub(back) as usize % HIT_LOG_ENTRIES;
            let word = self.words()[at].load(Relaxed);
            ((word >> 32) as u32, word as u32)
        })
    }
}
