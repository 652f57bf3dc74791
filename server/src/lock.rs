//! The daemon's locks, and a stopwatch on them for the benchmark.
//!
//! They are the standard library's. Threads that sleep on parking_lot's are listed in a global
//! table, which would be corrupt in a forked child that starts a cache of its own.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A thread that holds a lock for longer has lost its CPU meanwhile.
pub const PREEMPTED: Duration = Duration::from_micros(200);

/// What a lock guards. All locks of one kind are timed together.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// The scheduler.
    Scheduler,
    /// A shard of the table of wanted decodes.
    Units,
    /// The arena's index and eviction policy.
    Store,
    /// The table of images, or that of open files.
    Images,
    /// One connection's rings and holds.
    Peer,
    /// Any other list or flag.
    Other,
}

const KINDS: [Kind; 6] =
    [Kind::Scheduler, Kind::Units, Kind::Store, Kind::Images, Kind::Peer, Kind::Other];

static IS_TIMING: AtomicBool = AtomicBool::new(false);
/// For each kind, for usual and for preempted holds: their number and nanoseconds.
static TOTALS: [[[AtomicU64; 2]; 2]; KINDS.len()] =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; 2] }; KINDS.len()];

/// How often and how long locks were held.
#[derive(Clone, Copy, Debug)]
pub struct Holds {
    /// The number of holds.
    pub count: u64,
    /// Their sum.
    pub time: Duration,
}

/// Times all locks while `work` runs. For each kind, it gives the usual and the preempted holds.
pub fn time_locks(work: impl FnOnce()) -> [(Kind, [Holds; 2]); KINDS.len()] {
    IS_TIMING.store(true, Relaxed);
    work();
    IS_TIMING.store(false, Relaxed);
    let take = |[count, nanoseconds]: &[AtomicU64; 2]| Holds {
        count: count.swap(0, Relaxed),
        time: Duration::from_nanos(nanoseconds.swap(0, Relaxed)),
    };
    KINDS.map(|kind| (kind, TOTALS[kind as usize].each_ref().map(take)))
}

/// A mutex that a panic does not poison.
#[derive(Debug)]
pub(crate) struct Lock<T> {
    mutex: Mutex<T>,
    kind: Kind,
}

impl<T> Lock<T> {
    pub fn new(kind: Kind, value: T) -> Self {
        Self { mutex: Mutex::new(value), kind }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let inner = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let since = IS_TIMING.load(Relaxed).then(Instant::now);
        Guard { inner, kind: self.kind, since }
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(Kind::Other, T::default())
    }
}

pub(crate) struct Guard<'a, T> {
    inner: MutexGuard<'a, T>,
    kind: Kind,
    since: Option<Instant>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        if let Some(since) = self.since {
            let held = since.elapsed();
            let [count, nanoseconds] = &TOTALS[self.kind as usize][usize::from(held > PREEMPTED)];
            count.fetch_add(1, Relaxed);
            nanoseconds.fetch_add(held.as_nanos() as u64, Relaxed);
        }
    }
}
