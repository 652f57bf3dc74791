//! The async runtime, on which requests wait without holding a thread each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tilecache_protocol::fork::Process;
use tilecache_protocol::{Error, ErrorKind, Result, cpus};
use tokio::runtime::Builder;

use crate::lock;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// With at least this many futures in flight, an idle runtime thread sleeps for `BATCHING_DELAY` so
/// that responses arrive in batches. Waking up for each response would add a fifth to its CPU cost.
const BATCHING_THRESHOLD: usize = 32;
const BATCHING_DELAY: Duration = Duration::from_millis(1);

enum RuntimeState {
    Unstarted,
    Running(tokio::runtime::Runtime),
    ShutDown,
}

/// A `tokio` runtime, which starts with the first request.
pub struct Runtime {
    state: Mutex<RuntimeState>,
    /// The process that owns the runtime. A forked child has none of its threads.
    owner: Process,
    in_flight: Arc<AtomicUsize>,
}

fn start_runtime(in_flight: Arc<AtomicUsize>) -> Result<tokio::runtime::Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder
        .thread_name("tilecache-net")
        .worker_threads(cpus::count().div_ceil(4).min(8))
        // Blocking threads do DNS lookups, and one unresponsive host must not occupy them all.
        .max_blocking_threads(128)
        .enable_all()
        .on_thread_park(move || {
            if in_flight.load(Relaxed) >= BATCHING_THRESHOLD {
                std::thread::sleep(BATCHING_DELAY);
            }
        });
    // `build` panics if the system refuses a thread.
    let built = cpus::unbound(|| catch_unwind(AssertUnwindSafe(|| builder.build())));
    let built = built.unwrap_or_else(|_| Err(nix::errno::Errno::EAGAIN.into()));
    built.map_err(|error| Error::io("start the network's threads", error))
}

impl Default for Runtime {
    fn default() -> Self {
        let state = Mutex::new(RuntimeState::Unstarted);
        Self { state, owner: Process::current(), in_flight: Arc::default() }
    }
}

impl Runtime {
    /// Runs `work` on the async runtime, and passes its result to `on_done`, which must not block.
    pub fn spawn<T>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        on_done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        if !self.owner.is_current() {
            let message = "the object was opened before a fork: open it again";
            return on_done(Err(Error::new(ErrorKind::Io, message)));
        }
        let mut state = lock(&self.state);
        let mut failure = None;
        if let RuntimeState::Unstarted = *state {
            match start_runtime(self.in_flight.clone()) {
                Ok(runtime) => *state = RuntimeState::Running(runtime),
                Err(error) => failure = Some(error),
            }
        }
        let RuntimeState::Running(runtime) = &*state else {
            drop(state);
            return on_done(Err(failure.unwrap_or_else(stopping_error)));
        };
        let handle = runtime.handle().clone();
        drop(state);
        let in_flight = self.in_flight.clone();
        in_flight.fetch_add(1, Relaxed);
        handle.spawn(async move {
            let message = "a request hit a bug in tilecache: see the daemon's log";
            let on_panic = |_| Error::new(ErrorKind::Internal, message);
            on_done(AssertUnwindSafe(work).catch_unwind().await.map_err(on_panic));
            in_flight.fetch_sub(1, Relaxed);
        });
    }

    /// Blocks until the runtime has run `work`. Calls `check` every 50 ms, and cancels if it fails.
    pub fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        check: fn() -> Result<()>,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let (_cancel_on_drop, cancelled) = tokio::sync::oneshot::channel::<()>();
        let cancellable = async move {
            tokio::select! {
                value = work => Ok(value),
                _ = cancelled => Err(stopping_error()),
            }
        };
        self.spawn(cancellable, move |result| drop(sender.send(result.flatten())));
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(result) => return check().and(result),
                Err(RecvTimeoutError::Timeout) => check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(stopping_error()),
            }
        }
    }

    /// Cancels all requests, and stops the runtime's threads without waiting for them.
    pub fn shut_down(&self) {
        let state = std::mem::replace(&mut *lock(&self.state), RuntimeState::ShutDown);
        if let RuntimeState::Running(runtime) = state {
            runtime.shutdown_background();
        }
    }
}

fn stopping_error() -> Error {
    Error::new(ErrorKind::Unavailable, "the daemon is stopping")
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.shut_down();
    }
}
