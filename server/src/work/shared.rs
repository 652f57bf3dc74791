//! What the server thread and the workers share. Only the lock of a peer, a probe, a shard or the
//! store is ever held around another, and that other is around none.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sched::CpuSet;
use tilecache_formats::Workspace;
use tilecache_protocol::Stats;
use tilecache_protocol::arena::{Arena, ArenaWriter};
use tilecache_protocol::settings::Settings;
use tilecache_remote::Network;

use super::bell::Bell;
use super::probe::Probe;
use super::tally::{Tally, add_client_counts, set_percentiles};
use super::trip::Cargo;
use super::wish::{Waiter, Wish};
use crate::config::working_bytes;
use crate::images::{Image, Images, OpenFiles};
use crate::lock::{Kind, Lock};
use crate::machine::{self, Descriptors};
use crate::peers::Peer;
use crate::scheduler::Scheduler;
use crate::store::Store;
use crate::units::Units;

/// How long shutting down waits for threads, which may be stuck in storage.
const GRACE: Duration = Duration::from_secs(1);
const MOST_KEPT_BYTES: u64 = 16 << 20;

/// What a decode needs beside its slot.
#[derive(Default)]
pub struct Buffers {
    pub workspace: Workspace,
    /// For a region that is more than one tile.
    pub pixels: Vec<u8>,
}

pub struct Shared {
    pub store: Store,
    pub images: Images,
    pub(super) units: Units<Waiter>,
    pub(super) scheduler: Lock<Scheduler<Wish, Box<Cargo>>>,
    pub(super) bell: Bell,
    pub(super) probes: Lock<Vec<Arc<Probe>>>,
    /// Those of workers that have no permit just now.
    pub(super) spare_buffers: Lock<Vec<Buffers>>,
    /// Images that were found to have changed, for the janitor.
    pub(super) outdated: Lock<Vec<Arc<Image>>>,
    pub(super) tally: Lock<Tally>,
    /// Where workers run, and how often that has changed.
    pub(super) cpus: Lock<CpuSet>,
    pub(super) cpu_changes: AtomicU64,
    pub(super) is_stopping: AtomicBool,
    /// It is replaced, not changed, so that a sweep does not hold its lock.
    peers: Lock<Arc<[Arc<Peer>]>>,
    threads: Lock<Vec<JoinHandle<()>>>,
    /// The scheduler's, readable without its lock.
    permits: AtomicU64,
    working_bytes: u64,
    started: Instant,
}

impl Shared {
    pub fn new(
        settings: Settings,
        descriptors: Descriptors,
        network: Arc<Network>,
    ) -> io::Result<Arc<Self>> {
        let arena = ArenaWriter::create(settings)?;
        let working_bytes = working_bytes(settings.memory);
        let scheduler = Scheduler::new(settings.threads, descriptors.threads, working_bytes);
        let open = OpenFiles::new(descriptors.files, settings.file_memory as usize);
        Ok(Arc::new(Self {
            images: Images::new(arena.first_image(), open, network),
            store: Store::new(arena),
            scheduler: Lock::new(Kind::Scheduler, scheduler),
            units: Units::new(),
            bell: Bell::default(),
            probes: Lock::default(),
            spare_buffers: Lock::default(),
            outdated: Lock::default(),
            tally: Lock::default(),
            cpus: Lock::new(Kind::Other, machine::own_cpus()),
            cpu_changes: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
            peers: Lock::default(),
            threads: Lock::default(),
            permits: AtomicU64::new(settings.threads as u64),
            working_bytes,
            started: Instant::now(),
        }))
    }

    pub(super) fn permits(&self) -> usize {
        self.permits.load(Relaxed) as usize
    }

    /// The most that one set of [`Buffers`] keeps between runs.
    pub(super) fn kept_bytes(&self) -> usize {
        (self.working_bytes / (2 * self.permits.load(Relaxed))).min(MOST_KEPT_BYTES) as usize
    }

    /// Has the workers run where the calling thread may.
    pub fn follow_cpus(&self) {
        *self.cpus.lock() = machine::own_cpus();
        self.cpu_changes.fetch_add(1, Relaxed);
        if !self.store.arena.settings().has_fixed_threads {
            let permits = machine::parallelism();
            self.permits.fetch_max(permits as u64, Relaxed);
            self.scheduler.lock().set_permits(permits);
        }
    }

    pub fn peers(&self) -> Arc<[Arc<Peer>]> {
        self.peers.lock().clone()
    }

    /// Only the server thread adds and removes peers.
    pub fn add_peer(&self, peer: Arc<Peer>) {
        let peers = self.peers().iter().cloned().chain([peer]).collect();
        let _before = std::mem::replace(&mut *self.peers.lock(), peers);
    }

    /// Cancels the jobs that only a closed peer wanted.
    pub fn remove_peer(&self, peer: &Peer) {
        let peers = self.peers().iter().filter(|other| other.id() != peer.id()).cloned().collect();
        let _before = std::mem::replace(&mut *self.peers.lock(), peers);
        add_client_counts(&mut self.tally.lock().totals, &peer.mailbox);
        let cancelled = self.scheduler.lock().remove_peer(peer.id());
        for wish in cancelled {
            if let Wish::Tiles(unit) = wish {
                self.units.leave(&unit, peer.id());
            }
        }
    }

    /// Releases the slots that any client is done with.
    pub(super) fn sweep_peers(&self) {
        let now = Instant::now();
        for peer in self.peers().iter() {
            peer.catch_up(&self.store, now);
        }
    }

    /// Forgets an image whose file has changed.
    pub(super) fn forget(&self, image: &Arc<Image>) {
        if self.images.forget(image.id) {
            self.outdated.lock().push(image.clone());
        }
    }

    pub(super) fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(work)?;
        let mut threads = self.threads.lock();
        if threads.len() == threads.capacity() {
            threads.retain(|thread| !thread.is_finished());
        }
        threads.push(thread);
        Ok(())
    }

    pub fn shut_down(&self) {
        self.is_stopping.store(true, Relaxed);
        self.images.network.shut_down();
        self.bell.ring(usize::MAX);
        let deadline = Instant::now() + GRACE;
        // A worker may start one more as it ends.
        while let Some(thread) = { self.threads.lock().pop() } {
            while !thread.is_finished() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
            if thread.is_finished() {
                let _ = thread.join();
            }
        }
    }

    pub fn stats(&self) -> Stats {
        let (mut stats, misses) = self.tally.lock().copy();
        set_percentiles(&mut stats, misses);
        let mut clients = HashSet::new();
        for peer in self.peers().iter() {
            add_client_counts(&mut stats, &peer.mailbox);
            clients.insert(peer.client);
        }
        self.store.add_counts(&mut stats);
        self.images.open.add_counts(&mut stats);
        self.images.network.add_counts(&mut stats);
        stats.clients = clients.len() as u64;
        stats.queued = self.units.count() as u64;
        stats.threads = self.permits() as u64;
        stats.arena_bytes = Arena::bytes_for(self.store.arena.slots()) as u64;
        stats.images = self.images.count() as u64;
        stats.uptime_seconds = self.started.elapsed().as_secs_f64();
        stats.pid = std::process::id();
        stats
    }
}
