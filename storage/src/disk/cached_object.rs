//! The disk cache's entry for one version of one object or local file.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::folder::{DiskCache, create_private_folder};
use super::segment::{BLOCK_BYTES, SEGMENT_BYTES, Segment};

/// The maximum size of one write, chosen so that each write fits the smallest budget.
const MAX_WRITE_BYTES: u64 = 256 << 10;

/// One version's cached bytes. No method fails: an I/O error is a miss, and may disable the cache.
pub struct CachedObject {
    disk: Arc<DiskCache>,
    /// The subfolder for this object's segments, named by the first two digits of `name`.
    group: PathBuf,
    name: String,
    seed: u32,
    size: u64,
}

/// Splits a range at the multiples of `step`.
fn split_aligned(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let numbers = range.start / step..range.end.div_ceil(step);
    numbers.map(move |number| range.start.max(number * step)..range.end.min((number + 1) * step))
}

impl CachedObject {
    /// Creates the entry whose name is a hash of the version's `key` and first bytes, `head`.
    pub fn new(disk: Arc<DiskCache>, key: &[u8], head: &[u8], size: u64) -> Self {
        let digest = Sha256::new().chain_update(key).chain_update(head).finalize();
        let name: String = digest[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        let seed = crc32fast::hash(&digest);
        Self { group: disk.folder.join(&name[..2]), disk, name, seed, size }
    }

    /// The segment that contains `offset`, and the number of the block within that segment.
    fn segment(&self, offset: u64) -> (Segment, usize) {
        let number = offset / SEGMENT_BYTES;
        let path = self.group.join(format!("{}-{number}", self.name));
        let seed = self.seed.wrapping_add((number * SEGMENT_BYTES / BLOCK_BYTES as u64) as u32);
        (Segment { path, seed }, (offset % SEGMENT_BYTES) as usize / BLOCK_BYTES)
    }

    /// The disk cache that this entry belongs to.
    pub fn disk(&self) -> &Arc<DiskCache> {
        &self.disk
    }

    /// Widens a range to whole blocks, clipped to the object. Only such ranges can be cached.
    pub fn align_to_blocks(&self, range: Range<u64>) -> Range<u64> {
        let block = BLOCK_BYTES as u64;
        range.start / block * block..self.size.min(range.end.div_ceil(block).saturating_mul(block))
    }

    /// Like [`Self::get`], but counts no hit.
    pub fn read(&self, range: Range<u64>) -> Option<Bytes> {
        let span = self.align_to_blocks(range.clone());
        let read = || {
            let mut bytes = Vec::new();
            for part in split_aligned(span.clone(), SEGMENT_BYTES) {
                let (segment, first) = self.segment(part.start);
                let before = bytes.len();
                bytes.resize((part.end - span.start) as usize, 0);
                if !segment.read(first, &mut bytes[before..])? {
                    return Ok(None);
                }
            }
            Ok(Some(Bytes::from(bytes)))
        };
        let bytes = self.disk.attempt(read)??;
        Some(bytes.slice((range.start - span.start) as usize..(range.end - span.start) as usize))
    }

    /// Reads a range that lies within the object, if all of it is cached and passes its checksums.
    pub fn get(&self, range: Range<u64>) -> Option<Bytes> {
        let bytes = self.read(range)?;
        self.disk.counters.disk_hits.add(1);
        self.disk.counters.disk_hit_bytes.add(bytes.len());
        Some(bytes)
    }

    /// Caches `bytes` at `offset`. The range must come from [`Self::align_to_blocks`].
    fn put(&self, offset: u64, bytes: &[u8]) {
        for part in split_aligned(offset..offset + bytes.len() as u64, MAX_WRITE_BYTES) {
            let blocks = &bytes[(part.start - offset) as usize..(part.end - offset) as usize];
            let (segment, first) = self.segment(part.start);
            let write = || segment.write(first, blocks, &self.disk.budget);
            let write_in_folder = || match write() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    create_private_folder(&self.disk.folder)?;
                    create_private_folder(&self.group)?;
                    write()
                }
                result => result,
            };
            if self.disk.attempt(write_in_folder) == Some(true) {
                self.disk.counters.disk_written_bytes.add(blocks.len());
            }
        }
    }

    /// Like [`Self::put`], unless the cache has all the bytes: readers may share a request.
    pub fn put_if_missing(&self, offset: u64, bytes: &[u8]) {
        if !bytes.is_empty() && self.read(offset..offset + bytes.len() as u64).is_none() {
            self.put(offset, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::disk::settings::DiskSettings;

    const SIZE: u64 = 2 * SEGMENT_BYTES + 12_345;

    fn cached(folder: &tempfile::TempDir, budget: u64) -> CachedObject {
        let settings =
            DiskSettings { folder: folder.path().into(), size: Some(budget), mounts: Vec::new() };
        let disk = DiskCache::open(&settings, Arc::default());
        CachedObject::new(Arc::new(disk), b"object", &[], SIZE)
    }

    fn random_range(rng: &mut Rng) -> Range<u64> {
        let near = [0, SEGMENT_BYTES, SIZE, rng.u64(..SIZE)][rng.usize(..4)];
        let start = (near + rng.u64(..50_000)).saturating_sub(50_000).min(SIZE - 1);
        start..SIZE.min(start + rng.u64(1..90_000))
    }

    #[test]
    fn damaged_cache_files_give_the_right_bytes_or_a_miss() {
        let mut rng = Rng::with_seed(1);
        let mut object = vec![0; SIZE as usize];
        rng.fill(&mut object);
        let part = |range: &Range<u64>| &object[range.start as usize..range.end as usize];
        let folder = tempfile::tempdir().unwrap();
        let writers = [cached(&folder, 4 << 20), cached(&folder, 4 << 20)];
        let mut hits = 0;
        for _ in 0..2000 {
            let cached = &writers[rng.usize(..2)];
            let range = random_range(&mut rng);
            if let Some(bytes) = cached.get(range.clone()) {
                assert!(bytes == part(&range));
                hits += 1;
                continue;
            }
            let blocks = cached.align_to_blocks(range.clone());
            cached.put(blocks.start, part(&blocks));
            let path = cached.segment(range.start).0.path;
            let Ok(mut stored) = std::fs::read(&path) else { continue };
            let at = rng.usize(..stored.len());
            match rng.u8(..20) {
                0 => stored.truncate(at),
                1 => rng.fill(&mut stored[at / 2..at]),
                2 => stored[at] ^= 1,
                _ => continue,
            }
            std::fs::write(path, stored).unwrap();
        }
        assert!(hits > 200 && writers.iter().all(|cached| cached.disk.is_enabled()), "{hits} hits");
    }
}
