//! Estimates the memory of OpenSlide handles, which take from 100 KiB to 100 MiB. OpenSlide does
//! not report it, so the estimate is the heap's growth while a handle is opened. A cohort's handles
//! are alike, so a handle that cannot be measured gets the median of recent ones.
#![allow(unsafe_code)]

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The smallest estimate: other threads free memory during an open, so the heap may not grow.
const MIN_BYTES: usize = 128 << 10;
/// The estimate when the allocator gives no figure.
const DEFAULT_BYTES: usize = 16 << 20;
/// An open that runs longer than this has stalled, and gets no more of the heap's growth.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// `mallinfo` walks every free chunk of the heap, which can take longer than an open. To limit that
/// cost, each snapshot adds this multiple of its duration to a debt that elapsed time pays off.
const DEBT_FACTOR: u32 = 20;
/// No measurement starts while the debt (see [`DEBT_FACTOR`]) is larger than this.
const MAX_DEBT: Duration = Duration::from_secs(4);
const HISTORY_LENGTH: usize = 9;

struct HeapTracker {
    /// The start time of each open in progress.
    opening: Vec<Instant>,
    /// The summed running time of all opens, up to `updated`.
    open_time: Duration,
    updated: Instant,
    closes_begun: u64,
    closes_ended: u64,
    /// When the debt for past snapshots will be paid off.
    debt_paid_at: Instant,
    /// The latest estimates, in bytes, whose opens overlapped no close.
    recent: Vec<usize>,
}

/// The id of the process that created the tracker, and the tracker.
static TRACKER: LazyLock<(u32, Mutex<HeapTracker>)> = LazyLock::new(|| {
    let now = Instant::now();
    let tracker = HeapTracker {
        opening: Vec::new(),
        open_time: Duration::ZERO,
        updated: now,
        closes_begun: 0,
        closes_ended: 0,
        debt_paid_at: now,
        recent: Vec::new(),
    };
    (std::process::id(), Mutex::new(tracker))
});

impl HeapTracker {
    /// Locks and updates the tracker. `None` in a forked child, which may inherit it locked.
    fn current() -> Option<MutexGuard<'static, Self>> {
        let (owner, tracker) = &*TRACKER;
        if *owner != std::process::id() {
            return None;
        }
        let mut tracker = tracker.lock().unwrap_or_else(PoisonError::into_inner);
        let running =
            tracker.opening.iter().filter(|began| began.elapsed() < STALL_TIMEOUT).count();
        let since_update = tracker.updated.elapsed();
        tracker.open_time += since_update * running as u32;
        tracker.updated += since_update;
        Some(tracker)
    }

    fn median(&self) -> Option<usize> {
        let mut sorted = self.recent.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied()
    }

    /// Estimates the bytes of a handle that was opened between two snapshots. Concurrent opens
    /// share the heap's growth, and a concurrent close hides some of it.
    fn estimate(&mut self, before: &Snapshot, after: &Snapshot, duration: Duration) -> usize {
        let concurrency = (after.open_time - before.open_time).div_duration_f64(duration);
        let growth = f64::from(after.bytes.wrapping_sub(before.bytes)) / concurrency.max(1.0);
        let measured = (growth as usize).max(MIN_BYTES);
        if self.closes_begun > before.closes_ended {
            return measured.max(self.median().unwrap_or(0));
        }
        let bytes = if growth == 0.0 { DEFAULT_BYTES } else { measured };
        self.recent.insert(0, bytes);
        self.recent.truncate(HISTORY_LENGTH);
        bytes
    }
}

/// The heap's allocated bytes, wrapping at 32 bits: many clusters' glibc lacks `mallinfo2`.
#[cfg(target_env = "gnu")]
fn bytes_in_use() -> i32 {
    // SAFETY: `mallinfo` has no arguments, and takes the allocator's own locks.
    let heap = unsafe { nix::libc::mallinfo() };
    heap.uordblks.wrapping_add(heap.hblkhd)
}

#[cfg(not(target_env = "gnu"))]
fn bytes_in_use() -> i32 {
    0
}

struct Snapshot {
    bytes: i32,
    open_time: Duration,
    closes_ended: u64,
}

impl Snapshot {
    fn take() -> Option<Self> {
        let closes_ended = HeapTracker::current()?.closes_ended;
        let began = Instant::now();
        let bytes = bytes_in_use();
        let mut tracker = HeapTracker::current()?;
        tracker.debt_paid_at = tracker.debt_paid_at.max(began) + DEBT_FACTOR * began.elapsed();
        Some(Self { bytes, open_time: tracker.open_time, closes_ended })
    }
}

/// Runs `open`, and returns its result with an estimate of the bytes that it left allocated.
pub fn measure_open<T>(open: impl FnOnce() -> T) -> (T, usize) {
    let is_affordable = HeapTracker::current().is_some_and(|tracker| {
        tracker.recent.is_empty() || tracker.debt_paid_at < tracker.updated + MAX_DEBT
    });
    let before = is_affordable.then(Snapshot::take).flatten();
    let began = Instant::now();
    HeapTracker::current().into_iter().for_each(|mut tracker| tracker.opening.push(began));
    let opened = open();
    let duration = began.elapsed();
    if let Some(mut tracker) = HeapTracker::current()
        && let Some(index) = tracker.opening.iter().position(|other| *other == began)
    {
        tracker.opening.swap_remove(index);
    }
    let snapshots = before.and_then(|before| Some((before, Snapshot::take()?)));
    let bytes = HeapTracker::current().and_then(|mut tracker| match snapshots {
        Some((before, after)) => Some(tracker.estimate(&before, &after, duration)),
        None => tracker.median(),
    });
    (opened, bytes.unwrap_or(DEFAULT_BYTES))
}

/// Runs `close`, and records it so that concurrent opens distrust their measurements.
pub fn track_close(close: impl FnOnce()) {
    HeapTracker::current().into_iter().for_each(|mut tracker| tracker.closes_begun += 1);
    close();
    HeapTracker::current().into_iter().for_each(|mut tracker| tracker.closes_ended += 1);
}
