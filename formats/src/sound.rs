//! Remembers which streams were checked to their end, so that later reads may stop early.
//!
//! The record is a fixed table that forgets: a forgotten stream is only checked again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::SourceFile;

const ENTRIES: usize = 1 << 18;

static RECORD: LazyLock<Box<[AtomicU64]>> =
    LazyLock::new(|| (0..ENTRIES).map(|_| AtomicU64::new(u64::MAX)).collect());

/// Names a run of bytes in one version of a file.
#[derive(Clone, Copy)]
pub struct Stream(u64);

impl Stream {
    pub fn new(file: &SourceFile, offset: u64, bytes: u64) -> Self {
        let mut hasher = DefaultHasher::new();
        (file.identity().digest, offset, bytes).hash(&mut hasher);
        Self(hasher.finish())
    }

    pub fn is_sound(self) -> bool {
        RECORD[self.0 as usize % ENTRIES].load(Relaxed) == self.0
    }

    pub fn mark_sound(self) {
        RECORD[self.0 as usize % ENTRIES].store(self.0, Relaxed);
    }
}
