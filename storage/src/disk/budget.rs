//! Keeps a cache folder within its budget, however many daemons write to it.
//!
//! The ledger file `used` counts the bytes that writers have reserved. A daemon locks the ledger
//! and reserves credit for many writes at once. When the count nears the budget, the daemon rescans
//! the folder and evicts the least recently used (LRU) files. The rescan also reclaims any credit
//! that a dead daemon never spent.

use std::collections::BinaryHeap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// The bytes charged to a file beyond its length: its last page's padding and its directory entry.
pub const FILE_OVERHEAD: u64 = 8 << 10;
const MAX_CREDIT: u64 = 16 << 20;
/// How many times to try the ledger's lock. Its holder may be evicting files or be suspended, so a
/// writer soon gives up and leaves its bytes uncached.
const LOCK_TRIES: u32 = 100;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(1);
/// The maximum number of files that one scan may evict, which bounds the scan's memory.
const MAX_EVICTIONS_PER_SCAN: usize = 1 << 16;

pub struct Budget {
    folder: PathBuf,
    pub size: u64,
    /// Bytes that this daemon has reserved in the ledger but not yet written.
    credit: AtomicU64,
    /// The ledger's count of reserved bytes, as this daemon last saw it.
    reserved: AtomicU64,
    /// Whether the last attempt to lock the ledger failed. If so, the next attempt does not wait.
    is_contended: AtomicBool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CacheFile {
    last_used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

/// Maps `NotFound` to `None`: other processes may delete files during a scan.
fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Budget {
    pub fn new(folder: &Path, size: u64) -> Self {
        let count = File::open(folder.join("used")).ok().as_ref().and_then(read_count);
        let reserved = AtomicU64::new(count.unwrap_or(0));
        Self { folder: folder.into(), size, credit: 0.into(), reserved, is_contended: false.into() }
    }

    pub fn used(&self) -> u64 {
        self.reserved.load(Relaxed).saturating_sub(self.credit.load(Relaxed))
    }

    /// Charges `bytes` to the budget. False if they exceed a quarter of it, or the ledger is busy.
    pub fn spend(&self, bytes: u64) -> io::Result<bool> {
        if bytes > self.size / 4 {
            return Ok(false);
        }
        let from_credit =
            || self.credit.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok();
        if from_credit() {
            return Ok(true);
        }
        let Some(ledger) = self.lock_ledger()? else { return Ok(false) };
        // Another thread may have reserved more credit during the wait for the lock.
        let spent = if from_credit() { Ok(()) } else { self.reserve(&ledger, bytes) };
        // Closing would not release the lock if a child that was forked meanwhile shares the file.
        ledger.unlock()?;
        spent.map(|()| true)
    }

    fn lock_ledger(&self) -> io::Result<Option<File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let ledger = options.open(self.folder.join("used"))?;
        for _ in 0..LOCK_TRIES {
            match ledger.try_lock() {
                Ok(()) => {
                    self.is_contended.store(false, Relaxed);
                    return Ok(Some(ledger));
                }
                Err(TryLockError::WouldBlock) if self.is_contended.load(Relaxed) => break,
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_DELAY),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        self.is_contended.store(true, Relaxed);
        Ok(None)
    }

    /// Reserves `bytes` plus some credit in the locked ledger, and evicts files first if necessary.
    fn reserve(&self, ledger: &File, bytes: u64) -> io::Result<()> {
        let credit = MAX_CREDIT.min(self.size / 64);
        // Leave a margin: a rescan misses bytes that other daemons have reserved but not written.
        let limit = (self.size - self.size / 16).saturating_sub(bytes + credit);
        let before = match read_count(ledger) {
            Some(count) if count <= limit => count,
            _ => self.evict_lru(limit - limit / 10)?,
        };
        let count = before + bytes + credit;
        ledger.write_all_at([count, !count].map(u64::to_le_bytes).as_flattened(), 0)?;
        self.reserved.store(count, Relaxed);
        self.credit.fetch_add(credit, Relaxed);
        Ok(())
    }

    /// Deletes least recently used files until at most `limit` bytes remain, and returns the total.
    fn evict_lru(&self, limit: u64) -> io::Result<u64> {
        loop {
            let (mut total, oldest) = self.scan()?;
            for CacheFile { bytes, path, .. } in oldest {
                if total > limit {
                    ignore_not_found(std::fs::remove_file(path))?;
                    total -= bytes;
                }
            }
            if total <= limit {
                return Ok(total);
            }
        }
    }

    /// Returns the total bytes of all cache files, and the least recently used files, oldest first.
    fn scan(&self) -> io::Result<(u64, Vec<CacheFile>)> {
        let mut total = 0;
        let mut oldest = BinaryHeap::new();
        for group in self.folder.read_dir()? {
            let group = group?;
            if !group.file_type()?.is_dir() {
                continue;
            }
            for file in ignore_not_found(group.path().read_dir())?.into_iter().flatten() {
                let file = file?;
                let meta = ignore_not_found(file.metadata())?;
                let Some(meta) = meta.filter(|meta| meta.is_file()) else { continue };
                let bytes = meta.len() + FILE_OVERHEAD;
                total += bytes;
                oldest.push(CacheFile { last_used: meta.modified()?, bytes, path: file.path() });
                if oldest.len() > MAX_EVICTIONS_PER_SCAN {
                    oldest.pop();
                }
            }
        }
        Ok((total, oldest.into_sorted_vec()))
    }
}

/// Reads the ledger's count. Returns `None` unless the bitwise complement that follows it matches.
fn read_count(ledger: &File) -> Option<u64> {
    let mut words = [[0; 8]; 2];
    ledger.read_exact_at(words.as_flattened_mut(), 0).ok()?;
    let [count, inverse] = words.map(u64::from_le_bytes);
    (count == !inverse).then_some(count)
}
