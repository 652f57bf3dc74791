//! The disk cache as a [`Store`] that wraps another.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tilecache_protocol::{Result, hash};

use super::cached_object::CachedObject;
use super::folder::DiskCache;
use crate::fetch::Fetch;
use crate::ranges::{self, coalesce};
use crate::store::{
    DiskFailure, Entry, Opened, Profile, Stat, Store, StoredFile, TreeLimit, Version,
};

/// The size of each block that [`sample`] reads.
const SAMPLE_BYTES: u64 = 16 << 10;

/// The disk cache for a path, or `None` if the path is not cached.
pub type FindDisk = Box<dyn Fn(&Path) -> Option<Arc<DiskCache>> + Send + Sync>;

pub struct CachedStore {
    pub inner: Arc<dyn Store>,
    pub find_disk: FindDisk,
}

impl Store for CachedStore {
    fn profile(&self) -> &'static Profile {
        self.inner.profile()
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        self.inner.stat(path)
    }

    fn list(&self, folder: &Path, with_stamps: bool) -> Fetch<Vec<Entry>> {
        self.inner.list(folder, with_stamps)
    }

    fn list_tree(&self, folder: &Path, limit: TreeLimit) -> Fetch<Option<Vec<Entry>>> {
        self.inner.list_tree(folder, limit)
    }

    /// The inner store always opens the file, which checks its version and the job's credentials.
    fn open(&self, path: &Path, head_bytes: u64) -> Fetch<Opened> {
        let Some(disk) = (self.find_disk)(path) else { return self.inner.open(path, head_bytes) };
        // Where opening takes a request, a header comes with it, and is part of the entry's name.
        let profile = self.profile();
        let has_head = profile.is_slow_to_open && head_bytes == profile.page_bytes;
        let own_path = path.to_path_buf();
        let opening = self.inner.open(path, if has_head { head_bytes } else { 0 });
        opening.and_then(move |(mut file, head)| {
            let size = file.version().stamp.size;
            if let Some(key) = file.cache_key(&own_path) {
                match CachedFile::new(file, disk, &own_path, &key, &head) {
                    Ok(cached) => file = Arc::new(cached),
                    Err(error) => return Err(error).into(),
                }
            }
            if has_head || head_bytes.min(size) == 0 {
                return Ok((file, head)).into();
            }
            file.clone().read(0..head_bytes.min(size)).map(|head| (file, head))
        })
    }
}

struct CachedFile {
    inner: Arc<dyn StoredFile>,
    entry: CachedObject,
    /// The entry under the name that earlier releases gave a local file. It is only read.
    earlier: Option<CachedObject>,
}

/// A hash of the first, middle and last blocks of a file. It is cached under the file's `key`, so
/// that the mount is read for it only once.
fn sample(file: &Arc<dyn StoredFile>, disk: Arc<DiskCache>, key: &[u8]) -> Result<Bytes> {
    let bytes = Sha256::output_size() as u64;
    let entry = CachedObject::new(disk, key, b"sample", bytes);
    if let Some(digest) = entry.read(0..bytes) {
        return Ok(digest);
    }
    let (size, mut digest) = (file.version().stamp.size, Sha256::new());
    for start in [0, size / 2, size.saturating_sub(SAMPLE_BYTES)] {
        digest.update(file.clone().read(start..size.min(start + SAMPLE_BYTES)).wait()?);
    }
    let digest = Bytes::from(digest.finalize().to_vec());
    if file.is_unchanged() {
        entry.put_if_missing(0, &digest);
    }
    Ok(digest)
}

impl CachedFile {
    /// A bucket's mount renumbers its files each time, so a local file's entry is named by what
    /// lasts, and by a sample of its bytes.
    fn new(
        inner: Arc<dyn StoredFile>,
        disk: Arc<DiskCache>,
        path: &Path,
        key: &[u8],
        head: &[u8],
    ) -> Result<Self> {
        let size = inner.version().stamp.size;
        let (mut entry, mut earlier) = (CachedObject::new(disk.clone(), key, head, size), None);
        if let Some(lasting) = inner.lasting_cache_key(path) {
            let sample = sample(&inner, disk.clone(), key)?;
            let lasting = CachedObject::new(disk, &lasting, &sample, size);
            earlier = Some(std::mem::replace(&mut entry, lasting));
        }
        entry.put_if_missing(0, head);
        Ok(Self { inner, entry, earlier })
    }

    fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        std::iter::once(&self.entry).chain(&self.earlier).find_map(|it| it.get(range.clone()))
    }

    /// Reads what the disk has of `ranges`. It usually has all of a row of adjacent chunks or none,
    /// so whole rows are tried first.
    fn read_from_disk(&self, ranges: &[Range<u64>]) -> Vec<Option<Bytes>> {
        let rows = coalesce(ranges.to_vec(), 1);
        let found: Vec<_> = rows.iter().map(|row| self.get(row)).collect();
        let read = |range: &Range<u64>| {
            if range.is_empty() {
                return Some(Bytes::new());
            }
            let at = ranges::span_of(&rows, range);
            match &found[at] {
                Some(row) => Some(ranges::slice(row, &rows[at], range)),
                None if rows[at] == *range => None,
                None => self.get(range),
            }
        };
        ranges.iter().map(read).collect()
    }

    /// Reads the whole blocks around `range` from the inner store, and caches them.
    fn fetch(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes> {
        let blocks = self.entry.align_to_blocks(range.clone());
        self.inner.clone().read(blocks.clone()).map(move |bytes| {
            if self.inner.is_unchanged() {
                self.entry.put_if_missing(blocks.start, &bytes);
            }
            ranges::slice(&bytes, &blocks, &range)
        })
    }
}

impl StoredFile for CachedFile {
    /// The digest differs from the uncached file's, so that jobs with no disk cache do not use it.
    fn version(&self) -> Version {
        let version = self.inner.version();
        Version { digest: hash((version.digest, "cached")), ..version }
    }

    fn read(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes> {
        self.get(&range).map_or_else(|| self.fetch(range), |bytes| Ok(bytes).into())
    }

    fn read_ranges(self: Arc<Self>, ranges: Vec<Range<u64>>) -> Fetch<Vec<Result<Bytes>>> {
        let found = self.read_from_disk(&ranges);
        let missing = ranges.into_iter().zip(&found).filter(|(_, bytes)| bytes.is_none());
        let missing = missing.map(|(range, _)| range).collect();
        ranges::read_coalesced(missing, u64::MAX, |span| self.clone().fetch(span)).map(|fetched| {
            let mut fetched = fetched.into_iter();
            found.into_iter().filter_map(|bytes| bytes.map(Ok).or_else(|| fetched.next())).collect()
        })
    }

    fn is_unchanged(&self) -> bool {
        self.inner.is_unchanged()
    }

    fn is_at_path(&self, path: &Path) -> bool {
        self.inner.is_at_path(path)
    }

    fn is_gone(&self) -> bool {
        self.inner.is_gone()
    }

    fn disk_failure(&self) -> Option<DiskFailure> {
        Some(self.entry.disk().failure())
    }
}
