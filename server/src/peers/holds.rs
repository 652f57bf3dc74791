//! The slots that cannot be evicted while a client copies them (holds) or views them (pins).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tilecache_protocol::mailbox::{self, Counter, MAX_PINS, Mailbox};

use crate::store::Store;

/// How long a slot stays held for a client that does not copy it. A client whose heartbeat has
/// stopped for this long gets no holds at all, or each of its tiles would block a slot in turn.
const HOLD_TIMEOUT: Duration = Duration::from_millis(250);

struct Hold {
    slot: u32,
    /// The hold ends once the client has consumed this number of completions in total.
    until: u64,
    since: Instant,
}

#[derive(Default)]
pub struct Holds {
    copying: VecDeque<Hold>,
    /// The number of views of each pinned slot.
    pins: HashMap<u32, usize>,
    views: usize,
    unpin_cursor: u64,
    /// The client's heartbeat, and when that value was first seen.
    heartbeat: Option<(u64, Instant)>,
}

impl Holds {
    pub fn is_copying(&self) -> bool {
        !self.copying.is_empty()
    }

    /// Holds `slot`, which the caller must hold, until the client has consumed `until` completions.
    pub fn hold(&mut self, store: &Store, slot: u32, until: u64, since: Instant) {
        if self.copying.len() < mailbox::request_window(store.arena.slots())
            && store.usage.hold(slot)
        {
            self.copying.push_back(Hold { slot, until, since });
        }
    }

    /// Pins `slot`, which the caller must hold. Returns false if there are too many pins.
    pub fn pin(&mut self, store: &Store, slot: u32) -> bool {
        let is_pinned = self.views < MAX_PINS && store.pin(slot);
        if is_pinned {
            *self.pins.entry(slot).or_default() += 1;
            self.views += 1;
        }
        is_pinned
    }

    /// Releases the holds and pins that the client has finished with, and the holds that timed out.
    pub fn release_finished(&mut self, store: &Store, mailbox: &Mailbox, now: Instant) {
        let consumed = mailbox.completions().consumed();
        let beat = mailbox.get(Counter::Heartbeat).wrapping_add(consumed);
        self.heartbeat.take_if(|(last, _)| *last != beat);
        let (_, last_alive) = *self.heartbeat.get_or_insert((beat, now));
        while let Some(hold) = self.copying.front()
            && (hold.until <= consumed || now >= hold.since.min(last_alive) + HOLD_TIMEOUT)
        {
            store.usage.release(hold.slot);
            self.copying.pop_front();
        }
        let ring = mailbox.unpins();
        while self.views > 0
            && let Ok(Some([slot])) = ring.peek(self.unpin_cursor)
            && let Some(count) = self.pins.remove(&(slot as u32))
        {
            ring.consume(&mut self.unpin_cursor);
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
