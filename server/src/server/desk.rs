//! Serves the sessions in turn, and shares look-ahead out among them.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tilecache_protocol::mailbox::{Counter, Request};
use tilecache_protocol::message::{Call, Reply};

use super::session::{Closed, Session};
use crate::peers::{Departed, Link, Peer, Shares};
use crate::work::{self, Courier, Janitor, Shared, TICK};

/// The time between ticks while there are no jobs and nobody looks ahead.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// How often clients are told that a server is still being retried.
const HEARTBEAT: Duration = Duration::from_millis(200);

pub struct Desk {
    shared: Arc<Shared>,
    /// Where the daemon's log is.
    log: Option<String>,
    sessions: HashMap<u64, Session>,
    /// Those whose rings are to be read.
    due: BTreeSet<u64>,
    shares: Shares,
    departed: Departed,
    courier: Courier,
    janitor: Janitor,
    last_tick: Instant,
    last_heartbeat: Instant,
    has_jobs: bool,
    /// Empty between calls.
    requests: Vec<Request>,
    /// A client has asked the daemon to stop.
    pub must_stop: bool,
}

impl Desk {
    pub fn new(shared: Arc<Shared>, log: Option<String>) -> Self {
        Self {
            courier: Courier::new(shared.clone()),
            shared,
            log,
            sessions: HashMap::default(),
            due: BTreeSet::new(),
            shares: Shares::default(),
            departed: Departed::default(),
            janitor: Janitor::new(),
            last_tick: Instant::now(),
            last_heartbeat: Instant::now(),
            has_jobs: false,
            requests: Vec::new(),
            must_stop: false,
        }
    }

    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    pub fn add(&mut self, link: Link) {
        self.sessions.insert(link.id, Session::new(link));
    }

    fn remove(&mut self, id: u64) {
        let Some(session) = self.sessions.remove(&id) else { return };
        session.link.close();
        self.shares.set_want(id, 0);
        if let Some(peer) = session.peer {
            self.departed.add(peer.clone(), &self.shared.store);
            self.shared.remove_peer(&peer);
        }
    }

    /// Ends all connections. If a client asked for that, a successor does not get this daemon's settings.
    pub fn close(self) {
        for session in self.sessions.values() {
            if let Some(peer) = &session.peer {
                peer.mailbox.set(Counter::Stopped, self.must_stop.into());
            }
            session.link.close();
        }
    }

    /// A session's socket has room for more.
    pub fn flush(&self, id: u64) {
        if let Some(session) = self.sessions.get(&id) {
            session.link.flush();
        }
    }

    /// A session's socket has something to read.
    pub fn read(&mut self, id: u64, lifeline: BorrowedFd) {
        match self.take_calls(id, lifeline) {
            Ok(()) => drop(self.due.insert(id)),
            Err(Closed) => self.remove(id),
        }
    }

    fn take_calls(&mut self, id: u64, lifeline: BorrowedFd) -> Result<(), Closed> {
        let session = self.sessions.get_mut(&id).ok_or(Closed)?;
        let calls = session.read(&self.shared, lifeline)?;
        let Some(peer) = session.peer.clone() else { return Ok(()) };
        for call in calls {
            match call {
                Call::File(ticket, query) if peer.admit_question() => {
                    self.courier.take_question(&peer, ticket, *query);
                }
                Call::File(..) => {
                    peer.link.cut_off("it did not wait for its replies");
                    return Err(Closed);
                }
                Call::Stats => self.send_stats(&peer),
                Call::Stop => self.must_stop = true,
            }
        }
        Ok(())
    }

    /// They count all that was asked for before.
    fn send_stats(&mut self, peer: &Peer) {
        self.due.insert(peer.id());
        self.serve_due(Instant::now());
        self.catch_up(Instant::now());
        let mut stats = self.shared.stats();
        stats.log.clone_from(&self.log);
        peer.link.send(&Reply::Stats(Box::new(stats)));
    }

    /// Gives each session that is due one turn, and does what the clock asks for. Returns how long
    /// it may be until the next call.
    pub fn work(&mut self) -> Duration {
        let now = Instant::now();
        self.serve_due(now);
        if now >= self.next_tick() {
            self.last_tick = now;
            self.catch_up(now);
            self.has_jobs = work::watch(&self.shared);
            self.janitor.tick(&self.shared, now);
            self.tell_of_retries(now);
        }
        if self.due.is_empty() { self.next_tick().duration_since(now) } else { Duration::ZERO }
    }

    fn tell_of_retries(&mut self, now: Instant) {
        if now >= self.last_heartbeat + HEARTBEAT && self.shared.images.network.is_retrying() {
            self.last_heartbeat = now;
            self.shared.peers().iter().for_each(|peer| peer.tell_of_retries());
        }
    }

    fn next_tick(&self) -> Instant {
        self.last_tick + if self.has_jobs || !self.shares.is_empty() { TICK } else { IDLE_TICK }
    }

    fn serve_due(&mut self, now: Instant) {
        for id in std::mem::take(&mut self.due) {
            match self.serve(id, now) {
                Ok(true) => drop(self.due.insert(id)),
                Ok(false) => {}
                Err(Closed) => self.remove(id),
            }
            self.requests.clear();
        }
        self.has_jobs |= work::submit(&mut self.courier);
    }

    /// True if the session has more.
    fn serve(&mut self, id: u64, now: Instant) -> Result<bool, Closed> {
        let allowance = self.allowance();
        let store = &self.shared.store;
        let session = self.sessions.get_mut(&id).ok_or(Closed)?;
        let Some(peer) = session.peer.clone() else { return Ok(false) };
        session.pass_on_touches(store);
        let has_more = session.take_requests(&mut self.requests)?;
        if !peer.admit(&mut self.requests, allowance, store) {
            return Err(session.cut_off("it has too many requests"));
        }
        self.shares.set_want(id, peer.catch_up(store, now));
        self.feed(&peer, self.allowance(), now);
        Ok(has_more)
    }

    /// Look-ahead that filled the arena would evict tiles before they are used.
    fn allowance(&self) -> usize {
        let store = &self.shared.store;
        self.shares.allowance(store.arena.slots().saturating_sub(store.pins()) / 2)
    }

    /// Sends a peer's requests on their way, with the look-ahead that it has room for.
    fn feed(&mut self, peer: &Arc<Peer>, allowance: usize, now: Instant) {
        peer.fit(allowance, &self.shared.store, &mut self.requests);
        self.courier.take_requests(peer, &self.requests, now);
        self.requests.clear();
    }

    /// Takes note of what all clients have done in silence.
    fn catch_up(&mut self, now: Instant) {
        for session in self.sessions.values_mut() {
            session.pass_on_touches(&self.shared.store);
        }
        self.departed.sweep(&self.shared.store, now);
        let peers = self.shared.peers();
        for peer in peers.iter() {
            self.shares.set_want(peer.id(), peer.catch_up(&self.shared.store, now));
        }
        let allowance = self.allowance();
        for peer in peers.iter() {
            self.feed(peer, allowance, now);
        }
        self.has_jobs |= work::submit(&mut self.courier);
    }
}
