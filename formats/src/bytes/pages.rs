//! The cache that all blobs' directories and chunk tables share. Whole tables would take gigabytes.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use lru::LruCache;

use crate::Result;

pub const PAGE_BYTES: usize = 4096;
/// 16 MiB in all.
const SHARDS: usize = 64;
const SHARD_PAGES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub type Page = Arc<[u8]>;
type Pages = LruCache<(u64, u64), Page>;
type Shard = Option<Pages>;

static PAGES: [Mutex<Shard>; SHARDS] = [const { Mutex::new(None) }; SHARDS];

/// Nobody waits for a shard, since a forked child may inherit it locked.
fn shard(blob: u64, number: u64) -> Option<MutexGuard<'static, Shard>> {
    PAGES[blob.wrapping_add(number) as usize % SHARDS].try_lock().ok()
}

/// A page of the blob that has this digest, padded if it is the last. `read` supplies one that is
/// not cached.
pub fn get(blob: u64, number: u64, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<Page> {
    let key = (blob, number);
    if let Some(page) = shard(blob, number).and_then(|mut pages| pages.as_mut()?.get(&key).cloned())
    {
        return Ok(page);
    }
    let mut bytes = read()?;
    bytes.resize(PAGE_BYTES, 0);
    let page = Page::from(bytes);
    if let Some(mut pages) = shard(blob, number) {
        keep(pages.get_or_insert_with(|| LruCache::new(SHARD_PAGES)), key, &page);
    }
    Ok(page)
}

/// A full shard reuses the memory of its oldest page. New pages would be in the heap of whichever
/// thread read them, and leave holes in all others that are too small to give back.
fn keep(pages: &mut Pages, key: (u64, u64), page: &Page) {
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
