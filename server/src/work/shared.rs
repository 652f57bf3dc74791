//! The state that the session loop and the workers share.
//!
//! Lock order: only the lock of a peer, a stall detector or a shard of pending decodes may be held
//! while another lock is taken, and nothing is locked under that second lock.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use tilecache_formats::Workspace;
use tilecache_protocol::Stats;
use tilecache_protocol::arena::{Arena, ArenaWriter};
use tilecache_protocol::cpus::{self, Cpus};
use tilecache_protocol::settings::DaemonSettings;
use tilecache_storage::Backends;

use super::fetch::ResumeData;
use super::idle::IdleWorkers;
use super::metrics::{Metrics, add_client_counts, set_percentiles};
use super::miss::Miss;
use super::stall_detector::StallDetector;
use super::task_kind::TaskKind;
use crate::config::working_bytes;
use crate::images::{Image, Images, OpenFiles};
use crate::lock::{Lock, LockKind};
use crate::machine::Allowance;
use crate::peers::Peer;
use crate::pending::PendingDecodes;
use crate::scheduler::Scheduler;
use crate::store::Store;

/// How long shutdown waits for threads, which may be stuck in a read.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RETAINED_BYTES: u64 = 16 << 20;

pub type TaskScheduler = Scheduler<TaskKind, Box<ResumeData>>;

#[derive(Default)]
pub struct DecodeBuffers {
    pub workspace: Workspace,
    /// Receives a region that cannot be decoded straight into one slot.
    pub pixels: Vec<u8>,
}

pub struct Shared {
    pub store: Store,
    pub images: Images,
    pub(super) pending: PendingDecodes<Miss>,
    /// The requests in patch tasks that have not started, and so have no pending decode yet.
    pub(super) tiles_in_patches: AtomicUsize,
    pub(super) scheduler: Lock<TaskScheduler>,
    pub(super) idle_workers: IdleWorkers,
    pub(super) stall_detectors: Lock<Vec<Arc<StallDetector>>>,
    /// The buffers that workers hand back while they have no permit.
    pub(super) spare_buffers: Lock<Vec<DecodeBuffers>>,
    /// Images whose files have changed, and whose tiles the file sweeper has yet to drop.
    pub(super) stale_images: SegQueue<Arc<Image>>,
    pub(super) metrics: Lock<Metrics>,
    /// The CPUs that workers may run on. Each change increments `affinity_version`.
    pub(super) affinity: Lock<Cpus>,
    pub(super) affinity_version: AtomicU64,
    pub(super) is_stopping: AtomicBool,
    /// Whether the system has ever refused a thread.
    pub(super) lacks_threads: AtomicBool,
    /// Copy-on-write, so that iterating over the peers holds no lock. Only the session loop writes.
    peers: Lock<Arc<[Arc<Peer>]>>,
    threads: Lock<Vec<JoinHandle<()>>>,
    /// A copy of the scheduler's number of permits, which can be read without its lock.
    permits: AtomicU64,
    working_bytes: u64,
    started: Instant,
}

impl Shared {
    pub fn new(
        settings: DaemonSettings,
        allowance: Allowance,
        backends: Backends,
    ) -> io::Result<Arc<Self>> {
        let arena = ArenaWriter::create(settings)?;
        let working_bytes = working_bytes(settings.memory);
        let scheduler = Scheduler::new(settings.threads, allowance.threads, working_bytes);
        let open_files = OpenFiles::new(allowance.files, settings.file_memory as usize);
        Ok(Arc::new(Self {
            images: Images::new(arena.first_image_id(), open_files, backends),
            store: Store::new(arena),
            scheduler: Lock::new(LockKind::Scheduler, scheduler),
            pending: PendingDecodes::new(),
            tiles_in_patches: AtomicUsize::new(0),
            idle_workers: IdleWorkers::default(),
            stall_detectors: Lock::default(),
            spare_buffers: Lock::default(),
            stale_images: SegQueue::new(),
            metrics: Lock::default(),
            affinity: Lock::new(LockKind::Other, cpus::of_job()),
            affinity_version: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
            lacks_threads: AtomicBool::new(false),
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

    /// The maximum size of one set of [`DecodeBuffers`] between batches.
    pub(super) fn max_retained_bytes(&self) -> usize {
        (self.working_bytes / (2 * self.permits.load(Relaxed))).min(MAX_RETAINED_BYTES) as usize
    }

    /// Lets the calling thread and the workers run on a client's CPUs too, and adds their permits.
    pub fn add_cpus(&self, client: Cpus) {
        let mut wider = self.affinity.lock().clone();
        if wider.is_superset(&client) {
            return;
        }
        wider.extend(client);
        cpus::set_affinity(&wider);
        *self.affinity.lock() = cpus::affinity();
        self.affinity_version.fetch_add(1, Relaxed);
        if !self.store.arena.settings().has_fixed_threads {
            let permits = cpus::count_own();
            self.permits.fetch_max(permits as u64, Relaxed);
            self.scheduler.lock().raise_permits(permits);
        }
    }

    pub fn peers(&self) -> Arc<[Arc<Peer>]> {
        self.peers.lock().clone()
    }

    pub fn add_peer(&self, peer: Arc<Peer>) {
        let peers = self.peers().iter().cloned().chain([peer]).collect();
        let _dropped_after_unlock = std::mem::replace(&mut *self.peers.lock(), peers);
    }

    pub fn remove_peer(&self, peer: &Peer) {
        let peers = self.peers().iter().filter(|other| other.id() != peer.id()).cloned().collect();
        let _dropped_after_unlock = std::mem::replace(&mut *self.peers.lock(), peers);
        add_client_counts(&mut self.metrics.lock().totals, &peer.mailbox);
        let cancelled = self.scheduler.lock().remove_peer(peer.id());
        for task in cancelled {
            match task {
                TaskKind::Decode(decode) => drop(self.pending.unsubscribe(&decode, peer.id())),
                TaskKind::Patch(patch) => {
                    _ = self.tiles_in_patches.fetch_sub(patch.requests.len(), Relaxed)
                }
                TaskKind::Query(_) => {}
            }
        }
    }

    /// Releases the holds and pins that any client has finished with.
    pub(super) fn release_finished_slots(&self) {
        let now = Instant::now();
        for peer in self.peers().iter() {
            peer.release_holds(&self.store, now);
            peer.advance_prefetches(&self.store, now);
        }
    }

    /// Forgets an image whose file has changed or gone, and queues it for the file sweeper.
    pub(super) fn invalidate(&self, image: &Arc<Image>) {
        if self.images.forget(image.id) {
            self.stale_images.push(image.clone());
        }
    }

    /// Spawns a thread that [`Self::shut_down`] waits for.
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
        self.images.backends.shut_down();
        self.idle_workers.wake(usize::MAX);
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        // The list is unlocked while we wait, because a worker may spawn another before it exits.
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
        let Metrics { totals: mut stats, recent_miss_seconds } = self.metrics.lock().clone();
        set_percentiles(&mut stats, recent_miss_seconds);
        let mut clients = HashSet::new();
        for peer in self.peers().iter() {
            add_client_counts(&mut stats, &peer.mailbox);
            clients.insert(peer.client_id);
        }
        self.store.add_counts(&mut stats);
        self.images.open_files.add_counts(&mut stats);
        self.images.backends.fill_stats(&mut stats);
        stats.clients = clients.len() as u64;
        // In this order, a patch that is starting counts twice rather than not at all.
        stats.queued = (self.tiles_in_patches.load(Acquire) + self.pending.count()) as u64;
        stats.threads = self.permits() as u64;
        stats.arena_bytes = Arena::bytes_for(self.store.arena.slots()) as u64;
        stats.images = self.images.count() as u64;
        stats.uptime_seconds = self.started.elapsed().as_secs_f64();
        stats.pid = std::process::id();
        stats
    }
}
