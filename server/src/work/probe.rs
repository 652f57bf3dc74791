//! Tells a worker that waits for storage from one that computes. The clock cannot, as either may be
//! slow, so the kernel is asked whether the thread sleeps.

use std::time::Duration;

use nix::unistd::{Pid, gettid};

use crate::lock::Lock;
use crate::machine;
use crate::scheduler::RunId;

/// How often the workers are looked at.
pub const TICK: Duration = Duration::from_millis(20);
/// A step has stalled once it has taken so many ticks, and slept through the last few.
const STALLED_TICKS: u32 = 12;
const ASLEEP_TICKS: u32 = 3;
/// A step that takes this long loses its permit whatever it does.
const RUNAWAY_TICKS: u32 = 500;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Fetching,
    FetchingWithPermit,
    /// It has a permit, and both reads and computes, as OpenSlide and parsers do.
    Mixed,
    Computing,
}

#[derive(Clone, Copy, Default)]
struct Step {
    /// `None` if it has no run, or one that was given up as stalled.
    run: Option<RunId>,
    phase: Phase,
    number: u64,
    ticks: u32,
    asleep_ticks: u32,
}

pub struct Probe {
    thread: Pid,
    step: Lock<Step>,
}

impl Probe {
    pub fn this_thread() -> Self {
        Self { thread: gettid(), step: Lock::default() }
    }

    pub fn begin(&self, run: RunId, phase: Phase) {
        let mut step = self.step.lock();
        *step = Step { run: Some(run), phase, number: step.number + 1, ..Step::default() };
    }

    /// Begins the run's next step. False if the run was given up as stalled.
    pub fn enter(&self, phase: Phase) -> bool {
        let mut step = self.step.lock();
        *step = Step { run: step.run, phase, number: step.number + 1, ..Step::default() };
        step.run.is_some()
    }

    pub fn end(&self) {
        self.step.lock().run = None;
    }

    /// Looks at the worker, once a tick, and returns its phase if it sleeps with a permit. If it has
    /// stalled, it cannot go on before `stall` has returned.
    pub fn look(&self, stall: impl FnOnce(RunId, Phase)) -> Option<Phase> {
        let seen = *self.step.lock();
        let run = seen.run?;
        let is_in_doubt = match seen.phase {
            Phase::Fetching => seen.ticks + ASLEEP_TICKS >= STALLED_TICKS,
            Phase::FetchingWithPermit => seen.ticks > 0,
            Phase::Mixed => true,
            Phase::Computing => false,
        };
        let is_asleep = is_in_doubt && machine::is_asleep(self.thread);

        let mut step = self.step.lock();
        if step.number != seen.number || step.run.is_none() {
            return None;
        }
        step.ticks += 1;
        step.asleep_ticks = if is_asleep { step.asleep_ticks + 1 } else { 0 };
        let is_stuck = step.ticks >= STALLED_TICKS && step.asleep_ticks >= ASLEEP_TICKS;
        if is_stuck || step.ticks >= RUNAWAY_TICKS {
            step.run = None;
            stall(run, step.phase);
            return None;
        }
        (is_asleep && step.phase != Phase::Fetching).then_some(step.phase)
    }
}
