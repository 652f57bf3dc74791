//! An in-memory LRU cache of the parts of objects that hold headers and tables. These are fetched
//! in 64 KiB pieces, because a request costs far more than the extra bytes.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lru::LruCache;
use tilecache_protocol::Result;
use tokio::sync::OnceCell;

use crate::lock;

pub const PIECE_BYTES: u64 = 64 << 10;
/// The cache's capacity: 40 MiB of pieces.
const MAX_PIECES: NonZeroUsize = NonZeroUsize::new(640).unwrap();

/// A piece's bytes. Until they arrive, all readers wait on a single request (single-flight).
#[derive(Default)]
pub struct PieceEntry {
    pub outcome: OnceCell<Result<Bytes>>,
    pub is_on_disk: AtomicBool,
}

/// Pieces, keyed by the object's identity hash and the piece's number.
pub struct PieceCache(Mutex<LruCache<(u64, u64), Arc<PieceEntry>>>);

impl PieceCache {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_PIECES)))
    }

    /// Gets or creates a piece's entry. A failed entry is replaced, so that its fetch is retried.
    pub fn entry(&self, key: (u64, u64)) -> Arc<PieceEntry> {
        let mut entries = lock(&self.0);
        let entry = entries.get_or_insert_mut(key, Arc::default);
        if let Some(Err(_)) = entry.outcome.get() {
            *entry = Arc::default();
        }
        entry.clone()
    }

    pub fn put(&self, key: (u64, u64), entry: Arc<PieceEntry>) {
        lock(&self.0).put(key, entry);
    }
}
