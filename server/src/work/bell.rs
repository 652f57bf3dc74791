//! Where idle threads sleep. The last to come is woken first, as its caches are still warm, and so
//! those that are not needed can end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::Thread;
use std::time::{Duration, Instant};

use crate::lock::Lock;

pub struct Sleeper {
    thread: Thread,
    is_called: AtomicBool,
}

impl Sleeper {
    pub fn this_thread() -> Arc<Self> {
        Arc::new(Self { thread: std::thread::current(), is_called: AtomicBool::new(false) })
    }
}

#[derive(Default)]
struct State {
    sleepers: Vec<Arc<Sleeper>>,
    /// Calls for threads that were still on their way here.
    early_calls: usize,
}

#[derive(Default)]
pub struct Bell(Lock<State>);

impl Bell {
    pub fn ring(&self, times: usize) {
        for rung in 0..times {
            let mut state = self.0.lock();
            let Some(sleeper) = state.sleepers.pop() else {
                state.early_calls = state.early_calls.saturating_add(times - rung);
                return;
            };
            sleeper.is_called.store(true, Release);
            drop(state);
            sleeper.thread.unpark();
        }
    }

    /// False if nobody rang within `limit`.
    pub fn wait(&self, sleeper: &Arc<Sleeper>, limit: Duration) -> bool {
        let mut state = self.0.lock();
        if state.early_calls > 0 {
            state.early_calls -= 1;
            return true;
        }
        state.sleepers.push(sleeper.clone());
        drop(state);
        let deadline = Instant::now() + limit;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            std::thread::park_timeout(left);
            if sleeper.is_called.swap(false, Acquire) {
                return true;
            }
        }
        self.0.lock().sleepers.retain(|other| !Arc::ptr_eq(other, sleeper));
        sleeper.is_called.swap(false, Acquire)
    }
}
