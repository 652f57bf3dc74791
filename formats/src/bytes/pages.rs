//! A process-wide LRU cache of pages of directories and chunk tables, which can total gigabytes.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use lru::LruCache;

use crate::Result;

pub const PAGE_BYTES: usize = 4096;
/// 64 shards of 64 pages make a 16 MiB cache.
const SHARDS: usize = 64;
const SHARD_PAGES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub type Page = Arc<[u8]>;
type Pages = LruCache<(u64, u64), Page>;

static PAGES: [Mutex<Option<Pages>>; SHARDS] = [const { Mutex::new(None) }; SHARDS];

/// Locks a page's shard, or gives `None` if it is busy: a forked child may inherit it locked.
fn shard((blob, number): (u64, u64)) -> Option<MutexGuard<'static, Option<Pages>>> {
    PAGES[blob.wrapping_add(number) as usize % SHARDS].try_lock().ok()
}

/// Page `number` of the blob with this digest, from the cache or `read`. Zeros pad a short page.
pub fn get(blob: u64, number: u64, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<Page> {
    let key = (blob, number);
    if let Some(page) = shard(key).and_then(|mut pages| pages.as_mut()?.get(&key).cloned()) {
        return Ok(page);
    }
    let mut bytes = read()?;
    bytes.resize(PAGE_BYTES, 0);
    let page = Page::from(bytes);
    if let Some(mut pages) = shard(key) {
        insert(pages.get_or_insert_with(|| LruCache::new(SHARD_PAGES)), key, &page);
    }
    Ok(page)
}

/// Inserts a page, reusing the evicted page's memory if the shard is full. A new allocation would
/// land in the reading thread's heap, and leave holes in other heaps too small to return to the OS.
fn insert(pages: &mut Pages, key: (u64, u64), page: &Page) {
    if pages.len() == SHARD_PAGES.get()
        && let Some((_, mut oldest)) = pages.pop_lru()
        && let Some(bytes) = Arc::get_mut(&mut oldest)
    {
        bytes.copy_from_slice(page);
        pages.put(key, oldest);
    } else {
        pages.put(key, page.clone());
    }
}
