//! Remembers which streams were checked to their end, so that later reads may stop early.
//!
//! The record is a fixed table that forgets: a forgotten stream is only checked again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Blob;

const ENTRIES: usize = 1 << 18;

static RECORD: [AtomicU64; ENTRIES] = [const { AtomicU64::new(0) }; ENTRIES];

/// Names a run of bytes in one version of a file.
#[derive(Clone, Copy)]
pub struct StreamId(u64);

impl StreamId {
    pub fn new(file: &Blob, bytes: &Range<u64>) -> Self {
        let mut hasher = DefaultHasher::new();
        (file.identity().digest, bytes).hash(&mut hasher);
        // Never zero, which stands for an empty entry.
        Self(hasher.finish() | 1 << 63)
    }

    pub fn is_sound(self) -> bool {
        RECORD[self.0 as usize % ENTRIES].load(Relaxed) == self.0
    }

    pub fn mark_sound(self) {
        RECORD[self.0 as usize % ENTRIES].store(self.0, Relaxed);
    }
}
