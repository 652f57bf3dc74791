//! The lock around the scheduler. System calls that follow from a change are made after unlocking:
//! a woken thread often takes the waker's CPU, and the waker must not be holding the lock then.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::{Scheduler, worker};
use crate::images::Images;
use crate::machine::{self, Descriptors};
use crate::store::Store;

/// How long shutting down waits for threads, which may be stuck in storage.
const GRACE: Duration = Duration::from_secs(1);

/// The locks are the standard library's. Threads that sleep on parking_lot's are listed in a global
/// table, which would be corrupt in a forked child that starts a cache of its own.
pub struct Shared {
    scheduler: Mutex<Scheduler>,
    pub(super) images: Arc<Images>,
    pub(super) job_ready: Condvar,

    threads: Mutex<Vec<JoinHandle<()>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn new(
        slots: usize,
        permits: usize,
        descriptors: Descriptors,
    ) -> std::io::Result<Arc<Self>> {
        let store = Store::new(slots)?;
        let images = Arc::new(Images::new(store.arena.first_image(), descriptors.files));
        let scheduler = Scheduler::new(
            store,
            images.clone(),
            Pool::new(permits, machine::own_cpus(), descriptors.threads),
        );
        Ok(Arc::new(Self {
            scheduler: Mutex::new(scheduler),
            images,
            job_ready: Condvar::new(),

            threads: Mutex::default(),
        }))
    }

    pub fn lock<'a>(self: &'a Arc<Self>) -> Guard<'a> {
        Guard { shared: self, inner: Some(lock(&self.scheduler)) }
    }

    fn spawn(self: &Arc<Self>) {
        let shared = self.clone();
        match std::thread::Builder::new()
            .name("tilecache-work".into())
            .spawn(move || worker::run(&shared))
        {
            Ok(thread) => {
                let mut threads = lock(&self.threads);
                threads.retain(|thread| !thread.is_finished());
                threads.push(thread);
            }
            Err(error) => {
                tracing::warn!("cannot start a thread: {error}");
                lock(&self.scheduler).pool.threads -= 1;
            }
        }
    }

    pub fn shut_down(&self) {
        lock(&self.scheduler).stopping = true;
        self.job_ready.notify_all();

        let (deadline, threads) =
            (Instant::now() + GRACE, std::mem::take(&mut *lock(&self.threads)));
        for thread in threads {
            while !thread.is_finished() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
            if thread.is_finished() {
                let _ = thread.join();
            }
        }
    }
}

pub struct Guard<'a> {
    shared: &'a Arc<Shared>,
    inner: Option<MutexGuard<'a, Scheduler>>,
}

impl Guard<'_> {
    pub(super) fn has_mail(&self) -> bool {
        !self.mail.is_empty()
    }

    /// Sleeps, unlocked. Nobody is woken on the way, so change nothing that others wait for first.
    pub(super) fn wait(&mut self, condition: &Condvar, limit: Duration) {
        let woken = condition.wait_timeout(self.inner.take().expect("locked until dropped"), limit);
        self.inner = Some(woken.unwrap_or_else(PoisonError::into_inner).0);
    }
}

impl Deref for Guard<'_> {
    type Target = Scheduler;

    fn deref(&self) -> &Scheduler {
        self.inner.as_ref().expect("locked until dropped")
    }
}

impl DerefMut for Guard<'_> {
    fn deref_mut(&mut self) -> &mut Scheduler {
        self.inner.as_mut().expect("locked until dropped")
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let jobs = self.queue.startable();
        let (wake, spawn) = if self.stopping { (0, 0) } else { self.pool.staff(jobs) };

        let mail = std::mem::take(&mut self.mail);
        self.inner = None;
        for (link, reply) in mail {
            reply.map_or_else(|| link.wake(), |reply| link.send(&reply));
        }
        (0..wake).for_each(|_| self.shared.job_ready.notify_one());
        (0..spawn).for_each(|_| self.shared.spawn());
    }
}
