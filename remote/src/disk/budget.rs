//! Keeps a folder within its budget, however many daemons write to it.
//!
//! The file `used` counts the bytes that were promised. Under a lock on it, a daemon takes credit
//! for many writes. When the count nears the budget, it counts the files anew and deletes the
//! oldest. So credit that a dead daemon never spent comes back.

use std::collections::BinaryHeap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// What a file takes beyond its length: the rest of its last page, and a share of its folder.
pub const FILE_OVERHEAD: u64 = 8 << 10;
const MOST_CREDIT: u64 = 16 << 20;
/// Whoever holds the lock may be deleting, or stopped. Bytes that find no room are just not kept.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(1);
/// The files that one count may delete, which bounds its memory.
const MOST_DELETED: usize = 1 << 16;

pub struct Budget {
    folder: PathBuf,
    pub size: u64,
    credit: AtomicU64,
    /// The count, as it was last seen.
    promised: AtomicU64,
    /// Whether the lock could not be had, the last time.
    is_contended: AtomicBool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Counted {
    used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

/// Files come and go while they are counted.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Budget {
    pub fn new(folder: &Path, size: u64) -> Self {
        let budget = Self {
            folder: folder.into(),
            size,
            credit: AtomicU64::new(0),
            promised: AtomicU64::new(0),
            is_contended: false.into(),
        };
        let count = File::open(folder.join("used")).ok().as_ref().and_then(read_count);
        budget.promised.store(count.unwrap_or(0), Relaxed);
        budget
    }

    pub fn used(&self) -> u64 {
        self.promised.load(Relaxed).saturating_sub(self.credit.load(Relaxed))
    }

    /// False if there is no room to be had just now.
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
        // Another thread may have taken credit meanwhile.
        let spent = if from_credit() { Ok(()) } else { self.promise(&ledger, bytes) };
        // A child that was forked meanwhile has the descriptor too, so closing it would not do.
        ledger.unlock()?;
        spent.map(|()| true)
    }

    fn lock_ledger(&self) -> io::Result<Option<File>> {
        let mut options = OpenOptions::new();
        let ledger = options
            .read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .open(self.folder.join("used"))?;
        for _ in 0..LOCK_TRIES {
            match ledger.try_lock() {
                Ok(()) => {
                    self.is_contended.store(false, Relaxed);
                    return Ok(Some(ledger));
                }
                Err(TryLockError::WouldBlock) if self.is_contended.load(Relaxed) => break,
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        self.is_contended.store(true, Relaxed);
        Ok(None)
    }

    /// Counts `bytes`, and more as credit.
    fn promise(&self, ledger: &File, bytes: u64) -> io::Result<()> {
        let credit = MOST_CREDIT.min(self.size / 64);
        // A new count misses what others were promised and have not written yet.
        let room = (self.size - self.size / 16).saturating_sub(bytes + credit);
        let before = match read_count(ledger) {
            Some(count) if count <= room => count,
            _ => self.delete_oldest(room - room / 10)?,
        };
        let count = before + bytes + credit;
        ledger.write_all_at([count, !count].map(u64::to_le_bytes).as_flattened(), 0)?;
        self.promised.store(count, Relaxed);
        self.credit.fetch_add(credit, Relaxed);
        Ok(())
    }

    /// Leaves at most `room` bytes, and returns how many.
    fn delete_oldest(&self, room: u64) -> io::Result<u64> {
        loop {
            let (mut total, oldest) = self.count()?;
            for Counted { bytes, path, .. } in oldest {
                if total > room {
                    unless_gone(std::fs::remove_file(path))?;
                    total -= bytes;
                }
            }
            if total <= room {
                return Ok(total);
            }
        }
    }

    /// The bytes of all files, and the oldest of them in order.
    fn count(&self) -> io::Result<(u64, Vec<Counted>)> {
        let mut total = 0;
        let mut oldest = BinaryHeap::new();
        for group in self.folder.read_dir()? {
            let group = group?;
            if !group.file_type()?.is_dir() {
                continue;
            }
            for file in unless_gone(group.path().read_dir())?.into_iter().flatten() {
                let file = file?;
                let Some(found) = unless_gone(file.metadata())?.filter(|found| found.is_file())
                else {
                    continue;
                };
                let bytes = found.len() + FILE_OVERHEAD;
                total += bytes;
                oldest.push(Counted { used: found.modified()?, bytes, path: file.path() });
                if oldest.len() > MOST_DELETED {
                    oldest.pop();
                }
            }
        }
        Ok((total, oldest.into_sorted_vec()))
    }
}

fn read_count(ledger: &File) -> Option<u64> {
    let mut words = [[0; 8]; 2];
    ledger.read_exact_at(words.as_flattened_mut(), 0).ok()?;
    let [count, inverse] = words.map(u64::from_le_bytes);
    (count == !inverse).then_some(count)
}
