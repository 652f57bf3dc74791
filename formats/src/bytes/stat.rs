//! Distinguishes versions of a local file by their `stat` fields.
//!
//! File timestamps advance in ticks, so two writes within one tick can leave the same fields. Where
//! a tick lasts milliseconds, opening waits for it to pass. Where timestamps are whole seconds, as
//! on Lustre, a version observed too soon after a change is *racy*, as git calls it: it equals no
//! other version, and it expires.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tilecache_protocol::{hash, random};

/// The longest tick of Linux's clock for file times.
const KERNEL_TICK: Duration = Duration::from_millis(10);
/// The tick of whole-second timestamps, plus a margin for the file server's clock.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// A ctime further in the future than this is taken to be copied or bogus, not a recent change.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// The mtime and the ctime, in nanoseconds.
    pub modified: i64,
    pub changed: i64,
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct ObservedVersion {
    pub stat: Stat,
    /// For a racy version: a random nonce that makes its digest unique, and its expiry time.
    racy: Option<(u64, SystemTime)>,
}

impl ObservedVersion {
    /// Records a file's version, waiting up to 10 ms for the tick to pass. Call before reading.
    pub fn of(metadata: &Metadata) -> Self {
        let stat = Stat::of(metadata);
        let changed = UNIX_EPOCH + Duration::from_nanos(stat.changed.max(0) as u64);
        let time_left = |tick| (changed + tick).duration_since(SystemTime::now()).ok();
        if metadata.ctime_nsec() != 0 {
            // The scheduler would mistake a sleep here for slow storage, and start more threads.
            while time_left(KERNEL_TICK).is_some_and(|left| left <= KERNEL_TICK) {
                std::thread::yield_now();
            }
            return Self { stat, racy: None };
        }
        let is_racy = time_left(COARSE_TICK).is_some_and(|left| left <= MAX_CLOCK_SKEW);
        Self { stat, racy: is_racy.then(|| (random(), changed + COARSE_TICK)) }
    }

    pub fn is_racy(&self) -> bool {
        self.racy.is_some()
    }

    pub fn digest(&self) -> u64 {
        hash((self.stat, self.racy))
    }

    /// The digest without the device number, which differs between mounts and machines.
    pub fn lasting_digest(&self) -> u64 {
        hash((Stat { device: 0, ..self.stat }, self.racy))
    }

    pub fn matches(&self, metadata: &Metadata) -> bool {
        Stat::of(metadata) == self.stat
            && self.racy.is_none_or(|(_, expiry)| SystemTime::now() < expiry)
    }
}
