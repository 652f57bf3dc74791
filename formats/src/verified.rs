//! Records which streams have been decoded to their end without error, so that later reads may stop
//! early. The table is direct-mapped: a stream whose entry is overwritten is verified again.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Blob;

const ENTRIES: usize = 1 << 18;

static VERIFIED: [AtomicU64; ENTRIES] = [const { AtomicU64::new(0) }; ENTRIES];

/// A hash that identifies a byte range in one version of a file.
#[derive(Clone, Copy)]
pub struct StreamId(u64);

impl StreamId {
    pub fn new(file: &Blob, bytes: &Range<u64>) -> Self {
        // The top bit is set because zero marks an empty table entry.
        Self(tilecache_protocol::hash((file.identity().digest, bytes)) | 1 << 63)
    }

    pub fn is_verified(self) -> bool {
        VERIFIED[self.0 as usize % ENTRIES].load(Relaxed) == self.0
    }

    pub fn mark_verified(self) {
        VERIFIED[self.0 as usize % ENTRIES].store(self.0, Relaxed);
    }
}
