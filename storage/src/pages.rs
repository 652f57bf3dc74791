//! The process-wide LRU cache of pages of headers and tables, which can total gigabytes.

use std::sync::{Arc, Mutex};

use lru::LruCache;
use tilecache_protocol::fork::PerProcess;

use crate::lock;

const SHARDS: usize = 32;
/// The limits of the whole cache. A file system's 4 KiB pages reach the first, at 16 MiB, and an
/// object store's 64 KiB pages reach the second.
const MAX_PAGES: usize = 4096;
const MAX_BYTES: usize = 40 << 20;

pub type Page = Arc<[u8]>;
/// The digest of a file's version, and the page's number.
pub type PageKey = (u64, u64);

struct Shard {
    pages: LruCache<PageKey, Page>,
    bytes: usize,
}

impl Default for Shard {
    fn default() -> Self {
        Self { pages: LruCache::unbounded(), bytes: 0 }
    }
}

static CACHE: PerProcess<[Mutex<Shard>; SHARDS]> = PerProcess::new();

fn shard((digest, number): PageKey) -> &'static Mutex<Shard> {
    &CACHE.get()[digest.wrapping_add(number) as usize % SHARDS]
}

pub fn get(key: PageKey) -> Option<Page> {
    lock(shard(key)).pages.get(&key).cloned()
}

/// Caches a page, reusing an evicted page's memory if it can. A new allocation would land in the
/// reading thread's heap, and leave holes in other heaps too small to return to the OS.
pub fn insert(key: PageKey, bytes: &[u8]) -> Page {
    let mut shard = lock(shard(key));
    if let Some(page) = shard.pages.get(&key) {
        return page.clone();
    }
    shard.bytes += bytes.len();
    let mut reused = None;
    while (shard.pages.len() >= MAX_PAGES / SHARDS || shard.bytes > MAX_BYTES / SHARDS)
        && let Some((_, mut oldest)) = shard.pages.pop_lru()
    {
        shard.bytes -= oldest.len();
        if let Some(unused) = Arc::get_mut(&mut oldest).filter(|page| page.len() == bytes.len()) {
            unused.copy_from_slice(bytes);
            reused = Some(oldest);
        }
    }
    let page = reused.unwrap_or_else(|| bytes.into());
    shard.pages.put(key, page.clone());
    page
}
