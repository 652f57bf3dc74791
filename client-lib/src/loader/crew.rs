//! The threads that write a job's batches, a slice at a time, into buffers that were lent to them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use tilecache_protocol::fork::Process;
use tilecache_protocol::{Error, ErrorKind, Result};

use super::job::Job;
use super::lookout::Lookout;
use crate::geometry::patch::Failures;
use crate::link::thread;
use crate::link::wait::{NAP, check_interrupt, set_interrupt_check};

/// The start of memory that is lent to a crew.
#[derive(Clone, Copy)]
pub struct Lent(pub *mut u8);

// SAFETY: only the thread that has a `Slice` goes through the pointer: see `Crew::assign`.
unsafe impl Send for Lent {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Lent {}

/// Some patches of one batch, and where they go.
struct Slice {
    patches: Range<usize>,
    out: Lent,
}

/// Slices are listed by their first patch. One that a thread has is in no list.
#[derive(Default)]
struct State {
    waiting: BTreeMap<usize, Slice>,
    failed: BTreeMap<usize, (Slice, Error)>,
    /// The ends of those that were written before an earlier one was.
    early: BTreeMap<usize, usize>,
    /// All patches before this one are written.
    written: usize,
    /// The caller sleeps until so many are.
    awaited: usize,
    /// The patches that were filled, by their index in the job.
    failures: Failures,
    /// `None` while a thread has it.
    lookout: Option<Lookout>,
    is_cancelled: bool,
}

impl State {
    /// Nothing that follows a failed slice is begun: it might wait as long, and fail too.
    fn next_slice(&mut self) -> Option<Slice> {
        let first = self.waiting.first_entry()?;
        let is_due = self.failed.keys().next().is_none_or(|failed| first.key() < failed);
        is_due.then(|| first.remove())
    }

    fn record(&mut self, slice: Slice, result: Result<Failures>) {
        let Range { start, end } = slice.patches;
        match result {
            Ok(failures) => {
                self.failures.extend(failures.into_iter().map(|(at, error)| (start + at, error)));
                self.early.insert(start, end);
                while let Some(end) = self.early.remove(&self.written) {
                    self.written = end;
                }
            }
            Err(error) => drop(self.failed.insert(start, (slice, error))),
        }
    }

    fn has_answer(&self) -> bool {
        self.written >= self.awaited || self.failed.contains_key(&self.written)
    }
}

struct Shared {
    job: Arc<Job>,
    state: Mutex<State>,
    has_work: Condvar,
    has_answer: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let mut state = self.lock();
        while !state.is_cancelled {
            let written = state.written;
            if let Some(mut lookout) = state.lookout.take_if(|lookout| lookout.written < written) {
                drop(state);
                // Trouble with the daemon shows again when the patches are read.
                let _ = guarded(|| lookout.advance(&self.job, written));
                state = self.lock();
                state.lookout = Some(lookout);
            } else if let Some(slice) = state.next_slice() {
                drop(state);
                let bytes = slice.patches.len() * self.job.patch_bytes;
                // SAFETY: the promise of `Crew::assign`. Its slices do not overlap, and this thread
                // alone has this one.
                let out = unsafe { std::slice::from_raw_parts_mut(slice.out.0, bytes) };
                let result = guarded(|| self.job.read(slice.patches.clone(), out));
                state = self.lock();
                state.record(slice, result);
                if state.has_answer() {
                    self.has_answer.notify_one();
                }
            } else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// A thread that died would leave the caller waiting.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Internal, "a bug in tilecache: see standard error"))
    })
}

/// Dropping it waits for its threads, which give up within a nap.
pub struct Crew {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    process: Process,
    has_reported_error: bool,
}

impl Crew {
    /// Announces the patches from `first` on, and starts the threads.
    pub fn new(job: Arc<Job>, first: usize) -> Result<Self> {
        let mut lookout = Lookout::default();
        lookout.advance(&job, first)?;
        let threads = job.threads.min((job.patches.len() - first).div_ceil(job.slice));
        let state =
            Mutex::new(State { written: first, lookout: Some(lookout), ..State::default() });
        let shared = Shared { job, state, has_work: Condvar::new(), has_answer: Condvar::new() };
        let shared = Arc::new(shared);
        let process = Process::current();
        let mut crew = Self { shared, threads: Vec::new(), process, has_reported_error: false };
        for _ in 0..threads {
            let shared = crew.shared.clone();
            let work = move || {
                let own = shared.clone();
                set_interrupt_check(Some(Box::new(move || own.lock().is_cancelled)));
                shared.work();
                set_interrupt_check(None);
            };
            match thread::spawn("tilecache-read", work) {
                Ok(thread) => crew.threads.push(thread),
                Err(_) if !crew.threads.is_empty() => break,
                Err(error) => {
                    return Err(Error::new(
                        ErrorKind::Io,
                        format!("cannot start a thread: {error}"),
                    ));
                }
            }
        }
        Ok(crew)
    }

    /// Whether this is a forked child, which has none of the threads. Only dropping is left then.
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// Has the next batch written to `out`.
    ///
    /// # Safety
    /// `out` has room for it, and nothing else uses that until [`Self::wait`] has succeeded for the
    /// batch, or the crew is dropped.
    pub unsafe fn assign(&mut self, batch: Range<usize>, out: Lent) {
        let job = &self.shared.job;
        let mut state = self.shared.lock();
        for start in batch.clone().step_by(job.slice) {
            let out = Lent(out.0.wrapping_add((start - batch.start) * job.patch_bytes));
            let patches = start..batch.end.min(start + job.slice);
            state.waiting.insert(start, Slice { patches, out });
        }
        drop(state);
        self.shared.has_work.notify_all();
    }

    /// Waits for the oldest batch that was assigned. After an error, the next call tries again.
    pub fn wait(&mut self, batch: Range<usize>) -> Result<Failures> {
        let shared = &self.shared;
        let mut state = shared.lock();
        if std::mem::take(&mut self.has_reported_error) {
            let failed = std::mem::take(&mut state.failed);
            state.waiting.extend(failed.into_iter().map(|(start, (slice, _))| (start, slice)));
            shared.has_work.notify_all();
        }
        state.awaited = batch.end;
        // The threads keep the timeout.
        loop {
            let nap = shared.has_answer.wait_timeout_while(state, NAP, |state| !state.has_answer());
            state = nap.unwrap_or_else(PoisonError::into_inner).0;
            if state.written >= batch.end {
                let later = state.failures.split_off(&batch.end);
                let own = std::mem::replace(&mut state.failures, later);
                state.awaited = usize::MAX;
                return Ok(own.into_iter().map(|(at, error)| (at - batch.start, error)).collect());
            }
            if let Some((_, error)) = state.failed.get(&state.written) {
                self.has_reported_error = true;
                return Err(error.clone());
            }
            drop(state);
            check_interrupt()?;
            state = shared.lock();
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if self.is_inherited() {
            // One of them may have held the lock at the fork.
            std::mem::forget((threads, self.shared.clone()));
            return;
        }
        self.shared.lock().is_cancelled = true;
        self.shared.has_work.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}
