//! What an iterator has to read, and how that is shared out.

use std::ops::Range;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};

use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::Plan;
use crate::link::daemon::Daemon;
use crate::pixels::batch::{patch_bytes, read_batch};

const MOST_THREADS: usize = 16;
/// A thread stitches about so much at a time, which is still in its CPU's cache when it is resized.
const SLICE_BYTES: usize = 2 << 20;
const MOST_SLICE_PATCHES: usize = 64;
/// The ring has enough batches to keep all threads busy, and so many more, if its size allows.
const SPARE_BATCHES: usize = 2;
const RING_BYTES: usize = 256 << 20;
/// How far patches are announced, beyond those that the threads are at. The daemon decodes as many
/// as this iterator's share of the arena holds, and the others as that makes room.
const AHEAD_BATCHES: usize = 4;
const AHEAD_PATCHES: usize = 256;

pub struct Job {
    pub daemon: Arc<Daemon>,
    pub patches: Vec<Patch>,
    pub options: ReadOptions,
    /// That of the largest batch.
    pub batch_size: usize,
    /// Where each batch ends, if they differ in size.
    ends: Vec<usize>,
    pub patch_bytes: usize,
    pub threads: usize,
    /// The patches that a thread takes at a time.
    pub slice: usize,
}

impl Job {
    pub fn new(
        daemon: Arc<Daemon>,
        patches: Vec<Patch>,
        options: ReadOptions,
        batch_size: usize,
    ) -> Result<Self> {
        if batch_size == 0 || patches.len() > u32::MAX as usize {
            return Err(Error::invalid(
                "the batch size must be positive, and the patches fewer than 2^32",
            ));
        }
        let patch_bytes = patch_bytes(&patches, &options)?;
        let first = patches.iter().take(MOST_SLICE_PATCHES);
        let plans = first.filter_map(|patch| Plan::new(patch, &options).ok());
        let largest = plans.map(|plan| plan.cutout.bytes()).fold(patch_bytes.max(1), usize::max);
        let slice = (SLICE_BYTES / largest).clamp(1, MOST_SLICE_PATCHES.min(batch_size));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.clamp(2, MOST_THREADS);
        let ends = Vec::new();
        Ok(Self { daemon, patches, options, batch_size, ends, patch_bytes, threads, slice })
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

    /// The patches of a batch: none past the end.
    pub fn batch(&self, number: usize) -> Range<usize> {
        let edge = |number: usize| match number.checked_sub(1).and_then(|at| self.ends.get(at)) {
            Some(&end) => end,
            None => number.saturating_mul(self.batch_size).min(self.patches.len()),
        };
        edge(number)..edge(number + 1)
    }

    /// How many batches are written ahead.
    pub fn depth(&self) -> usize {
        let wanted = (self.threads * self.slice).div_ceil(self.batch_size) + SPARE_BATCHES;
        (RING_BYTES / self.batch_size / self.patch_bytes.max(1)).clamp(1, wanted)
    }

    /// How many patches are announced, from the first that is not written.
    pub fn reach(&self) -> usize {
        let ahead = self.batch_size.saturating_mul(AHEAD_BATCHES).max(AHEAD_PATCHES);
        ahead.saturating_add(self.threads * self.slice)
    }

    pub fn read(&self, patches: Range<usize>, out: &mut [u8]) -> Result<Failures> {
        let Self { daemon, options, .. } = self;
        let patches = &self.patches[patches];
        daemon.with_connection(|connection| read_batch(daemon, connection, patches, options, out))
    }
}
