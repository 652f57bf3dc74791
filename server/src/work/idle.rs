//! Parks idle workers. They are woken in LIFO order: the last one parked has the warmest CPU
//! caches, and surplus workers stay parked long enough to exit.

use std::thread::ThreadId;
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{Parker, Unparker};

use crate::lock::Lock;

#[derive(Default)]
struct IdleState {
    parked: Vec<(ThreadId, Unparker)>,
    /// Wake-ups for workers that the scheduler counts as idle, but that have not parked yet.
    early_wakeups: usize,
}

#[derive(Default)]
pub struct IdleWorkers(Lock<IdleState>);

impl IdleWorkers {
    pub fn wake(&self, count: usize) {
        for woken in 0..count {
            let mut state = self.0.lock();
            let Some((_, worker)) = state.parked.pop() else {
                state.early_wakeups = state.early_wakeups.saturating_add(count - woken);
                return;
            };
            drop(state);
            worker.unpark();
        }
    }

    /// Parks the calling worker. Returns false if `timeout` passes before it is woken.
    pub fn park(&self, timeout: Duration) -> bool {
        // A new parker each time, so that a late unpark cannot end a later sleep.
        let (id, parker) = (std::thread::current().id(), Parker::new());
        let mut state = self.0.lock();
        if state.early_wakeups > 0 {
            state.early_wakeups -= 1;
            return true;
        }
        state.parked.push((id, parker.unparker().clone()));
        drop(state);
        let deadline = Instant::now() + timeout;
        parker.park_deadline(deadline);
        // A `Parker` never returns spuriously. At the deadline, a worker that is no longer listed
        // has been chosen by `wake`.
        Instant::now() < deadline
            || self.0.lock().parked.extract_if(.., |(other, _)| *other == id).next().is_none()
    }
}
