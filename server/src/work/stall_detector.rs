//! Detects a worker that is stuck in storage. Elapsed time cannot tell blocked I/O from a slow
//! decode, so we also read the thread's state from the kernel.

use std::time::Duration;

use nix::unistd::{Pid, gettid};

use crate::lock::Lock;
use crate::machine;
use crate::scheduler::BatchId;

/// How often the session loop checks the workers and advances the scheduler's clock.
pub const TICK: Duration = Duration::from_millis(20);
/// A phase has stalled once it has lasted `STALL_TICKS`, and slept through the last `ASLEEP_TICKS`.
const STALL_TICKS: u32 = 12;
const ASLEEP_TICKS: u32 = 3;
/// A phase that lasts this many ticks counts as stalled even if its thread is running.
const RUNAWAY_TICKS: u32 = 500;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Fetching,
    FetchingWithPermit,
    /// The worker has a permit, and interleaves I/O with computing, as OpenSlide and parsers do.
    Mixed,
    Computing,
}

#[derive(Clone, Copy, Default)]
struct PhaseTimer {
    batch: Option<BatchId>,
    /// Whether the batch has been reported as stalled.
    has_stalled: bool,
    phase: Phase,
    /// Counts restarts of the timer, so that a check notices if the worker moves on meanwhile.
    restarts: u64,
    ticks: u32,
    asleep_ticks: u32,
}

/// Each worker has one detector. The worker records its phases, and the session loop checks them.
pub struct StallDetector {
    thread: Pid,
    timer: Lock<PhaseTimer>,
}

impl StallDetector {
    pub fn for_current_thread() -> Self {
        Self { thread: gettid(), timer: Lock::default() }
    }

    pub fn begin(&self, batch: BatchId, phase: Phase) {
        let mut timer = self.timer.lock();
        let restarts = timer.restarts + 1;
        *timer = PhaseTimer { batch: Some(batch), phase, restarts, ..PhaseTimer::default() };
    }

    /// Restarts the timer for the batch's next phase. Returns false if the batch has stalled.
    pub fn enter(&self, phase: Phase) -> bool {
        let mut timer = self.timer.lock();
        let restarts = timer.restarts + 1;
        *timer = PhaseTimer { phase, restarts, ticks: 0, asleep_ticks: 0, ..*timer };
        !timer.has_stalled
    }

    pub fn end(&self) {
        self.timer.lock().batch = None;
    }

    pub fn has_batch(&self) -> bool {
        self.timer.lock().batch.is_some()
    }

    /// The worker's batch, and whether the worker waits for storage just now. Unless we
    /// `ask_kernel`, a worker that has no permit is presumed to.
    pub fn observe(&self, ask_kernel: bool) -> Option<(BatchId, bool)> {
        let timer = *self.timer.lock();
        let batch = timer.batch?;
        Some(match timer.phase {
            Phase::Computing => (batch, false),
            Phase::Fetching if !ask_kernel => (batch, true),
            _ if timer.has_stalled && timer.asleep_ticks > 0 => (batch, true),
            _ => (batch, machine::is_asleep(self.thread)),
        })
    }

    /// Counts one tick, and returns the worker's phase if it is asleep with a permit. If the worker
    /// has stalled, calls `on_stall` instead, and the worker cannot move on until that returns.
    pub fn check(&self, on_stall: impl FnOnce(BatchId, Phase)) -> Option<Phase> {
        let seen = *self.timer.lock();
        let batch = seen.batch.filter(|_| !seen.has_stalled)?;
        let needs_thread_state = match seen.phase {
            Phase::Fetching => seen.ticks + ASLEEP_TICKS >= STALL_TICKS,
            Phase::FetchingWithPermit => seen.ticks > 0,
            Phase::Mixed => true,
            Phase::Computing => false,
        };
        let is_asleep = needs_thread_state && machine::is_asleep(self.thread);

        let mut timer = self.timer.lock();
        if timer.restarts != seen.restarts || timer.batch.is_none() {
            return None;
        }
        timer.ticks += 1;
        timer.asleep_ticks = if is_asleep { timer.asleep_ticks + 1 } else { 0 };
        let is_stuck = timer.ticks >= STALL_TICKS && timer.asleep_ticks >= ASLEEP_TICKS;
        if is_stuck || timer.ticks >= RUNAWAY_TICKS {
            timer.has_stalled = true;
            on_stall(batch, timer.phase);
            return None;
        }
        (is_asleep && timer.phase != Phase::Fetching).then_some(timer.phase)
    }
}
