//! The parts of objects that hold headers and tables. They are fetched in large pieces, since a
//! request costs far more than its bytes.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lru::LruCache;
use tilecache_protocol::Result;
use tokio::sync::OnceCell;

use crate::lock;

pub const PIECE_BYTES: u64 = 64 << 10;
/// 40 MiB in all.
const PIECES: NonZeroUsize = NonZeroUsize::new(640).unwrap();

/// A piece, or the place where all who want it wait for one request.
#[derive(Default)]
pub struct Cell {
    pub outcome: OnceCell<Result<Bytes>>,
    pub is_on_disk: AtomicBool,
}

/// By the object's digest and the piece's number.
pub struct Pieces(Mutex<LruCache<(u64, u64), Arc<Cell>>>);

impl Pieces {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(PIECES)))
    }

    /// A piece that failed gets a new cell, and so another try.
    pub fn cell(&self, key: (u64, u64)) -> Arc<Cell> {
        let mut cells = lock(&self.0);
        let cell = cells.get_or_insert_mut(key, Arc::default);
        if let Some(Err(_)) = cell.outcome.get() {
            *cell = Arc::default();
        }
        cell.clone()
    }

    pub fn put(&self, key: (u64, u64), cell: Arc<Cell>) {
        lock(&self.0).put(key, cell);
    }
}
