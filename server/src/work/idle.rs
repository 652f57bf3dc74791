//! Parks idle workers. They are woken in LIFO order: the last one parked has the warmest CPU
//! caches, and surplus workers stay parked long enough to exit. We park with the standard library,
//! as crossbeam's `Parker` takes a mutex for each wake-up, and its channels wake in FIFO order.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::Thread;
use std::time::{Duration, Instant};

use crate::lock::Lock;

pub struct WakeHandle {
    thread: Thread,
    /// Tells a real wake-up from a spurious one.
    is_woken: AtomicBool,
}

impl WakeHandle {
    pub fn for_current_thread() -> Arc<Self> {
        Arc::new(Self { thread: std::thread::current(), is_woken: AtomicBool::new(false) })
    }
}

#[derive(Default)]
struct IdleState {
    parked: Vec<Arc<WakeHandle>>,
    /// Wake-ups for workers that the scheduler counts as idle, but that have not parked yet.
    early_wakeups: usize,
}

#[derive(Default)]
pub struct IdleWorkers(Lock<IdleState>);

impl IdleWorkers {
    pub fn wake(&self, count: usize) {
        for woken in 0..count {
            let mut state = self.0.lock();
            let Some(worker) = state.parked.pop() else {
                state.early_wakeups = state.early_wakeups.saturating_add(count - woken);
                return;
            };
            worker.is_woken.store(true, Release);
            drop(state);
            worker.thread.unpark();
        }
    }

    /// Parks the calling worker, which owns `handle`. Returns false if `timeout` passes first.
    pub fn park(&self, handle: &Arc<WakeHandle>, timeout: Duration) -> bool {
        let mut state = self.0.lock();
        if state.early_wakeups > 0 {
            state.early_wakeups -= 1;
            return true;
        }
        state.parked.push(handle.clone());
        drop(state);
        let deadline = Instant::now() + timeout;
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            std::thread::park_timeout(remaining);
            if handle.is_woken.swap(false, Acquire) {
                return true;
            }
        }
        self.0.lock().parked.retain(|other| !Arc::ptr_eq(other, handle));
        handle.is_woken.swap(false, Acquire)
    }
}
