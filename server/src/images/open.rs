//! An LRU cache of the files that stay open between reads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use lru::LruCache;
use tilecache_formats::Source;
use tilecache_protocol::Stats;
use tilecache_protocol::size::format_size;

use super::image::Image;
use crate::lock::{Lock, LockKind};

/// Limits on the total memory and the number of open files that are quick to open.
const MAX_QUICK_BYTES: usize = 32 << 20;
const MAX_QUICK_FILES: usize = 2048;
/// From this number of reopens on, a warning is logged each time that the number doubles.
const WARN_REOPENS: u64 = 64;

struct OpenFile {
    source: Arc<Source>,
    bytes: usize,
}

struct LruPool {
    /// Keyed by image id.
    sources: LruCache<u64, OpenFile>,
    bytes: usize,
    fds: usize,
}

impl LruPool {
    fn new() -> Self {
        Self { sources: LruCache::unbounded(), bytes: 0, fds: 0 }
    }

    /// The caller must first remove `id` from both pools.
    fn add(&mut self, id: u64, file: OpenFile) {
        self.bytes += file.bytes;
        self.fds += file.source.files().descriptor_count();
        self.sources.put(id, file);
    }

    fn remove(&mut self, id: u64) -> Option<OpenFile> {
        let file = self.sources.pop(&id)?;
        self.bytes -= file.bytes;
        self.fds -= file.source.files().descriptor_count();
        Some(file)
    }

    /// Moves the least recently used files to `closed`. The newest file stays, however large it is.
    fn trim(&mut self, is_over_limit: impl Fn(&Self) -> bool, closed: &mut Vec<OpenFile>) {
        while self.sources.len() > 1
            && is_over_limit(self)
            && let Some((&oldest, _)) = self.sources.peek_lru()
        {
            closed.extend(self.remove(oldest));
        }
    }
}

/// Files that are slow to open have a pool of their own, so that other files cannot evict them.
struct Pools {
    quick: LruPool,
    slow: LruPool,
    reopens: u64,
}

impl Pools {
    fn remove(&mut self, id: u64) -> Option<OpenFile> {
        self.quick.remove(id).or_else(|| self.slow.remove(id))
    }
}

/// Closing a file may block on storage, so files are dropped only after the lock is released.
pub struct OpenFiles {
    pools: Lock<Pools>,
    max_fds: usize,
    /// The memory budget for files that are slow to open.
    max_slow_bytes: usize,
}

pub struct OpenFileRef {
    pub image: u64,
    pub device: u64,
    pub source: Weak<Source>,
}

impl OpenFiles {
    pub fn new(max_fds: usize, max_slow_bytes: usize) -> Self {
        let pools = Pools { quick: LruPool::new(), slow: LruPool::new(), reopens: 0 };
        Self { pools: Lock::new(LockKind::Images, pools), max_fds, max_slow_bytes }
    }

    pub fn get(&self, id: u64) -> Option<Arc<Source>> {
        let Pools { quick, slow, .. } = &mut *self.pools.lock();
        quick.sources.get(&id).or_else(|| slow.sources.get(&id)).map(|file| file.source.clone())
    }

    pub fn insert(&self, image: &Image, source: Source) -> Arc<Source> {
        let source = Arc::new(source);
        self.put(image, &source, |_| true);
        source
    }

    /// Updates a file's size after a read, which may have built an index or filled a cache.
    pub fn update_size(&self, image: &Image, source: &Arc<Source>) {
        if source.is_slow_to_open() {
            self.put(image, source, |old| old.is_some_and(|old| Arc::ptr_eq(&old.source, source)));
        }
    }

    /// Caches `source` and evicts other files, if `accept` allows replacing the existing entry.
    fn put(&self, image: &Image, source: &Arc<Source>, accept: impl Fn(Option<&OpenFile>) -> bool) {
        let file = OpenFile { source: source.clone(), bytes: source.memory_bytes() };
        let is_slow = source.is_slow_to_open();
        let mut closed = Vec::new();
        let mut guard = self.pools.lock();
        let pools = &mut *guard;
        let in_slow_pool = pools.slow.sources.peek(&image.id);
        if !accept(in_slow_pool.or(pools.quick.sources.peek(&image.id))) {
            return;
        }
        let is_reopened =
            is_slow && in_slow_pool.is_none() && image.was_slow_to_open.swap(true, Relaxed);
        pools.reopens += u64::from(is_reopened);
        closed.extend(pools.remove(image.id));
        let Pools { quick, slow, reopens } = pools;
        if is_slow { &mut *slow } else { &mut *quick }.add(image.id, file);
        let max_fds = self.max_fds - quick.fds.min(self.max_fds / 4);
        slow.trim(|pool| pool.bytes > self.max_slow_bytes || pool.fds > max_fds, &mut closed);
        let max_fds = self.max_fds.saturating_sub(slow.fds);
        let is_over_limit = |lru: &LruPool| {
            lru.bytes > MAX_QUICK_BYTES || lru.sources.len() > MAX_QUICK_FILES || lru.fds > max_fds
        };
        quick.trim(is_over_limit, &mut closed);
        let is_thrashing = is_reopened && *reopens >= WARN_REOPENS && reopens.is_power_of_two();
        let open = slow.sources.len();
        drop(guard);
        if is_thrashing {
            self.warn_of_thrashing(open);
        }
    }

    fn warn_of_thrashing(&self, open: usize) {
        let mut stats = Stats::default();
        self.add_counts(&mut stats);
        let reopens = stats.reopens;
        let cause = match stats.lacks_file_memory() {
            true => format!("{}: raise TILECACHE_FILE_MEMORY", format_size(stats.file_memory)),
            false => format!("{} descriptors: raise `ulimit -Hn`", self.max_fds),
        };
        tracing::warn!("slides were reopened {reopens} times, as only {open} fit in {cause}");
    }

    pub fn close(&self, id: u64) {
        let _closed = self.pools.lock().remove(id);
    }

    pub fn list(&self) -> Vec<OpenFileRef> {
        let to_ref = |(&image, OpenFile { source, .. }): (&u64, &OpenFile)| OpenFileRef {
            image,
            device: source.files().identity().device,
            source: Arc::downgrade(source),
        };
        let pools = self.pools.lock();
        pools.quick.sources.iter().chain(&pools.slow.sources).map(to_ref).collect()
    }

    pub fn add_counts(&self, stats: &mut Stats) {
        let Pools { quick, slow, reopens } = &*self.pools.lock();
        stats.images_open = (quick.sources.len() + slow.sources.len()) as u64;
        stats.file_bytes = slow.bytes as u64;
        stats.file_memory = self.max_slow_bytes as u64;
        stats.reopens = *reopens;
    }
}
