//! The tiles that a client has announced. They are decoded and held as far as its allowance goes.
//! The rest wait their turn, so none is dropped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tilecache_protocol::mailbox::{self, Purpose, Request};

use crate::store::Store;

/// An iterator that nobody advances for so long gives up its share, until it goes on.
const IDLE: Duration = Duration::from_secs(120);

/// A request's ticket, then its number in order of arrival.
type Place = (u32, u64);

#[derive(Default)]
pub struct LookAhead {
    deferred: BTreeMap<Place, Request>,
    /// Requests that were let through, and are not yet served.
    asked: usize,
    /// Each with its slot.
    held: BTreeMap<Place, (Request, u32)>,
    arrivals: u64,
    /// What the client's counter of delivered patches last said.
    delivered: u64,
    /// `None` while something is happening.
    quiet_since: Option<Instant>,
    is_idle: bool,
}

/// Whether an iterator that has `delivered` so many patches is past a request.
pub fn is_passed(request: &Request, delivered: u64) -> bool {
    request.purpose == Purpose::Ahead && u64::from(request.ticket) < delivered
}

impl LookAhead {
    fn place(&mut self, request: &Request) -> Place {
        self.arrivals += 1;
        self.quiet_since = None;
        (request.ticket, self.arrivals)
    }

    pub fn deferred(&self) -> usize {
        self.deferred.len()
    }

    /// The allowance that it could use.
    pub fn want(&self) -> usize {
        if self.is_idle { 0 } else { self.deferred.len() + self.asked + self.held.len() }
    }

    pub fn announce(&mut self, request: Request, store: &Store) {
        // A client that keeps to the protocol stays well below this.
        if self.deferred.len()
            < 2 * mailbox::most_deferred(store.arena.slots()) + 2 * mailbox::CREDITS
        {
            let place = self.place(&request);
            self.deferred.insert(place, request);
        }
    }

    /// Lets a request through if the allowance has room for it.
    pub fn try_ask(&mut self, request: &Request, allowance: usize) -> bool {
        // What is not held takes no room for long, and must get its turn in the smallest arena.
        let least = usize::from(request.purpose != Purpose::Ahead);
        let has_room = self.asked + self.held.len() < allowance.max(least);
        self.asked += usize::from(has_room);
        has_room
    }

    /// A request that was let through is over. It was served if there is a `slot`, which the
    /// caller holds.
    pub fn end(&mut self, request: &Request, slot: Option<u32>, store: &Store) {
        self.asked -= 1;
        let place = self.place(request);
        if let Some(slot) = slot
            && request.purpose == Purpose::Ahead
            && store.usage.hold(slot)
        {
            self.held.insert(place, (*request, slot));
        }
    }

    /// Drops what the client has read.
    pub fn advance(&mut self, delivered: u64, store: &Store, now: Instant) {
        if std::mem::replace(&mut self.delivered, delivered) != delivered {
            self.quiet_since = None;
        }
        self.is_idle = now >= *self.quiet_since.get_or_insert(now) + IDLE;
        while let Some(first) = self.held.first_entry()
            && is_passed(&first.get().0, delivered)
        {
            store.usage.release(first.remove().1);
        }
        while let Some(first) = self.deferred.first_entry()
            && is_passed(first.get(), delivered)
        {
            first.remove();
        }
    }

    /// Gives up what is over the allowance, and adds what it now has room for to `asks`.
    pub fn fit(&mut self, allowance: usize, store: &Store, asks: &mut Vec<Request>) {
        let allowance = if self.is_idle { 0 } else { allowance };
        if self.held.len() > allowance {
            self.hold_successors(store);
        }
        while self.held.len() > allowance
            && let Some((place, (request, slot))) = self.held.pop_last()
        {
            store.usage.release(slot);
            self.deferred.insert(place, request);
        }
        while let Some((_, &request)) = self.deferred.first_key_value()
            && self.try_ask(&request, allowance)
        {
            self.deferred.pop_first();
            asks.push(request);
        }
    }

    /// A part of a tile gives way to all of it, which only a later patch may be holding.
    fn hold_successors(&mut self, store: &Store) {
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
