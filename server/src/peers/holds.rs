//! The slots that are kept for a client while it copies or views them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tilecache_protocol::mailbox::{self, MAX_PINS, Mailbox};

use crate::store::Store;

/// How long a slot is kept for a client that does not copy it.
const HOLD: Duration = Duration::from_millis(250);

struct Hold {
    slot: u32,
    /// The count of consumed completions that ends it.
    until: u64,
    since: Instant,
}

#[derive(Default)]
pub struct Holds {
    copying: VecDeque<Hold>,
    /// The views of each pinned slot.
    pins: HashMap<u32, usize>,
    views: usize,
    /// The cursor of the ring of unpins.
    unpins: u64,
}

impl Holds {
    pub fn is_copying(&self) -> bool {
        !self.copying.is_empty()
    }

    /// Holds a slot that the caller holds, until the client has consumed so many completions.
    pub fn hold(&mut self, store: &Store, slot: u32, until: u64, since: Instant) {
        if self.copying.len() < mailbox::window(store.arena.slots()) && store.usage.hold(slot) {
            self.copying.push_back(Hold { slot, until, since });
        }
    }

    /// Pins a slot that the caller holds. False if there are too many pins.
    pub fn pin(&mut self, store: &Store, slot: u32) -> bool {
        let is_pinned = self.views < MAX_PINS && store.pin(slot);
        if is_pinned {
            *self.pins.entry(slot).or_default() += 1;
            self.views += 1;
        }
        is_pinned
    }

    /// Releases what the client has finished with, or has left for too long.
    pub fn release_finished(&mut self, store: &Store, mailbox: &Mailbox, now: Instant) {
        let consumed = mailbox.completions().consumed();
        while let Some(hold) = self.copying.front()
            && (hold.until <= consumed || now >= hold.since + HOLD)
        {
            store.usage.release(hold.slot);
            self.copying.pop_front();
        }
        let ring = mailbox.unpins();
        while self.views > 0
            && let Ok(Some([slot])) = ring.peek(self.unpins)
            && let Some(count) = self.pins.remove(&(slot as u32))
        {
            ring.consume(&mut self.unpins);
            store.unpin(slot as u32);
            self.views -= 1;
            if count > 1 {
                self.pins.insert(slot as u32, count - 1);
            }
        }
    }

    pub fn has_pins(&self) -> bool {
        self.views > 0
    }

    pub fn release_all(self, store: &Store) {
        for hold in self.copying {
            store.usage.release(hold.slot);
        }
        for (slot, count) in self.pins {
            (0..count).for_each(|_| store.unpin(slot));
        }
    }
}
