//! Remembers which tiles were evicted, to tell whether a larger arena would save decodes.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// The history covers about this many arenas, and at least 3 GiB of tiles.
const ARENAS: usize = 8;
const MIN_TILES: usize = 1 << 14;

/// A direct-mapped table of tile digests, in which newer evictions overwrite older ones.
pub struct EvictionHistory {
    evicted: Box<[AtomicU32]>,
    reloads: AtomicU64,
}

impl EvictionHistory {
    pub fn new(slots: usize) -> Self {
        let evicted = (0..MIN_TILES.max(ARENAS * slots)).map(|_| AtomicU32::new(0)).collect();
        Self { evicted, reloads: AtomicU64::new(0) }
    }

    fn entry(&self, digest: u32) -> &AtomicU32 {
        &self.evicted[digest as usize % self.evicted.len()]
    }

    pub fn record_eviction(&self, digest: u32) {
        self.entry(digest).store(digest, Relaxed);
    }

    pub fn record_load(&self, digest: u32) {
        if self.entry(digest).compare_exchange(digest, 0, Relaxed, Relaxed).is_ok() {
            self.reloads.fetch_add(1, Relaxed);
        }
    }

    /// The number of tiles that were loaded again after their eviction.
    pub fn reloads(&self) -> u64 {
        self.reloads.load(Relaxed)
    }
}
