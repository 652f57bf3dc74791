//! The worker threads that read an iterator's batches, one slice at a time, into borrowed buffers.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use tilecache_protocol::fork::Process;
use tilecache_protocol::{Error, ErrorKind, Result};

use super::prefetcher::Prefetcher;
use super::schedule::Schedule;
use crate::geometry::patch::Failures;
use crate::transport::thread;
use crate::transport::wait::{POLL_INTERVAL, check_interrupt, set_interrupt_check};

/// The start of an output buffer that a worker pool has borrowed.
#[derive(Clone, Copy)]
pub struct BufferPtr(pub *mut u8);

// SAFETY: only the thread that holds a `Slice` dereferences its pointer: see `WorkerPool::assign`.
unsafe impl Send for BufferPtr {}
// SAFETY: a shared reference exposes only the address, not the memory behind it.
unsafe impl Sync for BufferPtr {}

/// A worker's unit of work: consecutive patches of one batch, and their output buffer.
struct Slice {
    patches: Range<usize>,
    out: BufferPtr,
}

/// The pool's queues, keyed by each slice's first patch. A slice being read is in none of them.
#[derive(Default)]
struct PoolState {
    queued: BTreeMap<usize, Slice>,
    failed: BTreeMap<usize, (Slice, Error)>,
    /// The end of each slice that finished before an earlier slice did.
    finished_early: BTreeMap<usize, usize>,
    /// All patches before this index are written.
    written: usize,
    /// Wake the consumer when `written` reaches this index.
    awaited: usize,
    /// The patches that failed and were filled, by their index in the whole iteration.
    failures: Failures,
    /// The prefetcher, or `None` while a worker is running it.
    prefetcher: Option<Prefetcher>,
    is_cancelled: bool,
}

impl PoolState {
    /// Takes the next slice, unless an earlier one failed: the next might time out in the same way.
    fn next_slice(&mut self) -> Option<Slice> {
        let first = self.queued.first_entry()?;
        let is_due = self.failed.keys().next().is_none_or(|failed| first.key() < failed);
        is_due.then(|| first.remove())
    }

    fn record(&mut self, slice: Slice, result: Result<Failures>) {
        let Range { start, end } = slice.patches;
        match result {
            Ok(failures) => {
                self.failures.extend(failures.into_iter().map(|(at, error)| (start + at, error)));
                self.finished_early.insert(start, end);
                while let Some(end) = self.finished_early.remove(&self.written) {
                    self.written = end;
                }
            }
            Err(error) => drop(self.failed.insert(start, (slice, error))),
        }
    }

    fn has_result(&self) -> bool {
        self.written >= self.awaited || self.failed.contains_key(&self.written)
    }
}

struct SharedPool {
    schedule: Arc<Schedule>,
    state: Mutex<PoolState>,
    work_ready: Condvar,
    result_ready: Condvar,
}

impl SharedPool {
    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let mut state = self.lock();
        while !state.is_cancelled {
            let written = state.written;
            if let Some(mut prefetcher) = state.prefetcher.take_if(|it| it.written < written) {
                drop(state);
                // Ignore prefetch errors: reading the patches will report the same problem.
                let _ = catch_panic(|| prefetcher.advance(&self.schedule, written));
                state = self.lock();
                state.prefetcher = Some(prefetcher);
            } else if let Some(slice) = state.next_slice() {
                drop(state);
                let bytes = slice.patches.len() * self.schedule.patch_bytes;
                // SAFETY: the caller of `WorkerPool::assign` guarantees the buffer. Slices do not
                // overlap, and only this thread holds this slice.
                let out = unsafe { std::slice::from_raw_parts_mut(slice.out.0, bytes) };
                let result = catch_panic(|| self.schedule.read(slice.patches.clone(), out));
                state = self.lock();
                state.record(slice, result);
                if state.has_result() {
                    self.result_ready.notify_one();
                }
            } else {
                state = self.work_ready.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// Turns a panic into an error, because a dead worker would leave the consumer waiting for ever.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Internal, "a bug in tilecache: see standard error"))
    })
}

/// An iterator's worker threads. Drop cancels and joins them; waiting workers poll every 50 ms.
pub struct WorkerPool {
    shared: Arc<SharedPool>,
    threads: Vec<JoinHandle<()>>,
    process: Process,
    has_reported_error: bool,
}

impl WorkerPool {
    /// Starts prefetching at patch number `first`, and spawns the workers.
    pub fn new(schedule: Arc<Schedule>, first: usize) -> Result<Self> {
        let mut prefetcher = Prefetcher::default();
        prefetcher.advance(&schedule, first)?;
        let threads =
            schedule.threads.min((schedule.patches.len() - first).div_ceil(schedule.slice_len));
        let prefetcher = Some(prefetcher);
        let state = Mutex::new(PoolState { written: first, prefetcher, ..PoolState::default() });
        let (work_ready, result_ready) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(SharedPool { schedule, state, work_ready, result_ready });
        let process = Process::current();
        let mut pool = Self { shared, threads: Vec::new(), process, has_reported_error: false };
        for _ in 0..threads {
            let shared = pool.shared.clone();
            let work = move || {
                let captured = shared.clone();
                set_interrupt_check(Some(Box::new(move || captured.lock().is_cancelled)));
                shared.work();
                set_interrupt_check(None);
            };
            match thread::spawn("tilecache-read", work) {
                Ok(thread) => pool.threads.push(thread),
                Err(_) if !pool.threads.is_empty() => break,
                Err(error) => return Err(Error::io("start a thread", error)),
            }
        }
        Ok(pool)
    }

    /// Whether this is a forked child, which has no workers and may only drop the pool.
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// Queues the next batch, to be written to `out`.
    ///
    /// # Safety
    /// `out` must have room for the batch, and nothing else may use that memory until
    /// [`Self::wait`] has succeeded for the batch or the pool is dropped.
    pub unsafe fn assign(&mut self, batch: Range<usize>, out: BufferPtr) {
        let schedule = &self.shared.schedule;
        let mut state = self.shared.lock();
        for start in batch.clone().step_by(schedule.slice_len) {
            let out = BufferPtr(out.0.wrapping_add((start - batch.start) * schedule.patch_bytes));
            let patches = start..batch.end.min(start + schedule.slice_len);
            state.queued.insert(start, Slice { patches, out });
        }
        drop(state);
        self.shared.work_ready.notify_all();
    }

    /// Waits for the oldest assigned batch. After an error, the next call retries failed slices.
    pub fn wait(&mut self, batch: Range<usize>) -> Result<Failures> {
        let shared = &self.shared;
        let mut state = shared.lock();
        if std::mem::take(&mut self.has_reported_error) {
            let failed = std::mem::take(&mut state.failed);
            state.queued.extend(failed.into_iter().map(|(start, (slice, _))| (start, slice)));
            shared.work_ready.notify_all();
        }
        state.awaited = batch.end;
        // No timeout is needed here, because each worker's read has one.
        loop {
            let is_pending = |state: &mut PoolState| !state.has_result();
            let waited = shared.result_ready.wait_timeout_while(state, POLL_INTERVAL, is_pending);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if state.written >= batch.end {
                let later = state.failures.split_off(&batch.end);
                let failures = std::mem::replace(&mut state.failures, later).into_iter();
                state.awaited = usize::MAX;
                return Ok(failures.map(|(at, error)| (at - batch.start, error)).collect());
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

impl Drop for WorkerPool {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if self.is_inherited() {
            // A worker may have held the lock at the fork, so leak the shared state.
            std::mem::forget((threads, self.shared.clone()));
            return;
        }
        self.shared.lock().is_cancelled = true;
        self.shared.work_ready.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}
