//! The files that are kept open between reads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use lru::LruCache;
use tilecache_formats::Source;
use tilecache_protocol::Stats;
use tilecache_protocol::size::format_size;

use super::image::Image;
use crate::lock::{Kind, Lock};

/// The memory of all those that are quick to open, and their number.
const QUICK_BYTES: usize = 32 << 20;
const MOST_QUICK: usize = 2048;
/// From so many on, the log tells of reopens each time that their number doubles.
const FEW_REOPENS: u64 = 64;

struct Kept {
    source: Arc<Source>,
    weight: usize,
}

struct Pool {
    /// By image id.
    sources: LruCache<u64, Kept>,
    bytes: usize,
    descriptors: usize,
}

impl Pool {
    fn new() -> Self {
        Self { sources: LruCache::unbounded(), bytes: 0, descriptors: 0 }
    }

    /// The id is in no pool.
    fn add(&mut self, id: u64, kept: Kept) {
        self.bytes += kept.weight;
        self.descriptors += kept.source.file().files();
        self.sources.put(id, kept);
    }

    fn remove(&mut self, id: u64) -> Option<Kept> {
        let kept = self.sources.pop(&id)?;
        self.bytes -= kept.weight;
        self.descriptors -= kept.source.file().files();
        Some(kept)
    }

    /// Takes out the oldest while it `is_over` its bounds. The newest stays, however large.
    fn trim(&mut self, is_over: impl Fn(&Self) -> bool, closed: &mut Vec<Kept>) {
        while self.sources.len() > 1
            && is_over(self)
            && let Some((&oldest, _)) = self.sources.peek_lru()
        {
            closed.extend(self.remove(oldest));
        }
    }
}

/// Files that are slow to open have a pool of their own, which no cohort of others can empty.
struct Table {
    quick: Pool,
    slow: Pool,
    reopens: u64,
}

impl Table {
    fn remove(&mut self, id: u64) -> Option<Kept> {
        self.quick.remove(id).or_else(|| self.slow.remove(id))
    }
}

/// Closing a file may wait for storage, so none is closed under the lock.
pub struct OpenFiles {
    table: Lock<Table>,
    descriptors: usize,
    /// The budget for those that are slow to open.
    slow_bytes: usize,
}

/// An open file that may be closed at any time.
pub struct Listed {
    pub image: u64,
    pub device: u64,
    pub source: Weak<Source>,
}

impl OpenFiles {
    pub fn new(descriptors: usize, slow_bytes: usize) -> Self {
        let table = Table { quick: Pool::new(), slow: Pool::new(), reopens: 0 };
        Self { table: Lock::new(Kind::Images, table), descriptors, slow_bytes }
    }

    pub fn get(&self, id: u64) -> Option<Arc<Source>> {
        let Table { quick, slow, .. } = &mut *self.table.lock();
        quick.sources.get(&id).or_else(|| slow.sources.get(&id)).map(|kept| kept.source.clone())
    }

    pub fn keep(&self, image: &Image, source: Source) -> Arc<Source> {
        let source = Arc::new(source);
        self.put(image, &source, |_| true);
        source
    }

    /// A read may have built an index, or filled a cache.
    pub fn weigh_again(&self, image: &Image, source: &Arc<Source>) {
        if source.is_slow_to_open() {
            let is_kept =
                |kept: Option<&Kept>| kept.is_some_and(|kept| Arc::ptr_eq(&kept.source, source));
            self.put(image, source, is_kept);
        }
    }

    /// Does nothing unless it `may_replace` what is kept of the image.
    fn put(
        &self,
        image: &Image,
        source: &Arc<Source>,
        may_replace: impl Fn(Option<&Kept>) -> bool,
    ) {
        let kept = Kept { source: source.clone(), weight: source.weight() };
        let is_slow = source.is_slow_to_open();
        let mut closed = Vec::new();
        let mut guard = self.table.lock();
        let table = &mut *guard;
        let as_slow = table.slow.sources.peek(&image.id);
        if !may_replace(as_slow.or(table.quick.sources.peek(&image.id))) {
            return;
        }
        let is_reopened =
            is_slow && as_slow.is_none() && image.was_slow_to_open.swap(true, Relaxed);
        table.reopens += u64::from(is_reopened);
        closed.extend(table.remove(image.id));
        let Table { quick, slow, reopens } = table;
        if is_slow { &mut *slow } else { &mut *quick }.add(image.id, kept);
        let room = self.descriptors - quick.descriptors.min(self.descriptors / 4);
        slow.trim(|own| own.bytes > self.slow_bytes || own.descriptors > room, &mut closed);
        let room = self.descriptors.saturating_sub(slow.descriptors);
        let is_over = |own: &Pool| {
            own.bytes > QUICK_BYTES || own.sources.len() > MOST_QUICK || own.descriptors > room
        };
        quick.trim(is_over, &mut closed);
        let is_thrashing = is_reopened && *reopens >= FEW_REOPENS && reopens.is_power_of_two();
        let open = slow.sources.len();
        drop(guard);
        if is_thrashing {
            self.warn(open);
        }
    }

    fn warn(&self, open: usize) {
        let mut stats = Stats::default();
        self.add_counts(&mut stats);
        let reopens = stats.reopens;
        let cause = match stats.lacks_file_memory() {
            true => format!("{}: raise TILECACHE_FILE_MEMORY", format_size(self.slow_bytes as u64)),
            false => format!("{} descriptors: raise `ulimit -Hn`", self.descriptors),
        };
        tracing::warn!(
            "slides were opened again {reopens} times, as only {open} stay open in {cause}"
        );
    }

    pub fn close(&self, id: u64) {
        let _closed = self.table.lock().remove(id);
    }

    pub fn list(&self) -> Vec<Listed> {
        let listed = |(&image, Kept { source, .. }): (&u64, &Kept)| Listed {
            image,
            device: source.file().identity().device,
            source: Arc::downgrade(source),
        };
        let table = self.table.lock();
        table.quick.sources.iter().chain(&table.slow.sources).map(listed).collect()
    }

    pub fn add_counts(&self, stats: &mut Stats) {
        let Table { quick, slow, reopens } = &*self.table.lock();
        stats.images_open = (quick.sources.len() + slow.sources.len()) as u64;
        stats.file_bytes = slow.bytes as u64;
        stats.file_memory = self.slow_bytes as u64;
        stats.reopens = *reopens;
    }
}
