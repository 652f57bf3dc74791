//! One connection's outstanding requests and queries, and the delivery of their results.

use std::mem::replace;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tilecache_protocol::mailbox::{
    Completion, Counter, MAX_OUTSTANDING_REQUESTS, Mailbox, Purpose, TileRequest,
};
use tilecache_protocol::message::{DaemonMessage, MAX_OUTSTANDING_QUERIES, QueryReply};
use tilecache_protocol::{Error, ErrorKind, Result};
use tilecache_storage::DiskFailure;

use super::connection::Connection;
use super::holds::Holds;
use super::prefetch::{Prefetches, is_obsolete};
use crate::lock::{Lock, LockKind};
use crate::store::Store;

#[derive(Default)]
struct PeerState {
    /// The numbers of demand requests and of queries that are outstanding.
    requests: usize,
    queries: usize,
    /// Whether an outstanding request or query may be for a remote file. Reset once none is left.
    waits_for_server: bool,
    /// When the peer last went from having nothing outstanding to waiting.
    waiting_since: Option<Instant>,
    last_warning: String,
    completion_cursor: u64,
    holds: Holds,
    prefetches: Prefetches,
}

impl PeerState {
    fn is_waiting(&self) -> bool {
        self.requests + self.queries > 0
    }

    /// Call this before counting new requests or queries.
    fn prepare_to_wait(&mut self) {
        if !self.is_waiting() {
            (self.waits_for_server, self.waiting_since) = (false, Some(Instant::now()));
        }
    }
}

pub struct Peer {
    pub connection: Arc<Connection>,
    pub mailbox: Mailbox,
    /// The same for all connections of one client.
    pub client_id: u64,
    /// `None` once the peer is closed.
    state: Lock<Option<PeerState>>,
}

impl Peer {
    pub fn new(connection: Arc<Connection>, mailbox: Mailbox, client_id: u64) -> Self {
        let state = Lock::new(LockKind::Peer, Some(PeerState::default()));
        Self { connection, mailbox, client_id, state }
    }

    pub fn id(&self) -> u64 {
        self.connection.id
    }

    fn with_state<T: Default>(&self, change: impl FnOnce(&mut PeerState) -> T) -> T {
        self.state.lock().as_mut().map(change).unwrap_or_default()
    }

    /// Admits new requests, and leaves in `requests` those to dispatch at once. Returns false if
    /// the client has more demand requests outstanding than the protocol allows.
    pub fn admit(&self, requests: &mut Vec<TileRequest>, quota: usize, store: &Store) -> bool {
        self.with_state(|state| {
            state.prepare_to_wait();
            requests.retain(|request| match request.purpose {
                Purpose::Read | Purpose::Pin | Purpose::Warm => {
                    state.requests += 1;
                    true
                }
                Purpose::Readahead => state.prefetches.try_start(request, quota),
                Purpose::Prefetch | Purpose::BatchPrefetch => {
                    state.prefetches.defer(*request, store);
                    false
                }
            });
            state.requests <= MAX_OUTSTANDING_REQUESTS
        })
    }

    /// For how long the peer has had requests or queries outstanding.
    pub fn waiting_time(&self) -> Duration {
        let since = self.with_state(|state| state.waiting_since.filter(|_| state.is_waiting()));
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Releases the slots that the client has copied or has stopped viewing.
    pub fn release_holds(&self, store: &Store, now: Instant) {
        self.with_state(|state| state.holds.release_finished(store, &self.mailbox, now));
    }

    /// Releases the prefetches that the client has read, and returns the quota that it wants.
    pub fn advance_prefetches(&self, store: &Store, now: Instant) -> usize {
        self.with_state(|state| {
            state.prefetches.advance(self.mailbox.get(Counter::Delivered), store, now);
            state.prefetches.wanted_tiles()
        })
    }

    /// The number of new requests at which the client should wake the session loop.
    pub fn requests_per_wake(&self) -> usize {
        let unread = self.with_state(|state| state.prefetches.max_unread_requests());
        unread.clamp(1, MAX_OUTSTANDING_REQUESTS / 2)
    }

    /// Applies a prefetch quota, and appends the prefetches that may start to `requests`.
    pub fn apply_quota(&self, quota: usize, store: &Store, requests: &mut Vec<TileRequest>) {
        self.with_state(|state| {
            state.prefetches.apply_quota(quota, store, requests);
            self.mailbox.set(Counter::Deferred, state.prefetches.deferred() as u64);
        });
    }

    /// Wakes a sleeping client that has held tiles to copy, so that their slots are freed sooner.
    pub fn wake_if_holding(&self) {
        if self.with_state(|state| state.holds.is_copying())
            && self.mailbox.completions().clear_sleep_flag()
        {
            self.connection.wake();
        }
    }

    /// Cancels a prefetch for a patch that the client has already read. Returns true if it did.
    pub fn cancel_if_obsolete(&self, request: &TileRequest, store: &Store) -> bool {
        let is_obsolete = is_obsolete(request, self.mailbox.get(Counter::Delivered));
        if is_obsolete {
            self.with_state(|state| state.prefetches.finish(request, None, store));
        }
        is_obsolete
    }

    /// Completes a request with `slot`, which the caller must hold.
    pub fn deliver(&self, request: &TileRequest, slot: u32, store: &Store, now: Instant) {
        if !request.purpose.is_demand() {
            return self.with_state(|state| state.prefetches.finish(request, Some(slot), store));
        }
        let ring = self.mailbox.completions();
        let must_wake = self.with_state(|state| {
            state.requests -= 1;
            state.holds.release_finished(store, &self.mailbox, now);
            let pinned = request.purpose == Purpose::Pin && state.holds.pin(store, slot);
            let completion = Completion { ticket: request.ticket, slot, pinned };
            if !ring.push(&mut state.completion_cursor, completion.pack()) {
                self.connection.disconnect("its completion ring is full");
                return false;
            }
            if !pinned && request.purpose != Purpose::Warm {
                state.holds.hold(store, slot, state.completion_cursor, now);
            }
            ring.publish(state.completion_cursor)
        });
        if must_wake {
            self.connection.wake();
        }
    }

    /// Fails a request. A prefetch reports only a stale image, and leaves other errors to the read.
    pub fn fail(&self, request: &TileRequest, error: &Error, store: &Store) {
        self.with_state(|state| match request.purpose.is_demand() {
            true => state.requests -= 1,
            false => state.prefetches.finish(request, None, store),
        });
        let is_stale = error.kind() == ErrorKind::Changed;
        let reply = match request.purpose {
            Purpose::BatchPrefetch | Purpose::Prefetch if is_stale => {
                DaemonMessage::StalePrefetch(request.key.image)
            }
            Purpose::BatchPrefetch | Purpose::Prefetch | Purpose::Readahead => return,
            _ if is_stale => DaemonMessage::StaleImage(request.ticket),
            _ => DaemonMessage::TileFailed(request.ticket, error.clone()),
        };
        self.connection.send(&reply);
    }

    /// Notes that the client waits for a store that may retry for longer than the client's timeout.
    pub fn expect_retries(&self) {
        self.with_state(|state| state.waits_for_server = true);
    }

    /// Restarts the timeout of a client that waits for a server, so that it outlasts the retries.
    pub fn send_retry_heartbeat(&self) {
        if self.with_state(|state| state.waits_for_server && state.is_waiting()) {
            self.connection.send(&DaemonMessage::Retrying);
        }
    }

    /// Warns the client, once, if the disk cache of a file that it reads has been disabled.
    pub fn warn_of_disk_failure(&self, failure: Option<&DiskFailure>) {
        let Some(failure) = failure.and_then(|failure| failure.get()) else { return };
        if self.with_state(|state| replace(&mut state.last_warning, failure.into()) != *failure) {
            self.connection.send(&DaemonMessage::Warning(failure.into()));
        }
    }

    /// Counts a query as outstanding. Returns false if that exceeds the protocol's limit.
    pub fn admit_query(&self) -> bool {
        self.with_state(|state| {
            state.prepare_to_wait();
            state.queries += 1;
            state.queries <= MAX_OUTSTANDING_QUERIES
        })
    }

    pub fn reply(&self, ticket: u32, reply: Result<QueryReply>) {
        self.with_state(|state| state.queries -= 1);
        self.connection.send(&DaemonMessage::Reply(ticket, reply));
    }

    /// Closes the peer and releases its prefetches. The caller must release the returned holds.
    pub fn close(&self, store: &Store) -> Holds {
        let PeerState { holds, prefetches, .. } = self.state.lock().take().unwrap_or_default();
        prefetches.release_all(store);
        holds
    }
}
