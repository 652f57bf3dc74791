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

use crate::store::Stamp;

/// The longest tick of Linux's clock for file times.
const KERNEL_TICK: Duration = Duration::from_millis(10);
/// The tick of whole-second timestamps, plus a margin for the file server's clock.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// A ctime further in the future than this is taken to be copied or bogus, not a recent change.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StatFields {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// The mtime and the ctime, in nanoseconds.
    pub modified: i64,
    pub changed: i64,
}

impl StatFields {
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

    /// The stamp without the device number is the lasting one: devices differ between mounts.
    pub fn stamp(self) -> Stamp {
        let lasting_version = hash(Self { device: 0, ..self });
        Stamp { lasting_version, ..Stamp::new(self.size, hash((lasting_version, self.device))) }
    }
}

/// Records a file's version, waiting up to 10 ms for the tick to pass. Call before reading.
pub fn file_stamp(metadata: &Metadata) -> Stamp {
    let fields = StatFields::of(metadata);
    let changed = UNIX_EPOCH + Duration::from_nanos(fields.changed.max(0) as u64);
    let time_left = |tick| (changed + tick).duration_since(SystemTime::now()).ok();
    if metadata.ctime_nsec() != 0 {
        // The scheduler would mistake a sleep here for slow storage, and start more threads.
        while time_left(KERNEL_TICK).is_some_and(|left| left <= KERNEL_TICK) {
            std::thread::yield_now();
        }
        return fields.stamp();
    }
    let is_racy = time_left(COARSE_TICK).is_some_and(|left| left <= MAX_CLOCK_SKEW);
    Stamp { racy: is_racy.then(|| (random(), changed + COARSE_TICK)), ..fields.stamp() }
}

/// A folder's stamp omits the ctime, which changes when the folder is renamed.
pub fn folder_stamp(metadata: &Metadata) -> Stamp {
    StatFields { device: 0, changed: 0, ..StatFields::of(metadata) }.stamp()
}
