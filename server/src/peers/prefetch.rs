//! One peer's prefetches, which are decoded and held up to the peer's quota. Beyond the quota,
//! readahead is dropped, and other prefetches are deferred until there is room.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tilecache_protocol::mailbox::{self, Purpose, TileRequest};

use crate::store::Store;

/// An iterator that is not advanced for this long gives up its quota, until it is advanced again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Inserts into a list that is sorted by ticket, then by arrival. Nearly all items go near an end.
fn insert<T>(list: &mut VecDeque<T>, item: T, ticket: impl Fn(&T) -> u32) {
    match list.back().is_some_and(|last| ticket(last) > ticket(&item)) {
        true => list.insert(list.partition_point(|other| ticket(other) <= ticket(&item)), item),
        false => list.push_back(item),
    }
}

#[derive(Default)]
pub struct Prefetches {
    deferred: VecDeque<TileRequest>,
    /// The number of requests that have been dispatched and have not finished.
    in_flight: usize,
    /// The finished requests whose slots are held until the client has read them.
    held: VecDeque<(TileRequest, u32)>,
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
    pub fn deferred(&self) -> usize {
        self.deferred.len()
    }

    pub fn wanted_tiles(&self) -> usize {
        if self.is_idle { 0 } else { self.deferred.len() + self.in_flight + self.held.len() }
    }

    /// How many new requests may wait for the next tick without a wake-up. An iterator requests
    /// about as many tiles as it consumes, so it then still has three quarters of its look-ahead.
    pub fn max_unread_requests(&self) -> usize {
        if self.delivered > 0 { (self.in_flight + self.held.len()) / 4 } else { 0 }
    }

    pub fn defer(&mut self, request: TileRequest, store: &Store) {
        // A client that follows the protocol stays well below this limit.
        if self.deferred.len()
            < 2 * mailbox::max_deferred(store.arena.slots()) + 2 * mailbox::MAX_OUTSTANDING_REQUESTS
        {
            self.inactive_since = None;
            insert(&mut self.deferred, request, |request| request.ticket);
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
        self.inactive_since = None;
        if let Some(slot) = slot
            && request.purpose == Purpose::BatchPrefetch
            && store.usage.hold(slot)
        {
            insert(&mut self.held, (*request, slot), |(request, _)| request.ticket);
        }
    }

    /// Drops the prefetches for patches that the client's iterator has delivered.
    pub fn advance(&mut self, delivered: u64, store: &Store, now: Instant) {
        if std::mem::replace(&mut self.delivered, delivered) != delivered {
            self.inactive_since = None;
        }
        self.is_idle = now >= *self.inactive_since.get_or_insert(now) + IDLE_TIMEOUT;
        while let Some(&(request, slot)) = self.held.front()
            && is_obsolete(&request, delivered)
        {
            self.held.pop_front();
            store.usage.release(slot);
        }
        while self.deferred.front().is_some_and(|request| is_obsolete(request, delivered)) {
            self.deferred.pop_front();
        }
    }

    /// Defers the held tiles that exceed `quota`, or moves deferred requests that fit to `started`.
    pub fn apply_quota(&mut self, quota: usize, store: &Store, started: &mut Vec<TileRequest>) {
        let quota = if self.is_idle { 0 } else { quota };
        if self.held.len() > quota {
            self.move_holds_to_current_slots(store);
        }
        while self.held.len() > quota
            && let Some((request, slot)) = self.held.pop_back()
        {
            store.usage.release(slot);
            insert(&mut self.deferred, request, |request| request.ticket);
        }
        while let Some(&request) = self.deferred.front()
            && self.try_start(&request, quota)
        {
            self.deferred.pop_front();
            started.push(request);
        }
    }

    /// Moves each hold to its tile's current slot. A partial tile may have been replaced by the
    /// whole tile, which would be unprotected once the holds for later patches are released.
    fn move_holds_to_current_slots(&mut self, store: &Store) {
        for (request, slot) in &mut self.held {
            if let Some(current) = store.hold(&request.key, &request.rect) {
                store.usage.release(std::mem::replace(slot, current));
            }
        }
    }

    pub fn release_all(self, store: &Store) {
        for (_, slot) in self.held {
            store.usage.release(slot);
        }
    }
}
