//! What all of a daemon's objects share.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tilecache_protocol::environment::Environment;
use tilecache_protocol::fork::Process;
use tilecache_protocol::{Error, ErrorKind, Result, Stats};
use tokio::runtime::{Builder, Runtime};

use crate::counters::Counters;
use crate::disk::Disks;
use crate::lock;
use crate::pieces::Pieces;
use crate::store::Stores;

const CHECK_EVERY: Duration = Duration::from_millis(50);
/// With so much under way, replies gather for a moment. A wake-up for each would add a fifth to
/// their cost.
const MANY: usize = 32;
const GATHERING: Duration = Duration::from_millis(1);

enum Threads {
    Unstarted,
    Running(Runtime),
    Ended,
}

/// The threads that wait for servers, and the connections and caches. It starts no thread before
/// its first request.
pub struct Network {
    threads: Mutex<Threads>,
    /// A forked child has none of the threads.
    owner: Process,
    under_way: Arc<AtomicUsize>,
    counters: Arc<Counters>,
    pub(crate) stores: Stores,
    pub(crate) pieces: Pieces,
    pub(crate) disks: Disks,
}

fn start_threads(under_way: Arc<AtomicUsize>) -> Result<Runtime> {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .thread_name("tilecache-net")
        .worker_threads(cpus.div_ceil(4).min(8))
        // These look up hosts' names, and one that hangs should leave some for the others.
        .max_blocking_threads(128)
        .enable_all()
        .on_thread_park(move || {
            if under_way.load(Relaxed) >= MANY {
                std::thread::sleep(GATHERING);
            }
        })
        .build()
        .map_err(|error| Error::io("start the network's threads", error))
}

impl Network {
    /// Jobs that name no disk cache get that of `defaults`.
    pub fn new(defaults: &Environment) -> Result<Arc<Self>> {
        let counters = Arc::<Counters>::default();
        Ok(Arc::new(Self {
            threads: Mutex::new(Threads::Unstarted),
            owner: Process::current(),
            under_way: Arc::default(),
            stores: Stores::new(counters.clone()),
            pieces: Pieces::new(),
            disks: Disks::new(defaults, counters.clone())?,
            counters,
        }))
    }

    /// Has `work` done, and calls `then` with the result. That must not wait for anything.
    pub fn spawn<T>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        then: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        if !self.owner.is_current() {
            return then(Err(Error::new(
                ErrorKind::Io,
                "it was opened before a fork: open it again",
            )));
        }
        let mut threads = lock(&self.threads);
        let mut failure = None;
        if let Threads::Unstarted = *threads {
            match start_threads(self.under_way.clone()) {
                Ok(runtime) => *threads = Threads::Running(runtime),
                Err(error) => failure = Some(error),
            }
        }
        let Threads::Running(runtime) = &*threads else {
            drop(threads);
            return then(Err(failure.unwrap_or_else(stopping)));
        };
        let handle = runtime.handle().clone();
        drop(threads);
        let under_way = self.under_way.clone();
        under_way.fetch_add(1, Relaxed);
        handle.spawn(async move {
            let bug = |_| {
                Err(Error::new(
                    ErrorKind::Internal,
                    "a request hit a bug in tilecache: see the daemon's log",
                ))
            };
            then(AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(bug));
            under_way.fetch_sub(1, Relaxed);
        });
    }

    /// Has `work` done, and waits for it, unless a `check` fails meanwhile.
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        check: fn() -> Result<()>,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let (_is_wanted, unwanted) = tokio::sync::oneshot::channel::<()>();
        let while_wanted = async move {
            tokio::select! {
                result = work => result,
                _ = unwanted => Err(stopping()),
            }
        };
        self.spawn(while_wanted, move |result| drop(sender.send(result)));
        loop {
            match receiver.recv_timeout(CHECK_EVERY) {
                Ok(result) => return check().and(result),
                Err(RecvTimeoutError::Timeout) => check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(stopping()),
            }
        }
    }

    /// Drops all requests, and ends the threads.
    pub fn shut_down(&self) {
        let threads = std::mem::replace(&mut *lock(&self.threads), Threads::Ended);
        if let Threads::Running(runtime) = threads {
            runtime.shutdown_background();
        }
    }

    /// Fills in what it counts.
    pub fn add_counts(&self, stats: &mut Stats) {
        self.counters.copy_to(stats);
        self.disks.describe(stats);
    }

    /// Whether any request is being retried, or waits out a pause that its server has ordered.
    pub fn is_retrying(&self) -> bool {
        self.stores.retrier.is_waiting()
    }
}

fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the daemon is stopping")
}

impl Drop for Network {
    fn drop(&mut self) {
        self.shut_down();
    }
}
