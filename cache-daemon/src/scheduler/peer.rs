//! What the daemon keeps for one connection: its place in the rings, and the slots locked for it.
//!
//! Nothing read from the mailbox is trusted. Garbage there can cost only this client its tiles.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tilecache_protocol::mailbox::{self, Completion, Counter, MAX_PINS, Mailbox, Purpose, Request};
use tilecache_protocol::ring::Corrupt;

use crate::server::Link;
use crate::store::Store;

/// How long a slot is kept for a client that does not copy it, when others need slots.
pub const HOLD: Duration = Duration::from_millis(250);
/// How long look-ahead is kept for an iterator that nobody advances.
const AHEAD_HOLD: Duration = Duration::from_secs(120);

struct Hold {
    slot: u32,
    /// The count of consumed completions, or of delivered patches, that ends it.
    until: u64,
    since: Instant,
}

/// Slots locked for all peers together.
#[derive(Default)]
pub struct Locked {
    pub pins: usize,
    pub ahead: usize,
}

pub struct Peer {
    pub link: Arc<Link>,
    pub mailbox: Mailbox,
    /// Connections of one client share this.
    pub client: u64,
    /// Requests that await an answer.
    pub unanswered: usize,
    pub in_call: bool,
    requests: u64,
    completions: u64,
    unpins: u64,
    touches: u64,
    delivered: u64,
    holds: VecDeque<Hold>,
    ahead: VecDeque<Hold>,
    /// Views of each pinned slot.
    pins: HashMap<u32, usize>,
    views: usize,
}

impl Peer {
    pub fn new(link: Arc<Link>, mailbox: Mailbox, client: u64) -> Self {
        let (holds, ahead, pins) = Default::default();
        Self {
            link,
            mailbox,
            client,
            unanswered: 0,
            in_call: false,
            requests: 0,
            completions: 0,
            unpins: 0,
            touches: 0,
            delivered: 0,
            holds,
            ahead,
            pins,
            views: 0,
        }
    }

    pub fn next_request(&mut self) -> Result<Option<Request>, Corrupt> {
        let ring = self.mailbox.requests();
        let Some(entry) = ring.peek(self.requests)? else { return Ok(None) };
        ring.consume(&mut self.requests);
        Request::unpack(entry).map(Some).ok_or(Corrupt)
    }

    /// Asks to be woken by the next request. False if there is one already.
    pub fn may_rest(&self) -> bool {
        self.mailbox.requests().may_sleep(self.requests + 1)
    }

    /// Gives the client a tile. True if it must be woken.
    pub fn deliver(
        &mut self,
        request: &Request,
        slot: u32,
        store: &mut Store,
        locked: &mut Locked,
    ) -> bool {
        let (slots, since) = (store.arena.slots(), Instant::now());
        if request.purpose == Purpose::Ahead
            && u64::from(request.ticket) >= self.mailbox.get(Counter::Delivered)
        {
            store.policy.lock(slot);
            self.ahead.push_back(Hold { slot, until: u64::from(request.ticket) + 1, since });
            locked.ahead += 1;
        }
        if !request.purpose.is_demand() {
            return false;
        }
        self.unanswered -= 1;
        self.catch_up(store, locked, since, false);
        let pinned =
            request.purpose == Purpose::Pin && locked.pins < slots / 2 && self.views < MAX_PINS;
        let ring = self.mailbox.completions();
        if !ring
            .push(&mut self.completions, Completion { ticket: request.ticket, slot, pinned }.pack())
        {
            self.link.cut_off("it does not take its completions");
            return false;
        }
        if pinned {
            store.policy.lock(slot);
            *self.pins.entry(slot).or_default() += 1;
            (self.views, locked.pins) = (self.views + 1, locked.pins + 1);
        } else if request.purpose != Purpose::Warm && self.holds.len() < mailbox::window(slots) {
            store.policy.lock(slot);
            self.holds.push_back(Hold { slot, until: self.completions, since });
        }
        ring.publish(self.completions)
    }

    /// Unlocks what the client has finished with or held too long, and learns what it hit.
    /// When the arena is `starved`, look-ahead is held no longer than any other tile.
    pub fn catch_up(
        &mut self,
        store: &mut Store,
        locked: &mut Locked,
        now: Instant,
        starved: bool,
    ) {
        let policy = &mut store.policy;
        self.mailbox
            .touches(&mut self.touches)
            .for_each(|(slot, pixels)| policy.touch(slot, pixels));

        let consumed = self.mailbox.completions().consumed();
        while let Some(hold) =
            self.holds.front().filter(|hold| hold.until <= consumed || now >= hold.since + HOLD)
        {
            policy.unlock(hold.slot);
            self.holds.pop_front();
        }

        let delivered = self.mailbox.get(Counter::Delivered);
        let is_over = |hold: &Hold| {
            hold.until <= delivered || now >= hold.since + if starved { HOLD } else { AHEAD_HOLD }
        };
        if std::mem::replace(&mut self.delivered, delivered) != delivered
            || self.ahead.front().is_some_and(is_over)
        {
            self.ahead.retain(|hold| {
                if is_over(hold) {
                    policy.unlock(hold.slot);
                    locked.ahead -= 1;
                }
                !is_over(hold)
            });
        }

        let ring = self.mailbox.unpins();
        while let Ok(Some([slot])) = ring.peek(self.unpins)
            && let Some(count) = self.pins.get_mut(&(slot as u32))
        {
            ring.consume(&mut self.unpins);
            policy.unlock(slot as u32);
            (*count, self.views, locked.pins) = (*count - 1, self.views - 1, locked.pins - 1);
            if *count == 0 {
                self.pins.remove(&(slot as u32));
            }
        }
    }

    /// Whether the client sleeps on tiles that it could be copying. If so, the caller wakes it.
    pub fn is_sitting_on_slots(&self) -> bool {
        !self.holds.is_empty() && self.mailbox.completions().take_sleeper()
    }

    /// Unlocks everything: the client is gone.
    pub fn release(&mut self, store: &mut Store, locked: &mut Locked) {
        self.catch_up(store, locked, Instant::now(), false);
        (locked.pins, locked.ahead) = (locked.pins - self.views, locked.ahead - self.ahead.len());
        let held = self.holds.drain(..).chain(self.ahead.drain(..)).map(|hold| hold.slot);
        let pinned = self.pins.drain().flat_map(|(slot, count)| std::iter::repeat_n(slot, count));
        held.chain(pinned).for_each(|slot| store.policy.unlock(slot));
    }
}
