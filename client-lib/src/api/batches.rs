//! The batch iterator.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};

use super::client::Client;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::loader::pool::{BufferPtr, WorkerPool};
use crate::loader::schedule::Schedule;
use crate::pixels::buffer::{check_buffer, grow_to};

/// An iterator over batches of patches, made by [`Client::batches`].
///
/// Worker threads read the next few batches into a ring of buffers, and the daemon prefetches the
/// tiles of later ones. Dropping the iterator cancels both. The iterator allocates the buffers
/// itself, unless the caller supplies them with [`Self::lend`].
pub struct Batches {
    /// Declared first, so that the workers are joined before the buffers are freed.
    pool: WorkerPool,
    schedule: Arc<Schedule>,
    /// The number of batches returned so far.
    delivered: usize,
    /// The output buffers of the next batches, in order.
    ring: VecDeque<BufferPtr>,
    /// The memory behind `ring`. Empty if the caller lends the buffers.
    owned: VecDeque<Vec<u8>>,
    /// The last buffer that `next_into` copied from, saved for reuse.
    spare: Vec<u8>,
    has_ended: bool,
}

impl Client {
    /// Starts reading `patches` in batches of `batch_size`. The last batch may be shorter.
    pub fn batches(
        &self,
        patches: Vec<Patch>,
        options: ReadOptions,
        batch_size: usize,
    ) -> Result<Batches> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        Batches::new(Schedule::new(self.daemon.clone(), patches, options, batch_size)?)
    }

    /// Like [`Self::batches`], with a size for each batch, for example so that no batch mixes
    /// slides. The `sizes` must be positive and add up to the number of patches.
    pub fn batches_of_sizes(
        &self,
        patches: Vec<Patch>,
        options: ReadOptions,
        sizes: &[usize],
    ) -> Result<Batches> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        Batches::new(Schedule::with_sizes(self.daemon.clone(), patches, options, sizes)?)
    }
}

fn mixed_buffers_error() -> Error {
    Error::invalid("an iterator writes either lent buffers or its own: do not mix the calls")
}

impl Batches {
    fn new(schedule: Schedule) -> Result<Self> {
        let schedule = Arc::new(schedule);
        let pool = WorkerPool::new(schedule.clone(), 0)?;
        let (ring, owned, spare) = (VecDeque::new(), VecDeque::new(), Vec::new());
        Ok(Self { pool, schedule, delivered: 0, ring, owned, spare, has_ended: false })
    }

    /// The number of patches in the next batch, or zero at the end.
    pub fn next_len(&self) -> usize {
        if self.has_ended { 0 } else { self.schedule.batch(self.delivered).len() }
    }

    /// The size of one patch in bytes.
    pub fn patch_bytes(&self) -> usize {
        self.schedule.patch_bytes
    }

    /// Copies the next batch to the start of `out`, or returns `None` at the end. Failures are
    /// indexed within the batch. After an error, the next call retries the same batch.
    pub fn next_into(&mut self, out: &mut [u8]) -> Result<Option<Failures>> {
        check_buffer(out.len(), self.next_len().saturating_mul(self.patch_bytes()))?;
        let Some((pixels, failures)) = self.next_owned()? else { return Ok(None) };
        out[..pixels.len()].copy_from_slice(&pixels);
        self.spare = pixels;
        Ok(Some(failures))
    }

    /// The number of patches that the next buffer passed to [`Self::lend`] must hold. Zero if the
    /// ring is full, or if every remaining batch has a buffer.
    pub fn wanted_len(&self) -> usize {
        let has_room = self.ring.len() < self.schedule.ring_len() && !self.has_ended;
        if has_room { self.schedule.batch(self.delivered + self.ring.len()).len() } else { 0 }
    }

    /// Lends `buffer` for the next batch that has none. Workers write into it, which saves a copy.
    ///
    /// # Safety
    /// Nothing else may use or free the buffer until [`Self::take_back`] has succeeded for its
    /// batch or the iterator is dropped. A forked child may continue only with its own copy of it.
    pub unsafe fn lend(&mut self, buffer: *mut [u8]) -> Result<()> {
        if !self.owned.is_empty() {
            return Err(mixed_buffers_error());
        }
        // SAFETY: `push_buffer` has the same contract as this function.
        unsafe { self.push_buffer(buffer) }
    }

    /// Waits until the oldest lent buffer holds its batch, and ends the loan. After an error the
    /// buffer stays lent, and the next call retries its batch. Returns `None` at the end.
    pub fn take_back(&mut self) -> Result<Option<Failures>> {
        match (self.next_len(), self.owned.len(), self.ring.len()) {
            (0, ..) => Ok(None),
            (_, 1.., _) => Err(mixed_buffers_error()),
            (.., 0) => Err(Error::invalid("no buffer is lent for the next batch")),
            _ => self.wait().map(Some),
        }
    }

    /// # Safety
    /// The contract of [`Self::lend`] applies.
    unsafe fn push_buffer(&mut self, buffer: *mut [u8]) -> Result<()> {
        let batch = self.schedule.batch(self.delivered + self.ring.len());
        if self.wanted_len() == 0 {
            return Err(Error::invalid("the iterator wants no buffer: it has all that it can use"));
        }
        check_buffer(buffer.len(), batch.len().saturating_mul(self.patch_bytes()))?;
        let pointer = BufferPtr(buffer.cast());
        // SAFETY: the caller guarantees exclusive use of the buffer, and its size was just checked.
        unsafe { self.pool()?.assign(batch, pointer) };
        self.ring.push_back(pointer);
        Ok(())
    }

    /// Returns the worker pool. A forked child gets a new one, which rewrites the ring's batches.
    fn pool(&mut self) -> Result<&mut WorkerPool> {
        if self.pool.is_inherited() {
            let first = self.schedule.batch(self.delivered).start;
            self.pool = WorkerPool::new(self.schedule.clone(), first)?;
            for (number, &pointer) in (self.delivered..).zip(&self.ring) {
                // SAFETY: the buffers are still lent, and this process has none of the old threads.
                unsafe { self.pool.assign(self.schedule.batch(number), pointer) };
            }
        }
        Ok(&mut self.pool)
    }

    fn wait(&mut self) -> Result<Failures> {
        let batch = self.schedule.batch(self.delivered);
        let failures = self.pool()?.wait(batch)?;
        self.ring.pop_front();
        self.delivered += 1;
        Ok(failures)
    }

    fn next_owned(&mut self) -> Result<Option<(Vec<u8>, Failures)>> {
        if self.owned.len() != self.ring.len() {
            return Err(mixed_buffers_error());
        }
        if self.next_len() == 0 {
            return Ok(None);
        }
        while let count @ 1.. = self.wanted_len() {
            let bytes = count.saturating_mul(self.patch_bytes());
            let mut pixels = std::mem::take(&mut self.spare);
            pixels.truncate(bytes);
            grow_to(&mut pixels, bytes)?;
            let buffer = std::ptr::slice_from_raw_parts_mut(pixels.as_mut_ptr(), bytes);
            // SAFETY: the buffer stays unused in `owned` until it is written or the pool is gone.
            unsafe { self.push_buffer(buffer) }?;
            self.owned.push_back(pixels);
        }
        let failures = self.wait()?;
        Ok(self.owned.pop_front().map(|pixels| (pixels, failures)))
    }
}

impl Iterator for Batches {
    type Item = Result<(Vec<u8>, Failures)>;

    /// Returns the next batch in a new buffer. An error ends the iteration.
    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        self.next_owned().inspect_err(|_| self.has_ended = true).transpose()
    }
}
