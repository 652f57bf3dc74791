//! The daemon's mutex, which can time itself for the `locks` benchmark.
//!
//! `Lock` wraps the standard library's mutex, to be fork-safe. parking_lot lists sleeping threads
//! in a global table, which would be corrupt in a forked child that starts a daemon of its own.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A thread that holds a lock for longer than this is assumed to have been preempted.
pub const PREEMPTED_AFTER: Duration = Duration::from_micros(200);

/// What a lock guards, or what the session thread does, which is serial too. All of one kind are
/// timed together.
#[derive(Clone, Copy, Debug)]
pub enum LockKind {
    Scheduler,
    /// A shard of the table of pending decodes.
    Pending,
    /// The arena's index and eviction policy.
    Store,
    /// The image registry, or the table of open files.
    Images,
    /// One connection's rings and holds.
    Peer,
    Other,
    /// The session thread reads a client's socket, or reads and dispatches tile requests.
    Session,
}

const KINDS: usize = LockKind::Session as usize + 1;

/// A bit for each kind that is being timed.
static TIMED_KINDS: AtomicU32 = AtomicU32::new(0);
/// `[count, nanoseconds]`, indexed by the kind of lock and by whether the holder was preempted.
static TOTALS: [[[AtomicU64; 2]; 2]; KINDS] =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; 2] }; KINDS];

/// How often, and for how long in total, locks were held.
#[derive(Clone, Copy, Debug)]
pub struct LockTime {
    pub count: u64,
    pub time: Duration,
}

/// Times `kinds` while `work` runs. Returns the `[normal, preempted]` totals for each.
pub fn time_locks(kinds: &[LockKind], work: impl FnOnce()) -> Vec<[LockTime; 2]> {
    TIMED_KINDS.store(kinds.iter().fold(0, |bits, &kind| bits | 1 << kind as u32), Relaxed);
    work();
    TIMED_KINDS.store(0, Relaxed);
    let take = |[count, nanoseconds]: &[AtomicU64; 2]| LockTime {
        count: count.swap(0, Relaxed),
        time: Duration::from_nanos(nanoseconds.swap(0, Relaxed)),
    };
    kinds.iter().map(|&kind| TOTALS[kind as usize].each_ref().map(take)).collect()
}

/// A mutex that a panic does not poison.
#[derive(Debug)]
pub(crate) struct Lock<T> {
    mutex: Mutex<T>,
    kind: LockKind,
}

impl<T> Lock<T> {
    pub fn new(kind: LockKind, value: T) -> Self {
        Self { mutex: Mutex::new(value), kind }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let inner = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        Guard { _timed: Stopwatch::start(self.kind), inner }
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(LockKind::Other, T::default())
    }
}

pub(crate) struct Guard<'a, T> {
    _timed: Stopwatch,
    inner: MutexGuard<'a, T>,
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

/// Adds the time until it is dropped to a kind's total, while [`time_locks`] runs.
pub(crate) struct Stopwatch {
    kind: LockKind,
    since: Option<Instant>,
}

impl Stopwatch {
    pub fn start(kind: LockKind) -> Self {
        let is_timed = TIMED_KINDS.load(Relaxed) >> kind as u32 & 1 == 1;
        Self { kind, since: is_timed.then(Instant::now) }
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        if let Some(since) = self.since {
            let held = since.elapsed();
            let [count, nanos] = &TOTALS[self.kind as usize][usize::from(held > PREEMPTED_AFTER)];
            count.fetch_add(1, Relaxed);
            nanos.fetch_add(held.as_nanos() as u64, Relaxed);
        }
    }
}
