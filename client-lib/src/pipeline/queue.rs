//! The consumer's side of a pipeline: its queue of batches, and the buffers that it has borrowed.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};
use tilecache_transforms::check_buffer;

use super::batch::{Batch, SampleSpec};
use super::pacing::{MAX_RING_BYTES, Pacing};
use super::pool::{BufferPtr, WorkerPool};
use crate::geometry::patch::{Failures, Patch};
use crate::transport::daemon::Daemon;

/// The batches that have been pushed and not yet taken back, and their workers.
pub struct BatchQueue {
    pool: WorkerPool,
    daemon: Arc<Daemon>,
    spec: SampleSpec,
    pacing: Pacing,
    batches: VecDeque<Arc<Batch>>,
    /// The lent buffers of the first few `batches`, with one buffer for each view.
    ring: VecDeque<Arc<[BufferPtr]>>,
    /// The number of samples pushed so far.
    pushed: u64,
    is_finished: bool,
}

impl BatchQueue {
    pub fn new(daemon: Arc<Daemon>, spec: SampleSpec, max_threads: usize) -> Result<Self> {
        if spec.outputs.is_empty() {
            return Err(Error::invalid("a sample needs at least one output"));
        }
        Ok(Self {
            pool: WorkerPool::new(daemon.clone(), 0),
            daemon,
            spec,
            pacing: Pacing::new(max_threads),
            batches: VecDeque::new(),
            ring: VecDeque::new(),
            pushed: 0,
            is_finished: false,
        })
    }

    /// The number of samples that have been taken back.
    fn delivered(&self) -> u64 {
        self.batches.front().map_or(self.pushed, |batch| batch.samples.start)
    }

    pub fn has_room(&self) -> bool {
        !self.is_finished && self.pushed - self.delivered() < self.pacing.queue_len()
    }

    pub fn push(
        &mut self,
        patches: Vec<Vec<Patch>>,
        keys: Vec<u64>,
        in_blocks: bool,
    ) -> Result<()> {
        if self.is_finished {
            return Err(Error::invalid("the pipeline is finished, and takes no more batches"));
        }
        let batch = Arc::new(Batch::new(&self.spec, self.pushed, patches, keys, in_blocks)?);
        self.pacing.observe(&batch);
        self.restart_if_forked()?;
        self.pool.push(batch.clone(), &self.pacing);
        self.pushed = batch.samples.end;
        self.batches.push_back(batch);
        Ok(())
    }

    /// Starts prefetching the queued batches. The first loan of buffers does so too.
    pub fn start(&mut self) -> Result<()> {
        self.restart_if_forked()?;
        self.pool.start()
    }

    pub fn finish(&mut self) {
        self.is_finished = true;
        if !self.pool.is_inherited() {
            self.pool.finish();
        }
    }

    pub fn next_len(&self) -> usize {
        self.batches.front().map_or(0, |batch| batch.len())
    }

    /// The first batch without buffers, if the ring has room for it.
    pub fn wanted(&self) -> Option<&Arc<Batch>> {
        let lent = self.ring.len();
        let buffers = self.batches.iter().take(lent + 1).flat_map(|batch| batch.buffer_bytes());
        let fits = buffers.fold(0, usize::saturating_add) <= MAX_RING_BYTES;
        self.batches.get(lent).filter(|_| lent == 0 || (fits && lent < self.pacing.ring_len()))
    }

    /// # Safety
    /// Nothing else may use or free the buffers until [`Self::take_back`] has succeeded for their
    /// batch or the queue is dropped.
    pub unsafe fn lend(&mut self, buffers: &[*mut [u8]]) -> Result<()> {
        let message = "the pipeline wants no buffer: it has all that it can use";
        let batch = self.wanted().ok_or_else(|| Error::invalid(message))?.clone();
        if buffers.len() != batch.buffer_bytes().count() {
            return Err(Error::invalid("lend one buffer for each view of each output"));
        }
        for (buffer, bytes) in buffers.iter().zip(batch.buffer_bytes()) {
            check_buffer(buffer.len(), bytes)?;
        }
        let pointers: Arc<[_]> = buffers.iter().map(|buffer| BufferPtr(buffer.cast())).collect();
        self.start()?;
        // SAFETY: the caller guarantees exclusive use of the buffers, whose sizes were just
        // checked.
        unsafe { self.pool.assign(&batch, &pointers, &self.pacing) };
        self.ring.push_back(pointers);
        Ok(())
    }

    pub fn take_back(&mut self) -> Result<Option<Failures>> {
        let Some(batch) = self.batches.front().cloned() else { return Ok(None) };
        if self.ring.is_empty() {
            return Err(Error::invalid("no buffer is lent for the next batch"));
        }
        self.restart_if_forked()?;
        let failures = self.pool.wait(&batch)?;
        self.batches.pop_front();
        self.ring.pop_front();
        Ok(Some(failures))
    }

    /// Gives a forked child a new pool, which writes the ring's batches again.
    fn restart_if_forked(&mut self) -> Result<()> {
        if !self.pool.is_inherited() {
            return Ok(());
        }
        let mut pool = WorkerPool::new(self.daemon.clone(), self.delivered());
        for batch in &self.batches {
            pool.push(batch.clone(), &self.pacing);
        }
        pool.start()?;
        for (batch, buffers) in self.batches.iter().zip(&self.ring) {
            // SAFETY: the buffers are still lent, and this process has none of the old threads.
            unsafe { pool.assign(batch, buffers, &self.pacing) };
        }
        if self.is_finished {
            pool.finish();
        }
        self.pool = pool;
        Ok(())
    }
}
