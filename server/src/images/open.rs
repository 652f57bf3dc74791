//! The files that are kept open between reads.

use std::sync::{Arc, Weak};

use lru::LruCache;
use tilecache_formats::Source;

use crate::lock::{Kind, Lock};

/// The memory that they may take together.
const OPEN_BYTES: usize = 32 << 20;

struct Table {
    /// By image id, each with its weight.
    sources: LruCache<u64, (Arc<Source>, usize)>,
    bytes: usize,
}

/// Closing a file may wait for storage, so none is closed under the lock.
pub struct OpenFiles {
    table: Lock<Table>,
    most: usize,
}

/// An open file that may be closed at any time.
pub struct Listed {
    pub image: u64,
    pub device: u64,
    pub source: Weak<Source>,
}

impl OpenFiles {
    pub fn new(most: usize) -> Self {
        let table = Table { sources: LruCache::unbounded(), bytes: 0 };
        Self { table: Lock::new(Kind::Images, table), most }
    }

    pub fn get(&self, id: u64) -> Option<Arc<Source>> {
        self.table.lock().sources.get(&id).map(|(source, _)| source.clone())
    }

    pub fn keep(&self, id: u64, source: Source) -> Arc<Source> {
        let weight = source.weight();
        let source = Arc::new(source);
        let mut closed = Vec::new();
        let mut table = self.table.lock();
        table.bytes += weight;
        if let Some((twin, weight)) = table.sources.put(id, (source.clone(), weight)) {
            table.bytes -= weight;
            closed.push(twin);
        }
        while table.sources.len() > 1
            && (table.sources.len() > self.most || table.bytes > OPEN_BYTES)
            && let Some((_, (oldest, weight))) = table.sources.pop_lru()
        {
            table.bytes -= weight;
            closed.push(oldest);
        }
        drop(table);
        source
    }

    pub fn close(&self, id: u64) {
        let mut table = self.table.lock();
        let closed = table.sources.pop(&id);
        table.bytes -= closed.as_ref().map_or(0, |(_, weight)| *weight);
        drop(table);
    }

    pub fn list(&self) -> Vec<Listed> {
        let listed = |(&image, (source, _)): (&u64, &(Arc<Source>, usize))| Listed {
            image,
            device: source.file().identity().device,
            source: Arc::downgrade(source),
        };
        self.table.lock().sources.iter().map(listed).collect()
    }
}
