//! An iterator's patches, and how they are divided into batches and slices.

use std::ops::Range;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};

use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;
use crate::pixels::batch::{patch_bytes, read_batch};
use crate::transport::daemon::Daemon;

const MAX_THREADS: usize = 16;
/// The target size of a slice's source regions, which should stay in the CPU cache until resized.
const SLICE_BYTES: usize = 2 << 20;
const MAX_SLICE_PATCHES: usize = 64;
/// Batches in the ring beyond those that keep all workers busy, as far as `MAX_RING_BYTES` allows.
const SPARE_BATCHES: usize = 2;
const MAX_RING_BYTES: usize = 256 << 20;
/// Prefetch runs this many batches or patches ahead of the workers, whichever is more. The daemon
/// decodes as many as fit this iterator's share of the arena, and defers the rest.
const PREFETCH_BATCHES: usize = 4;
const PREFETCH_PATCHES: usize = 256;

pub struct Schedule {
    pub daemon: Arc<Daemon>,
    pub patches: Vec<Patch>,
    pub options: ReadOptions,
    /// The number of patches in the largest batch.
    pub batch_size: usize,
    /// The end index of each batch. Empty if `batch_size` alone determines the batches.
    ends: Vec<usize>,
    pub patch_bytes: usize,
    pub threads: usize,
    /// The number of patches that a worker takes at a time.
    pub slice_len: usize,
}

impl Schedule {
    pub fn new(
        daemon: Arc<Daemon>,
        patches: Vec<Patch>,
        options: ReadOptions,
        batch_size: usize,
    ) -> Result<Self> {
        if batch_size == 0 || patches.len() > u32::MAX as usize {
            let message = "the batch size must be positive, and the patches fewer than 2^32";
            return Err(Error::invalid(message));
        }
        let patch_bytes = patch_bytes(&patches, &options)?;
        let first = patches.iter().take(MAX_SLICE_PATCHES);
        let plans = first.filter_map(|patch| PatchPlan::new(patch, &options).ok());
        let largest = plans.map(|plan| plan.region.bytes()).fold(patch_bytes.max(1), usize::max);
        let slice_len = (SLICE_BYTES / largest).clamp(1, MAX_SLICE_PATCHES.min(batch_size));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.clamp(2, MAX_THREADS);
        let ends = Vec::new();
        Ok(Self { daemon, patches, options, batch_size, ends, patch_bytes, threads, slice_len })
    }

    pub fn with_sizes(
        daemon: Arc<Daemon>,
        patches: Vec<Patch>,
        options: ReadOptions,
        sizes: &[usize],
    ) -> Result<Self> {
        let mut ends = Vec::with_capacity(sizes.len());
        for size in sizes {
            ends.push(size.saturating_add(*ends.last().unwrap_or(&0)));
        }
        if sizes.contains(&0) || *ends.last().unwrap_or(&0) != patches.len() {
            return Err(Error::invalid("the sizes must be positive, and add up to the patches"));
        }
        let largest = *sizes.iter().max().unwrap_or(&1);
        Ok(Self { ends, ..Self::new(daemon, patches, options, largest)? })
    }

    /// The patch indexes of batch `number`. Empty past the last batch.
    pub fn batch(&self, number: usize) -> Range<usize> {
        let edge = |number: usize| match number.checked_sub(1).and_then(|at| self.ends.get(at)) {
            Some(&end) => end,
            None => number.saturating_mul(self.batch_size).min(self.patches.len()),
        };
        edge(number)..edge(number + 1)
    }

    /// The number of batch buffers in the ring.
    pub fn ring_len(&self) -> usize {
        let needed = (self.threads * self.slice_len).div_ceil(self.batch_size) + SPARE_BATCHES;
        (MAX_RING_BYTES / self.batch_size / self.patch_bytes.max(1)).clamp(1, needed)
    }

    /// How many patches to prefetch, counting from the first unwritten one.
    pub fn prefetch_distance(&self) -> usize {
        let ahead = self.batch_size.saturating_mul(PREFETCH_BATCHES).max(PREFETCH_PATCHES);
        ahead.saturating_add(self.threads * self.slice_len)
    }

    pub fn read(&self, patches: Range<usize>, out: &mut [u8]) -> Result<Failures> {
        let Self { daemon, options, .. } = self;
        let patches = &self.patches[patches];
        daemon.with_connection(|connection| read_batch(daemon, connection, patches, options, out))
    }
}
