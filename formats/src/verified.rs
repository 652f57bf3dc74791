//! Records which streams have been decoded to their end without error, so that later reads may stop
//! early. The table is direct-mapped: a stream whose entry is overwritten is verified again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const ENTRIES: usize = 1 << 18;

static VERIFIED: [AtomicU64; ENTRIES] = [const { AtomicU64::new(0) }; ENTRIES];

/// A hash that identifies a byte range in one version of a file.
#[derive(Clone, Copy)]
pub struct StreamId(u64);

impl StreamId {
    pub fn new(hash: u64) -> Self {
        // The top bit is set because zero marks an empty table entry.
        Self(hash | 1 << 63)
    }

    pub fn is_verified(self) -> bool {
        VERIFIED[self.0 as usize % ENTRIES].load(Relaxed) == self.0
    }

    pub fn mark_verified(self) {
        VERIFIED[self.0 as usize % ENTRIES].store(self.0, Relaxed);
    }
}
