//! The worker threads that read a pipeline's batches, one slice at a time, into borrowed buffers.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;

use tilecache_protocol::activity::Activity;
use tilecache_protocol::fork::Process;
use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::{Error, ErrorKind, Result};

use super::batch::{Batch, BatchOutput};
use super::pacing::Pacing;
use super::prefetcher::Prefetcher;
use crate::geometry::patch::Failures;
use crate::transport::connection::{Channel, Connection};
use crate::transport::daemon::Daemon;
use crate::transport::thread;
use crate::transport::wait::{POLL_INTERVAL, check_interrupt, set_interrupt_check};

/// The start of an output buffer that a worker pool has borrowed.
#[derive(Clone, Copy)]
pub struct BufferPtr(pub *mut u8);

// SAFETY: a part of a buffer is written only by the thread that holds its `Slice`.
unsafe impl Send for BufferPtr {}
// SAFETY: a shared reference exposes only the address, not the memory behind it.
unsafe impl Sync for BufferPtr {}

/// A worker's unit of work: all the outputs of consecutive samples of one batch.
struct Slice {
    batch: Arc<Batch>,
    /// The samples' indexes within the batch.
    indexes: Range<usize>,
    /// The whole batch's buffer for each view of each output.
    buffers: Arc<[BufferPtr]>,
}

impl Slice {
    fn samples(&self) -> Range<u64> {
        let number = |index: usize| self.batch.samples.start + index as u64;
        number(self.indexes.start)..number(self.indexes.end)
    }

    /// Writes the samples. A sample with several failed outputs gets the first one's error.
    fn read(&self, daemon: &Daemon) -> Result<Failures> {
        let mut failures = Failures::new();
        let mut buffers = self.buffers.iter();
        for BatchOutput { patches, spec, view_bytes } in &self.batch.outputs {
            let samples = (&patches[self.indexes.clone()], self.batch.keys(self.indexes.clone()));
            let part = |(bytes, buffer): (&usize, &BufferPtr)| {
                let start = buffer.0.wrapping_add(self.indexes.start * bytes);
                // SAFETY: the caller of `WorkerPool::assign` guarantees the buffer. Slices do not
                // overlap, and only this thread holds this slice.
                unsafe { std::slice::from_raw_parts_mut(start, self.indexes.len() * bytes) }
            };
            let mut outs: Vec<_> = view_bytes.iter().zip(&mut buffers).map(part).collect();
            let read = |connection: &mut Connection| {
                connection.state.set_activity(Activity::ReadAhead { is_waiting: false });
                spec.read(daemon, connection, samples, view_bytes, &mut outs)
            };
            for (index, error) in daemon.with_connection(read)? {
                failures.entry(index).or_insert(error);
            }
        }
        Ok(failures)
    }
}

/// The pool's queues, keyed by each slice's first sample. A slice being read is in none of them.
#[derive(Default)]
struct PoolState {
    queued: BTreeMap<u64, Slice>,
    failed: BTreeMap<u64, (Slice, Error)>,
    /// The end of each slice that finished before an earlier slice did.
    finished_early: BTreeMap<u64, u64>,
    /// All samples before this number are written.
    written: u64,
    /// Wake the consumer when `written` reaches this number.
    awaited: u64,
    /// The samples that failed and were filled, by their number.
    failures: BTreeMap<u64, Error>,
    /// The batches that are not yet wholly written.
    unwritten: VecDeque<Arc<Batch>>,
    prefetch_distance: u64,
    /// The prefetcher, or `None` while a worker is running it.
    prefetcher: Option<Prefetcher>,
    /// The prefetcher's connection, on which the consumer tells the daemon when it waits.
    channel: Weak<Channel>,
    is_finished: bool,
    is_cancelled: bool,
}

impl PoolState {
    /// Takes the next slice, unless an earlier one failed: the next might time out in the same way.
    fn next_slice(&mut self) -> Option<Slice> {
        let first = self.queued.first_entry()?;
        let is_due = self.failed.keys().next().is_none_or(|failed| first.key() < failed);
        is_due.then(|| first.remove())
    }

    /// The samples whose tiles should be prefetched now.
    fn prefetch_range(&self) -> Range<u64> {
        let pushed = self.unwritten.back().map_or(self.written, |batch| batch.samples.end);
        self.written..pushed.min(self.written + self.prefetch_distance)
    }

    fn record(&mut self, slice: Slice, result: Result<Failures>) {
        let Range { start, end } = slice.samples();
        match result {
            Ok(failures) => {
                let numbered = failures.into_iter().map(|(at, error)| (start + at as u64, error));
                self.failures.extend(numbered);
                self.finished_early.insert(start, end);
                while let Some(end) = self.finished_early.remove(&self.written) {
                    self.written = end;
                }
                let done = self.unwritten.partition_point(|it| it.samples.end <= self.written);
                self.unwritten.drain(..done);
            }
            Err(error) => drop(self.failed.insert(start, (slice, error))),
        }
    }

    fn put_back(&mut self, prefetcher: Prefetcher) {
        self.channel = prefetcher.channel();
        self.prefetcher = Some(prefetcher);
    }

    fn has_result(&self) -> bool {
        self.written >= self.awaited || self.failed.contains_key(&self.written)
    }

    /// Whether all of a finished pipeline's samples are written.
    fn is_drained(&self) -> bool {
        self.is_finished && self.unwritten.is_empty()
    }
}

struct SharedPool {
    daemon: Arc<Daemon>,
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
        while !state.is_cancelled && !state.is_drained() {
            let wanted = state.prefetch_range();
            if let Some(mut prefetcher) = state.prefetcher.take_if(|it| it.range != wanted) {
                let is_near = |batch: &&Arc<Batch>| batch.samples.start <= wanted.end;
                let batches: Vec<_> = state.unwritten.iter().take_while(is_near).cloned().collect();
                drop(state);
                // Ignore prefetch errors: reading the patches will report the same problem.
                let _ = catch_panic(|| prefetcher.advance(&self.daemon, &batches, wanted));
                state = self.lock();
                state.put_back(prefetcher);
            } else if let Some(slice) = state.next_slice() {
                drop(state);
                let result = catch_panic(|| slice.read(&self.daemon));
                state = self.lock();
                state.record(slice, result);
                if state.has_result() {
                    self.result_ready.notify_one();
                }
            } else {
                state = self.work_ready.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
        // Closing the prefetcher's connection releases the tiles that the daemon holds for it.
        state.prefetcher = None;
        self.work_ready.notify_all();
    }
}

/// Turns a panic into an error, because a dead worker would leave the consumer waiting for ever.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Internal, "a bug in tilecache: see standard error"))
    })
}

/// A pipeline's worker threads. Drop cancels and joins them; waiting workers poll every 50 ms.
pub struct WorkerPool {
    shared: Arc<SharedPool>,
    threads: Vec<JoinHandle<()>>,
    process: Process,
    has_reported_error: bool,
}

impl WorkerPool {
    /// Makes a pool whose first batch will start at sample `first`. Threads start as work arrives.
    pub fn new(daemon: Arc<Daemon>, first: u64) -> Self {
        let prefetcher = Some(Prefetcher::default());
        let state = Mutex::new(PoolState { written: first, prefetcher, ..PoolState::default() });
        let (work_ready, result_ready) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(SharedPool { daemon, state, work_ready, result_ready });
        Self { shared, threads: Vec::new(), process: Process::current(), has_reported_error: false }
    }

    fn spawn(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let work = move || {
            let captured = shared.clone();
            set_interrupt_check(Some(Box::new(move || captured.lock().is_cancelled)));
            shared.work();
            set_interrupt_check(None);
        };
        let thread = thread::spawn("tilecache-read", work);
        self.threads.push(thread.map_err(|error| Error::io("start a thread", error))?);
        Ok(())
    }

    /// Whether this is a forked child, which has no workers and may only drop the pool.
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// Adds the next batch, whose tiles a started pool prefetches before it has buffers.
    pub fn push(&mut self, batch: Arc<Batch>, pacing: &Pacing) {
        let mut state = self.shared.lock();
        let before = state.prefetch_range();
        state.unwritten.push_back(batch);
        state.prefetch_distance = pacing.prefetch_distance();
        if state.prefetch_range() != before {
            self.shared.work_ready.notify_one();
        }
    }

    /// Sends the first prefetches from this thread, so that they precede every read, and starts the
    /// first worker. Does nothing if the pool has started, or has no batch.
    pub fn start(&mut self) -> Result<()> {
        let mut state = self.shared.lock();
        if !self.threads.is_empty() || state.unwritten.is_empty() {
            return Ok(());
        }
        let (batches, wanted) = (Vec::from(state.unwritten.clone()), state.prefetch_range());
        let mut prefetcher = state.prefetcher.take().unwrap_or_default();
        drop(state);
        let sent = prefetcher.advance(&self.shared.daemon, &batches, wanted);
        self.shared.lock().put_back(prefetcher);
        sent.and_then(|()| self.spawn())
    }

    /// Lets the workers exit once they have written the batches that were pushed.
    pub fn finish(&mut self) {
        self.shared.lock().is_finished = true;
        self.shared.work_ready.notify_all();
    }

    /// Queues the oldest pushed batch that has no buffers, to be written to `buffers`.
    ///
    /// # Safety
    /// Each buffer must have room for its view, and nothing else may use that memory until
    /// [`Self::wait`] has succeeded for the batch or the pool is dropped.
    pub unsafe fn assign(
        &mut self,
        batch: &Arc<Batch>,
        buffers: &Arc<[BufferPtr]>,
        pacing: &Pacing,
    ) {
        let slice_len = pacing.slice_len();
        let mut state = self.shared.lock();
        for start in (0..batch.len()).step_by(slice_len) {
            let indexes = start..batch.len().min(start + slice_len);
            let slice = Slice { batch: batch.clone(), indexes, buffers: buffers.clone() };
            state.queued.insert(slice.samples().start, slice);
        }
        drop(state);
        self.shared.work_ready.notify_all();
        let threads = pacing.threads.min(self.threads.len() + batch.len().div_ceil(slice_len));
        // If the system refuses a thread, the earlier ones do its work.
        while self.threads.len() < threads && self.spawn().is_ok() {}
    }

    /// Waits for the oldest assigned batch. After an error, the next call retries failed slices.
    pub fn wait(&mut self, batch: &Batch) -> Result<Failures> {
        let Range { start, end } = batch.samples;
        let shared = &self.shared;
        let mut state = shared.lock();
        if std::mem::take(&mut self.has_reported_error) {
            let failed = std::mem::take(&mut state.failed);
            state.queued.extend(failed.into_iter().map(|(start, (slice, _))| (start, slice)));
            shared.work_ready.notify_all();
        }
        state.awaited = end;
        // No timeout is needed here, because each worker's read has one.
        loop {
            let is_pending = |state: &mut PoolState| !state.has_result();
            let channel = state.channel.upgrade();
            let report =
                |awaits| channel.iter().for_each(|it| it.mailbox.set(Counter::AwaitsBatch, awaits));
            report(1);
            let waited = shared.result_ready.wait_timeout_while(state, POLL_INTERVAL, is_pending);
            report(0);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if state.written >= end {
                let later = state.failures.split_off(&end);
                let failures = std::mem::replace(&mut state.failures, later).into_iter();
                state.awaited = u64::MAX;
                return Ok(failures.map(|(at, error)| ((at - start) as usize, error)).collect());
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
