//! Serves the sessions in round-robin order, and runs the daemon's periodic work.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tilecache_protocol::mailbox::{Counter, Exit, TileRequest};
use tilecache_protocol::message::{ClientMessage, DaemonMessage};

use super::session::{Closed, Session};
use crate::lock::{LockKind, Stopwatch};
use crate::peers::{ClosedPeers, Connection, Peer, PrefetchQuotas};
use crate::work::{self, Dispatcher, FileSweeper, Shared, TICK};

/// The time between ticks while there are no tasks and no prefetches.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// How often waiting clients are told that a request to a server is still being retried.
const RETRY_HEARTBEAT: Duration = Duration::from_millis(200);

pub struct SessionLoop {
    shared: Arc<Shared>,
    log: Option<String>,
    sessions: HashMap<u64, Session>,
    /// The ids of the sessions whose request rings must be read, possibly repeated.
    runnable: Vec<u64>,
    quotas: PrefetchQuotas,
    closed: ClosedPeers,
    dispatcher: Dispatcher,
    sweeper: FileSweeper,
    last_tick: Instant,
    last_heartbeat: Instant,
    has_tasks: bool,
    /// Whether a client has read or opened anything since the sweeper was last told.
    was_used: bool,
    /// A scratch buffer, which is empty between calls.
    requests: Vec<TileRequest>,
    pub must_stop: bool,
}

impl SessionLoop {
    pub fn new(shared: Arc<Shared>, log: Option<String>) -> Self {
        Self {
            dispatcher: Dispatcher::new(shared.clone()),
            sweeper: FileSweeper::new(shared.clone()),
            shared,
            log,
            sessions: HashMap::default(),
            runnable: Vec::new(),
            quotas: PrefetchQuotas::default(),
            closed: ClosedPeers::default(),
            last_tick: Instant::now(),
            last_heartbeat: Instant::now(),
            has_tasks: false,
            was_used: false,
            requests: Vec::new(),
            must_stop: false,
        }
    }

    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }

    pub fn add(&mut self, connection: Connection) {
        self.sessions.insert(connection.id, Session::new(connection));
    }

    fn remove(&mut self, id: u64) {
        let Some(session) = self.sessions.remove(&id) else { return };
        session.connection.close();
        self.quotas.set_wanted(id, 0);
        if let Some(peer) = session.peer {
            self.closed.add(peer.clone(), &self.shared.store);
            self.shared.remove_peer(&peer);
        }
    }

    /// Closes all connections, and tells the clients why.
    pub fn close(self) {
        let exit = if self.must_stop { Exit::Requested } else { Exit::Terminated };
        for session in self.sessions.values() {
            if let Some(peer) = &session.peer {
                peer.mailbox.set(Counter::Exit, exit as u64);
            }
            session.connection.close();
        }
    }

    pub fn handle_doorbell(&mut self, id: u64) {
        self.was_used = true;
        self.runnable.push(id);
    }

    pub fn handle_socket_event(&mut self, id: u64, is_writable: bool, liveness_pipe: BorrowedFd) {
        let _timed = Stopwatch::start(LockKind::Session);
        if is_writable && let Some(session) = self.sessions.get(&id) {
            session.connection.flush();
        }
        match self.handle_messages(id, liveness_pipe) {
            Ok(()) => self.runnable.push(id),
            Err(Closed) => self.remove(id),
        }
    }

    fn handle_messages(&mut self, id: u64, liveness_pipe: BorrowedFd) -> Result<(), Closed> {
        let session = self.sessions.get_mut(&id).ok_or(Closed)?;
        let messages = session.read(&self.shared, liveness_pipe)?;
        let Some(peer) = session.peer.clone() else { return Ok(()) };
        for message in messages {
            match message {
                ClientMessage::Query(ticket, query) if peer.admit_query() => {
                    self.was_used = true;
                    self.dispatcher.dispatch_query(&peer, ticket, *query);
                }
                ClientMessage::Query(..) => {
                    peer.connection.disconnect("it has too many unanswered queries");
                    return Err(Closed);
                }
                ClientMessage::Stats => self.send_stats(&peer),
                ClientMessage::Stop => self.must_stop = true,
                ClientMessage::Sample => {
                    let sample = Box::new(work::sample(&self.shared, &peer));
                    peer.connection.send(&DaemonMessage::Sample(sample));
                }
                ClientMessage::Cpus(cpus) => self.shared.add_cpus(cpus),
            }
        }
        Ok(())
    }

    /// Sends the stats, after processing all requests that the client has made so far.
    fn send_stats(&mut self, peer: &Peer) {
        self.runnable.push(peer.id());
        self.poll_peers(Instant::now());
        let mut stats = self.shared.stats();
        stats.log.clone_from(&self.log);
        peer.connection.send(&DaemonMessage::Stats(Box::new(stats)));
    }

    /// Serves each runnable session once, and ticks if due. Returns how long the caller may wait.
    pub fn run_once(&mut self) -> Duration {
        let now = Instant::now();
        if std::mem::take(&mut self.was_used) {
            self.sweeper.note_use(now);
        }
        if now < self.next_tick() {
            self.serve_runnable(now);
        } else {
            self.last_tick = now;
            self.poll_peers(now);
            self.has_tasks = work::tick_scheduler(&self.shared);
            self.sweeper.tick(now);
            self.send_retry_heartbeat(now);
        }
        if self.runnable.is_empty() { self.next_tick().duration_since(now) } else { Duration::ZERO }
    }

    fn send_retry_heartbeat(&mut self, now: Instant) {
        if now >= self.last_heartbeat + RETRY_HEARTBEAT && self.shared.images.backends.is_retrying()
        {
            self.last_heartbeat = now;
            self.shared.peers().iter().for_each(|peer| peer.send_retry_heartbeat());
        }
    }

    fn next_tick(&self) -> Instant {
        self.last_tick + if self.has_tasks || !self.quotas.is_empty() { TICK } else { IDLE_TICK }
    }

    fn serve_runnable(&mut self, now: Instant) {
        let _timed = Stopwatch::start(LockKind::Session);
        self.runnable.sort_unstable();
        self.runnable.dedup();
        let count = self.runnable.len();
        for at in 0..count {
            let id = self.runnable[at];
            match self.serve(id, now) {
                Ok(true) => self.runnable.push(id),
                Ok(false) => {}
                Err(Closed) => self.remove(id),
            }
            self.requests.clear();
        }
        self.runnable.drain(..count);
        self.has_tasks |= work::submit_tasks(&mut self.dispatcher);
    }

    /// Reads and dispatches one round of a session's requests. Returns true if it may have more.
    fn serve(&mut self, id: u64, now: Instant) -> Result<bool, Closed> {
        let quota = self.quota();
        let store = &self.shared.store;
        let session = self.sessions.get_mut(&id).ok_or(Closed)?;
        let Some(peer) = session.peer.clone() else { return Ok(false) };
        self.was_used |= session.record_hits(store);
        let has_more = session.take_requests(&mut self.requests, self.quotas.contains(id))?;
        if !peer.admit(&mut self.requests, quota, store) {
            return Err(session.disconnect("it has too many unanswered requests"));
        }
        let wanted = peer.advance_prefetches(store, now);
        // Ticks will no longer poll its ring, so the ring must ask for a wake-up again.
        let must_rearm = wanted == 0 && self.quotas.contains(id);
        self.quotas.set_wanted(id, wanted);
        peer.apply_quota(self.quota(), store, &mut self.requests);
        self.dispatcher.dispatch_requests(&peer, &mut self.requests, now);
        Ok(has_more || must_rearm)
    }

    /// The number of prefetched tiles that each peer may have. Together the peers get half of the
    /// unpinned slots, since prefetches that filled the arena would evict tiles before their use.
    fn quota(&self) -> usize {
        let store = &self.shared.store;
        self.quotas.quota(store.arena.slots().saturating_sub(store.pins()) / 2)
    }

    /// Picks up what clients report without a wake-up: hits, released slots, and an iterator's
    /// progress and last few requests.
    fn poll_peers(&mut self, now: Instant) {
        self.runnable.extend(self.quotas.peers());
        let store = &self.shared.store;
        for (&id, session) in &mut self.sessions {
            self.was_used |= session.record_hits(store);
            let Some(peer) = &session.peer else { continue };
            peer.release_holds(store, now);
            // An iterator that was idle may have been advanced, and want its quota back.
            if peer.advance_prefetches(store, now) > 0 {
                self.runnable.push(id);
            }
        }
        self.closed.sweep(store, now);
        self.serve_runnable(now);
    }
}
