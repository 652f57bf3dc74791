//! One peer's prefetches, which are decoded and held up to the peer's quota. Beyond the quota,
//! readahead is dropped, and other prefetches are deferred until there is room.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tilecache_protocol::mailbox::{self, Purpose, TileRequest};

use crate::store::Store;

/// An iterator that is not advanced for this long gives up its quota, until it is advanced again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// A request's sort key: its ticket, then its order of arrival.
type Position = (u32, u64);

#[derive(Default)]
pub struct Prefetches {
    deferred: BTreeMap<Position, TileRequest>,
    /// The number of requests that have been dispatched and have not finished.
    in_flight: usize,
    /// The finished requests whose slots are held until the client has read them.
    held: BTreeMap<Position, (TileRequest, u32)>,
    arrivals: u64,
    /// The last value read from the client's count of delivered patches.
    delivered: u64,
    /// When the peer was first seen making no progress. Any activity resets this to `None`.
    inactive_since: Option<Instant>,
    is_idle: bool,
}

/// Whether `request` is a prefetch for a patch that its iterator has already delivered.
pub fn is_obsolete(request: &TileRequest, delivered: u64) -> bool {
    request.purpose == Purpose::BatchPrefetch && u64::from(request.ticket) < delivered
}

impl Prefetches {
    fn next_position(&mut self, request: &TileRequest) -> Position {
        self.arrivals += 1;
        self.inactive_since = None;
        (request.ticket, self.arrivals)
    }

    pub fn deferred(&self) -> usize {
        self.deferred.len()
    }

    pub fn wanted_tiles(&self) -> usize {
        if self.is_idle { 0 } else { self.deferred.len() + self.in_flight + self.held.len() }
    }

    pub fn defer(&mut self, request: TileRequest, store: &Store) {
        // A client that follows the protocol stays well below this limit.
        if self.deferred.len()
            < 2 * mailbox::max_deferred(store.arena.slots()) + 2 * mailbox::MAX_OUTSTANDING_REQUESTS
        {
            let position = self.next_position(&request);
            self.deferred.insert(position, request);
        }
    }

    /// Counts a request as in flight, if the quota has room for it.
    pub fn try_start(&mut self, request: &TileRequest, quota: usize) -> bool {
        // A prefetch that will hold no slot must be able to start even when the quota is zero.
        let min_quota = usize::from(request.purpose != Purpose::BatchPrefetch);
        let has_room = self.in_flight + self.held.len() < quota.max(min_quota);
        self.in_flight += usize::from(has_room);
        has_room
    }

    /// Ends a request that was in flight. On success, `slot` has the tile and the caller holds it.
    pub fn finish(&mut self, request: &TileRequest, slot: Option<u32>, store: &Store) {
        self.in_flight -= 1;
        let position = self.next_position(request);
        if let Some(slot) = slot
            && request.purpose == Purpose::BatchPrefetch
            && store.usage.hold(slot)
        {
            self.held.insert(position, (*request, slot));
        }
    }

    /// Drops the prefetches for patches that the client's iterator has delivered.
    pub fn advance(&mut self, delivered: u64, store: &Store, now: Instant) {
        if std::mem::replace(&mut self.delivered, delivered) != delivered {
            self.inactive_since = None;
        }
        self.is_idle = now >= *self.inactive_since.get_or_insert(now) + IDLE_TIMEOUT;
        while let Some(first) = self.held.first_entry()
            && is_obsolete(&first.get().0, delivered)
        {
            store.usage.release(first.remove().1);
        }
        while let Some(first) = self.deferred.first_entry()
            && is_obsolete(first.get(), delivered)
        {
            first.remove();
        }
    }

    /// Defers the held tiles that exceed `quota`, or moves deferred requests that fit to `started`.
    pub fn apply_quota(&mut self, quota: usize, store: &Store, started: &mut Vec<TileRequest>) {
        let quota = if self.is_idle { 0 } else { quota };
        if self.held.len() > quota {
            self.move_holds_to_current_slots(store);
        }
        while self.held.len() > quota
            && let Some((position, (request, slot))) = self.held.pop_last()
        {
            store.usage.release(slot);
            self.deferred.insert(position, request);
        }
        while let Some((_, &request)) = self.deferred.first_key_value()
            && self.try_start(&request, quota)
        {
            self.deferred.pop_first();
            started.push(request);
        }
    }

    /// Moves each hold to its tile's current slot. A partial tile may have been replaced by the
    /// whole tile, which would be unprotected once the holds for later patches are released.
    fn move_holds_to_current_slots(&mut self, store: &Store) {
        for (request, slot) in self.held.values_mut() {
            if let Some(current) = store.hold(&request.key, &request.rect) {
                store.usage.release(std::mem::replace(slot, current));
            }
        }
    }

    pub fn release_all(self, store: &Store) {
        for (_, slot) in self.held.into_values() {
            store.usage.release(slot);
        }
    }
}
