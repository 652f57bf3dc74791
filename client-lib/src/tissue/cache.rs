//! A cache on disk of detected tissue, which processes and later runs share.
//!
//! An entry is one gzip file, named by its key. It holds the key, the width, the height and the
//! bits, so gzip's checksum covers them all. The entries are spread over `FOLDERS` folders, each
//! with an equal part of the size limit, so that a write has few files to look at. Any failure of
//! the cache only means that the tissue is detected again.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use sha2::{Digest, Sha256};
use tilecache_protocol::Result;
use tilecache_protocol::settings::{cache_folder, size_from_env};

use super::mask::Tissue;
use crate::transport::wait::sleep;

/// The name of the cache's folder, which ends with the version of its layout.
const LAYOUT: &str = "tissue-1";
const DEFAULT_SIZE: u64 = 4 << 30;
const FOLDERS: u64 = 1024;
/// A file takes whole blocks of the disk.
const DISK_BLOCK: u64 = 4096;
const MAX_MASK_BYTES: u64 = 64 << 20;
/// A hit updates its entry's modification time, by which entries are evicted, at most this often.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);
/// How long to wait for another process that is detecting the same tissue. It may be stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(5);

pub struct TissueCache {
    folder: PathBuf,
    size: u64,
}

impl TissueCache {
    /// Follows `TILECACHE_TISSUE` and `TILECACHE_TISSUE_SIZE`. `None` if the cache is turned off.
    pub fn from_env() -> Result<Option<Self>> {
        let size = size_from_env("TILECACHE_TISSUE_SIZE")?.unwrap_or(DEFAULT_SIZE);
        let folder = cache_folder("TILECACHE_TISSUE");
        Ok(folder.filter(|_| size > 0).map(|folder| Self { folder: folder.join(LAYOUT), size }))
    }

    /// The entry for the tissue that `description` determines.
    pub fn entry(&self, description: &[u8]) -> Entry {
        let key: [u8; 16] = std::array::from_fn({
            let digest = Sha256::digest(description);
            move |index| digest[index]
        });
        let number = u128::from_be_bytes(key);
        let folder = self.folder.join(format!("{:03x}", number as u64 % FOLDERS));
        let path = folder.join(format!("{number:032x}"));
        Entry { key, folder, path, budget: self.size / FOLDERS }
    }
}

pub struct Entry {
    key: [u8; 16],
    folder: PathBuf,
    path: PathBuf,
    /// The most bytes that the files in `folder` may take.
    budget: u64,
}

impl Entry {
    fn open(&self, options: &mut OpenOptions) -> io::Result<File> {
        let file = options.mode(0o600).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(&self.path)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    pub fn read(&self) -> Option<Tissue<'static>> {
        let file = self.open(File::options().read(true)).ok()?;
        let mut bytes = Vec::new();
        GzDecoder::new(&file).take(MAX_MASK_BYTES).read_to_end(&mut bytes).ok()?;
        let (width, rest) = bytes.strip_prefix(&self.key)?.split_first_chunk()?;
        let (height, bits) = rest.split_first_chunk()?;
        let tissue = Tissue::new(bits.to_vec(), [*width, *height].map(u32::from_le_bytes)).ok()?;
        let age = file.metadata().and_then(|info| info.modified()).map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > TOUCH_INTERVAL) {
            let _ = file.set_modified(SystemTime::now());
        }
        // A read that reached the limit has not been checked against the checksum.
        Some(tissue).filter(|_| (bytes.len() as u64) < MAX_MASK_BYTES)
    }

    /// Waits until no other process or thread is making this entry. `None` if the entry cannot be
    /// written, or if the wait is too long. The only error is an interrupt.
    pub fn lock(&self) -> Result<Option<EntryWriter<'_>>> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        let opened = created.and_then(|()| self.open(File::options().write(true).create(true)));
        let Ok(file) = opened else { return Ok(None) };
        let began = Instant::now();
        // On a file system without locks, two writers write the same bytes.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if began.elapsed() > LOCK_TIMEOUT {
                return Ok(None);
            }
            sleep(LOCK_POLL)?;
        }
        Ok(Some(EntryWriter { entry: self, file }))
    }

    fn encode(&self, tissue: &Tissue) -> io::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
        gzip.write_all(&self.key)?;
        gzip.write_all(tissue.size().map(u32::to_le_bytes).as_flattened())?;
        gzip.write_all(tissue.bits())?;
        gzip.finish()
    }

    /// Deletes the least recently used files of this entry's folder, until the rest fit the budget.
    fn evict(&self) -> io::Result<()> {
        let describe = |file: io::Result<fs::DirEntry>| {
            let (path, info) = file.and_then(|file| Ok((file.path(), file.metadata()?))).ok()?;
            Some((info.modified().ok()?, info.len().max(1).next_multiple_of(DISK_BLOCK), path))
        };
        let mut files: Vec<_> = self.folder.read_dir()?.filter_map(describe).collect();
        files.sort_unstable();
        let mut used = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            used += bytes;
            if used > self.budget {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// Holds an entry's lock. Dropping it removes the entry's file if that is still empty.
pub struct EntryWriter<'a> {
    entry: &'a Entry,
    file: File,
}

impl EntryWriter<'_> {
    pub fn write(self, tissue: &Tissue) {
        let Self { entry, file } = &self;
        let _ = entry.encode(tissue).and_then(|bytes| {
            if bytes.len() as u64 > entry.budget {
                return file.set_len(0);
            }
            file.write_all_at(&bytes, 0)?;
            file.set_len(bytes.len() as u64)
        });
        let _ = entry.evict();
    }
}

impl Drop for EntryWriter<'_> {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|info| info.len() == 0) {
            let _ = fs::remove_file(&self.entry.path);
        }
        // Closing the file would not release the lock if a child was forked meanwhile.
        let _ = self.file.unlock();
    }
}
