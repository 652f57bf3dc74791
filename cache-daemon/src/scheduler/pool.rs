//! How many jobs run, and on which threads.
//!
//! Decoding takes a permit, of which there is one per CPU. While storage is fast, a job keeps its
//! permit as it reads, so no thread switches. When reads block, jobs read without one, on as many
//! more threads as it takes to keep the decoders fed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nix::sched::CpuSet;
use tilecache_formats::Workspace;

use super::queue::JobId;
use super::worker::Ready;

/// A job that keeps its permit longer than this is taken to be stalled, and loses it.
const FETCH_LEASE: Duration = Duration::from_millis(20);
const DECODE_LEASE: Duration = Duration::from_secs(10);
/// Fetched jobs that may wait for each permit: enough to ride out a round trip to storage.
const BACKLOG: usize = 64;
/// Above this many, no more threads are woken to fetch. Those that are at it go on, so that their
/// number settles at what the decoders need, with no wake-ups.
const LOW_BACKLOG: usize = 16;
/// A read that blocks adds the first to `slowness`, and a fast one takes away one.
const BLOCKED_READ: u32 = 16;
const SLOW: u32 = 2 * BLOCKED_READ;

pub struct Pool {
    pub permits: usize,
    pub cpus: CpuSet,
    leases: Vec<(JobId, Instant)>,
    /// The last one used is taken first, while it is still in the CPU's cache.
    workspaces: Vec<Workspace>,
    slowness: u32,
    thread_limit: usize,
    pub threads: usize,
    /// Threads that have a job.
    working: usize,
    /// Jobs that wait for a permit: demand, then prefetch.
    ready: [VecDeque<(JobId, Ready)>; 2],
    /// Threads that sleep, and wake-ups that were sent to others and not yet taken.
    sleeping: usize,
    wake_ups: usize,
}

impl Pool {
    pub fn new(permits: usize, cpus: CpuSet, thread_limit: usize) -> Self {
        let (leases, workspaces, ready) = Default::default();
        Self {
            permits,
            cpus,
            leases,
            workspaces,
            slowness: 0,
            thread_limit,
            threads: 0,
            working: 0,
            ready,
            sleeping: 0,
            wake_ups: 0,
        }
    }

    pub fn resize(&mut self, permits: usize, cpus: CpuSet) {
        (self.permits, self.cpus) = (permits, cpus);
    }

    pub fn most_threads(&self) -> usize {
        (128 + 128 * self.permits).min(self.thread_limit).max(2 * self.permits)
    }

    /// How many more jobs may start now.
    pub fn room(&self) -> usize {
        match self.slowness > SLOW {
            true if self.backlog() < BACKLOG * self.permits => {
                self.most_threads().saturating_sub(self.working)
            }
            _ => self.free_permits().saturating_sub(self.backlog()),
        }
    }

    fn backlog(&self) -> usize {
        self.ready[0].len() + self.ready[1].len()
    }

    fn free_permits(&self) -> usize {
        self.permits.saturating_sub(self.leases.len())
    }

    pub fn begin_fetch(&mut self, job: JobId) {
        self.working += 1;
        if self.slowness <= SLOW {
            self.leases.push((job, Instant::now() + FETCH_LEASE));
        }
    }

    pub fn note_read(&mut self, blocked: bool) {
        self.slowness = if blocked {
            (self.slowness + BLOCKED_READ).min(8 * SLOW)
        } else {
            self.slowness.saturating_sub(1)
        };
    }

    pub fn line_up(&mut self, id: JobId, job: Ready, demand: bool) {
        self.ready[usize::from(!demand)].push_back((id, job));
    }

    /// The next fetched job, if there is one and a permit is free.
    pub fn begin_decode(&mut self) -> Option<(Ready, Workspace)> {
        let (id, job) = (self.free_permits() > 0)
            .then(|| self.ready.iter_mut().find_map(VecDeque::pop_front))??;
        self.working += 1;
        self.leases.push((id, Instant::now() + DECODE_LEASE));
        Some((job, self.workspaces.pop().unwrap_or_default()))
    }

    /// Ends a fetch or a decode.
    pub fn release(&mut self, job: JobId) {
        self.working -= 1;
        self.leases.retain(|(holder, _)| *holder != job);
    }

    pub fn keep(&mut self, workspace: Workspace) {
        self.workspaces.extend((self.workspaces.len() < self.permits).then_some(workspace));
    }

    pub fn revoke_stalled(&mut self) {
        let (now, before) = (Instant::now(), self.leases.len());
        self.leases.retain(|(_, expiry)| now < *expiry);
        (self.leases.len()..before).for_each(|_| self.note_read(true));
    }

    /// Finds threads for `jobs` waiting jobs: how many to wake, and how many to spawn.
    pub fn staff(&mut self, jobs: usize) -> (usize, usize) {
        let looking = self.threads - self.working - self.sleeping;
        // Each thread that finds a job staffs the pool in its turn, until the lanes are full.
        let fetches =
            if self.backlog() < LOW_BACKLOG * self.permits { jobs.min(self.room()) } else { 0 };
        let work = fetches + self.backlog().min(self.free_permits());
        let wanted = work.min(self.permits).saturating_sub(looking);
        let wake = wanted.min(self.sleeping);
        let spawn = (wanted - wake).min(self.most_threads().saturating_sub(self.threads));
        (self.sleeping, self.wake_ups, self.threads) =
            (self.sleeping - wake, self.wake_ups + wake, self.threads + spawn);
        (wake, spawn)
    }

    pub fn fall_asleep(&mut self) {
        self.sleeping += 1;
    }

    /// False if nobody sent for the thread.
    pub fn wake_up(&mut self) -> bool {
        let sent_for = self.wake_ups > 0;
        if sent_for {
            self.wake_ups -= 1
        } else {
            self.sleeping -= 1
        }
        sent_for
    }
}
