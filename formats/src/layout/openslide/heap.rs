//! Weighs handles, which take from 100 KiB to 100 MiB. OpenSlide does not tell, but the allocator
//! does: the heap grows by that much while one is opened. A cohort's handles are alike, so one that
//! cannot be weighed gets the usual weight.
#![allow(unsafe_code)]

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Other threads free memory meanwhile, so a handle may seem to take none.
const LEAST_BYTES: usize = 128 << 10;
/// What a handle is taken to weigh where the allocator does not tell.
const GUESSED_BYTES: usize = 16 << 20;
/// An open that takes longer has stalled, and leaves the growth to the others.
const STALLED: Duration = Duration::from_secs(10);
/// The allocator counts by walking all holes of the heap, which can take longer than an open. So each
/// reading is paid off over so many times its length, and none is begun past this debt.
const PAYOFF: u32 = 20;
const MOST_DEBT: Duration = Duration::from_secs(4);
const REMEMBERED: usize = 9;

struct Ledger {
    /// When each running open began.
    opening: Vec<Instant>,
    /// The time that all opens have run, up to `updated`.
    open_time: Duration,
    updated: Instant,
    closes_begun: u64,
    closes_ended: u64,
    paid_off: Instant,
    /// The last weights that no close disturbed.
    recent: Vec<usize>,
}

/// With the process that it belongs to.
static LEDGER: LazyLock<(u32, Mutex<Ledger>)> = LazyLock::new(|| {
    let now = Instant::now();
    let ledger = Ledger {
        opening: Vec::new(),
        open_time: Duration::ZERO,
        updated: now,
        closes_begun: 0,
        closes_ended: 0,
        paid_off: now,
        recent: Vec::new(),
    };
    (std::process::id(), Mutex::new(ledger))
});

impl Ledger {
    /// `None` in a forked child, which may have inherited it locked.
    fn current() -> Option<MutexGuard<'static, Self>> {
        let (owner, ledger) = &*LEDGER;
        if *owner != std::process::id() {
            return None;
        }
        let mut ledger = ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let running = ledger.opening.iter().filter(|began| began.elapsed() < STALLED).count();
        let passed = ledger.updated.elapsed();
        ledger.open_time += passed * running as u32;
        ledger.updated += passed;
        Some(ledger)
    }

    fn usual(&self) -> Option<usize> {
        let mut sorted = self.recent.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied()
    }

    /// The weight of a handle that was opened between two readings. Opens that ran side by side
    /// share the growth, and a close hides some of it.
    fn judge(&mut self, before: &Reading, after: &Reading, own_time: Duration) -> usize {
        let crowd = (after.open_time - before.open_time).div_duration_f64(own_time);
        let growth = f64::from(after.bytes.wrapping_sub(before.bytes)) / crowd.max(1.0);
        let seen = (growth as usize).max(LEAST_BYTES);
        if self.closes_begun > before.closes_ended {
            return seen.max(self.usual().unwrap_or(0));
        }
        let bytes = if growth == 0.0 { GUESSED_BYTES } else { seen };
        self.recent.insert(0, bytes);
        self.recent.truncate(REMEMBERED);
        bytes
    }
}

/// It wraps, but `mallinfo2` needs a newer glibc than many clusters have.
#[cfg(target_env = "gnu")]
fn bytes_in_use() -> i32 {
    // SAFETY: it takes nothing, and counts under the allocator's own locks.
    let heap = unsafe { nix::libc::mallinfo() };
    heap.uordblks.wrapping_add(heap.hblkhd)
}

#[cfg(not(target_env = "gnu"))]
fn bytes_in_use() -> i32 {
    0
}

/// The heap and the ledger at one time.
struct Reading {
    bytes: i32,
    open_time: Duration,
    closes_ended: u64,
}

impl Reading {
    fn take() -> Option<Self> {
        let closes_ended = Ledger::current()?.closes_ended;
        let began = Instant::now();
        let bytes = bytes_in_use();
        let mut ledger = Ledger::current()?;
        ledger.paid_off = ledger.paid_off.max(began) + PAYOFF * began.elapsed();
        Some(Self { bytes, open_time: ledger.open_time, closes_ended })
    }
}

/// What `open` gives, and the bytes that it left allocated.
pub fn weigh<T>(open: impl FnOnce() -> T) -> (T, usize) {
    let is_affordable = Ledger::current().is_some_and(|ledger| {
        ledger.recent.is_empty() || ledger.paid_off < ledger.updated + MOST_DEBT
    });
    let before = is_affordable.then(Reading::take).flatten();
    let began = Instant::now();
    Ledger::current().into_iter().for_each(|mut ledger| ledger.opening.push(began));
    let opened = open();
    let own_time = began.elapsed();
    if let Some(mut ledger) = Ledger::current()
        && let Some(own) = ledger.opening.iter().position(|other| *other == began)
    {
        ledger.opening.swap_remove(own);
    }
    let readings = before.and_then(|before| Some((before, Reading::take()?)));
    let bytes = Ledger::current().and_then(|mut ledger| match readings {
        Some((before, after)) => Some(ledger.judge(&before, &after, own_time)),
        None => ledger.usual(),
    });
    (opened, bytes.unwrap_or(GUESSED_BYTES))
}

/// Runs `close`, and tells the opens that it disturbs.
pub fn disturb(close: impl FnOnce()) {
    Ledger::current().into_iter().for_each(|mut ledger| ledger.closes_begun += 1);
    close();
    Ledger::current().into_iter().for_each(|mut ledger| ledger.closes_ended += 1);
}
