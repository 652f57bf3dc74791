//! One connection: what it has asked for, and how it is answered.

use std::sync::Arc;
use std::time::Instant;

use tilecache_protocol::mailbox::{CREDITS, Completion, Counter, Mailbox, Purpose, Request};
use tilecache_protocol::message::{Answer, MAX_QUESTIONS, Reply};
use tilecache_protocol::{Error, ErrorKind, Result};
use tilecache_remote::Disk;

use super::holds::Holds;
use super::link::Link;
use super::look_ahead::{LookAhead, is_passed};
use crate::lock::{Kind, Lock};
use crate::store::Store;

#[derive(Default)]
struct State {
    /// Requests and questions that await an answer.
    requests: usize,
    questions: usize,
    /// Whether any of them needs a server. It is cleared once all are answered.
    waits_for_server: bool,
    /// The last warning that the client got.
    warning: String,
    /// The cursor of the ring of completions.
    completions: u64,
    holds: Holds,
    ahead: LookAhead,
}

impl State {
    fn is_waiting(&self) -> bool {
        self.requests + self.questions > 0
    }
}

pub struct Peer {
    pub link: Arc<Link>,
    pub mailbox: Mailbox,
    /// Connections of one client share this.
    pub client: u64,
    /// `None` once it is closed.
    state: Lock<Option<State>>,
}

impl Peer {
    pub fn new(link: Arc<Link>, mailbox: Mailbox, client: u64) -> Self {
        Self { link, mailbox, client, state: Lock::new(Kind::Peer, Some(State::default())) }
    }

    pub fn id(&self) -> u64 {
        self.link.id
    }

    fn with_state<T: Default>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.state.lock().as_mut().map(change).unwrap_or_default()
    }

    /// Takes new requests in, and leaves those that go ahead at once. False if they are too many.
    pub fn admit(&self, requests: &mut Vec<Request>, allowance: usize, store: &Store) -> bool {
        self.with_state(|state| {
            state.waits_for_server &= state.is_waiting();
            requests.retain(|request| match request.purpose {
                Purpose::Read | Purpose::Pin | Purpose::Warm => {
                    state.requests += 1;
                    true
                }
                Purpose::Guess => state.ahead.try_ask(request, allowance),
                Purpose::Prefetch | Purpose::Ahead => {
                    state.ahead.announce(*request, store);
                    false
                }
            });
            state.requests <= CREDITS
        })
    }

    /// Releases what the client is done with. Returns the allowance that it could use.
    pub fn catch_up(&self, store: &Store, now: Instant) -> usize {
        self.with_state(|state| {
            state.holds.release_finished(store, &self.mailbox, now);
            state.ahead.advance(self.mailbox.get(Counter::Delivered), store, now);
            state.ahead.want()
        })
    }

    /// Fits its look-ahead to an allowance, and adds the requests that go ahead now.
    pub fn fit(&self, allowance: usize, store: &Store, requests: &mut Vec<Request>) {
        self.with_state(|state| {
            state.ahead.fit(allowance, store, requests);
            self.mailbox.set(Counter::Deferred, state.ahead.deferred() as u64);
        });
    }

    /// Wakes a client that sleeps on tiles which it could be copying.
    pub fn wake_if_holding(&self) {
        if self.with_state(|state| state.holds.is_copying())
            && self.mailbox.completions().take_sleeper()
        {
            self.link.wake();
        }
    }

    /// Ends look-ahead that the client has got past. True if it is that.
    pub fn drop_if_passed(&self, request: &Request, store: &Store) -> bool {
        let is_passed = is_passed(request, self.mailbox.get(Counter::Delivered));
        if is_passed {
            self.with_state(|state| state.ahead.end(request, None, store));
        }
        is_passed
    }

    /// Gives the client a tile, whose slot the caller holds.
    pub fn deliver(&self, request: &Request, slot: u32, store: &Store, now: Instant) {
        if !request.purpose.is_demand() {
            return self.with_state(|state| state.ahead.end(request, Some(slot), store));
        }
        let ring = self.mailbox.completions();
        let must_wake = self.with_state(|state| {
            state.requests -= 1;
            state.holds.release_finished(store, &self.mailbox, now);
            let pinned = request.purpose == Purpose::Pin && state.holds.pin(store, slot);
            let completion = Completion { ticket: request.ticket, slot, pinned };
            if !ring.push(&mut state.completions, completion.pack()) {
                self.link.cut_off("it does not take its completions");
                return false;
            }
            if !pinned && request.purpose != Purpose::Warm {
                state.holds.hold(store, slot, state.completions, now);
            }
            ring.publish(state.completions)
        });
        if must_wake {
            self.link.wake();
        }
    }

    /// Look-ahead reports no damage: the read that follows it does.
    pub fn fail(&self, request: &Request, error: &Error, store: &Store) {
        self.with_state(|state| match request.purpose.is_demand() {
            true => state.requests -= 1,
            false => state.ahead.end(request, None, store),
        });
        let is_stale = error.kind() == ErrorKind::Changed;
        let reply = match request.purpose {
            Purpose::Ahead | Purpose::Prefetch if is_stale => Reply::Forgotten(request.key.image),
            Purpose::Ahead | Purpose::Prefetch | Purpose::Guess => return,
            _ if is_stale => Reply::Stale(request.ticket),
            _ => Reply::TileFailed(request.ticket, error.clone()),
        };
        self.link.send(&reply);
    }

    /// A request or question that was just admitted needs a server.
    pub fn note_remote_demand(&self) {
        self.with_state(|state| state.waits_for_server = true);
    }

    /// Keeps a client that waits for a server from timing out before the retries end.
    pub fn tell_of_retries(&self) {
        if self.with_state(|state| state.waits_for_server && state.is_waiting()) {
            self.link.send(&Reply::Retrying);
        }
    }

    /// Warns the client, once, if the disk cache of a file that it reads has been turned off.
    pub fn warn_if_off(&self, disk: Option<&Disk>) {
        let Some(failure) = disk.and_then(Disk::failure) else { return };
        if self.with_state(|state| std::mem::replace(&mut state.warning, failure.into()) != failure)
        {
            self.link.send(&Reply::Warning(failure.into()));
        }
    }

    /// Counts a question about a file. False if they are too many.
    pub fn admit_question(&self) -> bool {
        self.with_state(|state| {
            state.waits_for_server &= state.is_waiting();
            state.questions += 1;
            state.questions <= MAX_QUESTIONS
        })
    }

    pub fn answer(&self, ticket: u32, answer: Result<Answer>) {
        self.with_state(|state| state.questions -= 1);
        self.link.send(&Reply::File(ticket, answer));
    }

    /// Ends the connection, and releases its look-ahead. The holds and pins are the caller's to release.
    pub fn close(&self, store: &Store) -> Holds {
        let State { holds, ahead, .. } = self.state.lock().take().unwrap_or_default();
        ahead.release_all(store);
        holds
    }
}
