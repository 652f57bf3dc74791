//! Takes clients' requests, and answers them from the store or by way of a job.

mod jobs;
mod peer;
mod pool;
mod queue;
mod shared;
mod stats;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tilecache_protocol::mailbox::{CREDITS, Mailbox, Request};
use tilecache_protocol::message::Reply;
use tilecache_protocol::{Error, ErrorKind, ImageInfo, TileKey};

pub use self::jobs::FileCall;
use self::jobs::{Job, Waiter};
use self::peer::{Locked, Peer};
use self::pool::Pool;
use self::queue::{JobId, Queue};
pub use self::shared::Shared;
use self::stats::Counters;
use crate::images::Images;
use crate::server::Link;
use crate::store::Store;

/// Requests that one client gets read before the next has its turn.
const TURN: usize = CREDITS;
/// Prefetches that may wait, however large the arena is.
const MOST_PREFETCHES: usize = 1 << 16;

/// A reply to send, or `None` for a wake-up.
type Mail = (Arc<Link>, Option<Box<Reply>>);

pub struct Scheduler {
    pub store: Store,
    pub pool: Pool,
    images: Arc<Images>,
    peers: HashMap<u64, Peer>,
    locked: Locked,
    /// Prefetch and look-ahead requests that wait for a job.
    prefetches: usize,
    jobs: HashMap<JobId, Job>,
    /// The job that others may join, by the key of its unit.
    joinable: HashMap<TileKey, JobId>,
    last_job: JobId,
    queue: Queue,
    counters: Counters,
    mail: SmallVec<[Mail; 4]>,
    stopping: bool,
}

fn is_inside(request: &Request, info: &ImageInfo) -> bool {
    let TileKey { level, plane, position, .. } = request.key;
    let inside = |level: &tilecache_protocol::Level| {
        level.tile_shape(position)[2] > 0 && level.tile_rect(position).covers(&request.rect)
    };
    plane < info.opacity_plane(info.planes)
        && request.rect.area() > 0
        && info.levels.get(level as usize).is_some_and(inside)
}

impl Scheduler {
    fn new(store: Store, images: Arc<Images>, pool: Pool) -> Self {
        let (peers, locked, jobs, joinable, queue, mail) = Default::default();
        Self {
            store,
            pool,
            images,
            peers,
            locked,
            prefetches: 0,
            jobs,
            joinable,
            last_job: 0,
            queue,
            counters: Counters::new(),
            mail,
            stopping: false,
        }
    }

    pub fn add_peer(&mut self, link: Arc<Link>, mailbox: Mailbox, client: u64) {
        self.peers.insert(link.id, Peer::new(link, mailbox, client));
    }

    /// Frees all that a client held, and cancels the jobs that only it wanted.
    pub fn remove_peer(&mut self, id: u64) {
        let Some(mut peer) = self.peers.remove(&id) else { return };
        peer.release(&mut self.store, &mut self.locked);
        stats::add_client_counts(&mut self.counters.totals, &peer.mailbox);
        self.cancel_jobs_of(id);
    }

    /// Gives a client its turn. True if it has more.
    pub fn take_requests(&mut self, id: u64) -> bool {
        let now = Instant::now();
        let Some(peer) = self.peers.get_mut(&id) else { return false };
        peer.catch_up(&mut self.store, &mut self.locked, now, false);
        for _ in 0..TURN {
            let Some(peer) = self.peers.get_mut(&id) else { return false };
            match peer.next_request() {
                Ok(None) => return !peer.may_rest(),
                Ok(Some(request)) if !request.purpose.is_demand() => {
                    // Look-ahead that filled the arena would evict tiles before they are used.
                    if self.prefetches + self.locked.ahead
                        < (self.store.arena.slots() / 2).min(MOST_PREFETCHES)
                    {
                        self.prefetches += 1;
                        self.submit(Waiter { peer: id, request, since: now }, false);
                    }
                }
                Ok(Some(request)) if peer.unanswered < CREDITS => {
                    peer.unanswered += 1;
                    self.submit(Waiter { peer: id, request, since: now }, false);
                }
                _ => {
                    peer.link.cut_off("its mailbox holds garbage, or too many requests");
                    self.remove_peer(id);
                }
            }
        }
        true
    }

    /// Does what is due by the clock. True while there are jobs.
    pub fn tick(&mut self) -> bool {
        self.pool.revoke_stalled();
        !self.jobs.is_empty()
    }

    /// Answers a request from the store, or finds it a job: one of its own if `alone`.
    fn submit(&mut self, waiter: Waiter, alone: bool) {
        let request = &waiter.request;
        if let Some(slot) = self.store.arena.covering(&request.key, &request.rect) {
            return self.deliver(&waiter, slot);
        }
        match self.images.get(request.key.image) {
            Some(image) if is_inside(request, &image.info) => self.decode_for(waiter, image, alone),
            Some(_) => self.fail(&waiter, &Error::invalid("the request lies outside its image")),
            None => self.fail(&waiter, &Error::new(ErrorKind::Changed, "unknown image")),
        }
    }

    fn deliver(&mut self, waiter: &Waiter, slot: u32) {
        self.prefetches -= usize::from(!waiter.request.purpose.is_demand());
        if waiter.request.purpose == tilecache_protocol::mailbox::Purpose::Pin
            && self.locked.pins >= self.store.arena.slots() / 2
        {
            // Views that were dropped may not have been noticed yet.
            self.catch_up(false);
        }
        if let Some(peer) = self.peers.get_mut(&waiter.peer)
            && peer.deliver(&waiter.request, slot, &mut self.store, &mut self.locked)
        {
            self.mail.push((peer.link.clone(), None));
        }
    }

    /// A prefetch fails silently: the read that follows it reports the error.
    fn fail(&mut self, waiter: &Waiter, error: &Error) {
        let ticket = waiter.request.ticket;
        if !waiter.request.purpose.is_demand() {
            self.prefetches -= 1;
        } else if let Some(peer) = self.peers.get_mut(&waiter.peer) {
            peer.unanswered -= 1;
            let reply = if error.kind() == ErrorKind::Changed {
                Reply::Stale(ticket)
            } else {
                Reply::TileFailed(ticket, error.clone())
            };
            self.mail.push((peer.link.clone(), Some(Box::new(reply))));
        }
    }

    fn catch_up(&mut self, starved: bool) {
        let now = Instant::now();
        for peer in self.peers.values_mut() {
            peer.catch_up(&mut self.store, &mut self.locked, now, starved);
            if starved && peer.is_sitting_on_slots() {
                self.mail.push((peer.link.clone(), None));
            }
        }
    }
}
