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
type Shard = Option<LruCache<(u64, u64), Page>>;

static PAGES: [Mutex<Shard>; SHARDS] = [const { Mutex::new(None) }; SHARDS];

/// Nobody waits for a shard, since a forked child may inherit it locked.
fn shard(blob: u64, number: u64) -> Option<MutexGuard<'static, Shard>> {
    PAGES[blob.wrapping_add(number) as usize % SHARDS].try_lock().ok()
}

/// A page of the blob that has this digest. `read` supplies one that is not cached.
pub fn get(blob: u64, number: u64, read: impl FnOnce() -> Result<Page>) -> Result<Page> {
    let key = (blob, number);
    if let Some(page) = shard(blob, number).and_then(|mut pages| pages.as_mut()?.get(&key).cloned())
    {
        return Ok(page);
    }
    let page = read()?;
    if let Some(mut pages) = shard(blob, number) {
        pages.get_or_insert_with(|| LruCache::new(SHARD_PAGES)).put(key, page.clone());
    }
    Ok(page)
}
