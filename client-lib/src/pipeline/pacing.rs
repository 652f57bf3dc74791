//! How a pipeline divides its work, and how far it runs ahead of its consumer.

use tilecache_protocol::cpus;

use super::batch::Batch;

const MAX_THREADS: usize = 16;
/// The target size of a slice's source regions, which should stay in the CPU cache until resized.
const SLICE_BYTES: usize = 2 << 20;
const MAX_SLICE_SAMPLES: usize = 64;
/// Batches in the ring beyond those that keep all workers busy, as far as `MAX_RING_BYTES` allows.
const SPARE_BATCHES: usize = 2;
pub const MAX_RING_BYTES: usize = 256 << 20;
/// Prefetch runs this many batches or samples ahead of the workers, whichever is more. The daemon
/// decodes as many as fit this pipeline's share of the arena, and defers the rest.
const PREFETCH_BATCHES: usize = 4;
const PREFETCH_SAMPLES: usize = 256;

/// Sizes that follow from the largest batch and the largest sample so far.
#[derive(Clone, Copy)]
pub struct Pacing {
    pub threads: usize,
    batch_len: usize,
    working_bytes: usize,
}

impl Pacing {
    /// Uses a thread for each CPU, but no more than `max_threads`. Two threads are the minimum, so
    /// that one can work while the other waits for the daemon.
    pub fn new(max_threads: usize) -> Self {
        let threads = cpus::count().min(max_threads).clamp(2, MAX_THREADS);
        Self { threads, batch_len: 1, working_bytes: 1 }
    }

    pub fn observe(&mut self, batch: &Batch) {
        self.batch_len = self.batch_len.max(batch.len());
        self.working_bytes = self.working_bytes.max(batch.working_bytes());
    }

    /// The number of samples that a worker takes at a time.
    pub fn slice_len(&self) -> usize {
        (SLICE_BYTES / self.working_bytes).clamp(1, MAX_SLICE_SAMPLES.min(self.batch_len))
    }

    /// The number of batches that should have buffers.
    pub fn ring_len(&self) -> usize {
        (self.threads * self.slice_len()).div_ceil(self.batch_len) + SPARE_BATCHES
    }

    /// How many samples to prefetch, counting from the first unwritten one.
    pub fn prefetch_distance(&self) -> u64 {
        let ahead = (self.batch_len * PREFETCH_BATCHES).max(PREFETCH_SAMPLES);
        (ahead + self.threads * self.slice_len()) as u64
    }

    /// How many samples should be queued, so that prefetch has its distance beyond a full ring.
    pub fn queue_len(&self) -> u64 {
        (self.ring_len() * self.batch_len) as u64 + self.prefetch_distance()
    }
}
