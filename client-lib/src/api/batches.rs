//! Batches in order, with the next ones being read meanwhile.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};

use super::client::Client;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::loader::crew::{Crew, Lent};
use crate::loader::job::Job;
use crate::pixels::buffer::{check_buffer, sized};

/// Reads patches batch by batch. Threads of its own write the next few batches into a ring of
/// buffers, and the daemon decodes ahead of them, behind all demand. Dropping it cancels both.
///
/// The ring's buffers are its own, unless the caller lends them: see [`Self::lend`].
pub struct Batches {
    /// It comes first, so that its threads have ended when the buffers are freed.
    crew: Crew,
    job: Arc<Job>,
    /// The batches that were handed out.
    delivered: usize,
    /// The buffers of the next ones.
    ring: VecDeque<Lent>,
    /// Their memory, unless that is the caller's.
    own: VecDeque<Vec<u8>>,
    /// A buffer of its own that is free again.
    spare: Vec<u8>,
    has_ended: bool,
}

impl Client {
    /// Starts to read `patches` in batches of `batch_size`. The last may be shorter.
    pub fn batches(
        &self,
        patches: Vec<Patch>,
        options: ReadOptions,
        batch_size: usize,
    ) -> Result<Batches> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        Batches::new(Job::new(self.daemon.clone(), patches, options, batch_size)?)
    }

    /// The same, in batches of these `sizes`, as when none may mix slides.
    pub fn batches_of_sizes(
        &self,
        patches: Vec<Patch>,
        options: ReadOptions,
        sizes: &[usize],
    ) -> Result<Batches> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        Batches::new(Job::with_sizes(self.daemon.clone(), patches, options, sizes)?)
    }
}

fn mixed_calls() -> Error {
    Error::invalid("an iterator writes either lent buffers or its own: do not mix the calls")
}

impl Batches {
    fn new(job: Job) -> Result<Self> {
        let job = Arc::new(job);
        Ok(Self {
            crew: Crew::new(job.clone(), 0)?,
            job,
            delivered: 0,
            ring: VecDeque::new(),
            own: VecDeque::new(),
            spare: Vec::new(),
            has_ended: false,
        })
    }

    /// The number of patches in the next batch: zero at the end.
    pub fn next_len(&self) -> usize {
        if self.has_ended { 0 } else { self.job.batch(self.delivered).len() }
    }

    /// The size of one patch in bytes.
    pub fn patch_bytes(&self) -> usize {
        self.job.patch_bytes
    }

    /// Copies the next batch to the start of `out`. Failures are numbered within the batch. After
    /// an error the same batch is next again.
    pub fn next_into(&mut self, out: &mut [u8]) -> Result<Option<Failures>> {
        check_buffer(out.len(), self.next_len().saturating_mul(self.patch_bytes()))?;
        let Some((pixels, failures)) = self.next_own()? else { return Ok(None) };
        out[..pixels.len()].copy_from_slice(&pixels);
        self.spare = pixels;
        Ok(Some(failures))
    }

    /// The number of patches that the next buffer to be lent takes: zero if the ring is full, or
    /// if all batches have one.
    pub fn wanted_len(&self) -> usize {
        let has_room = self.ring.len() < self.job.depth() && !self.has_ended;
        if has_room { self.job.batch(self.delivered + self.ring.len()).len() } else { 0 }
    }

    /// Has the first batch that lacks a buffer written straight into `buffer`, which saves a copy.
    ///
    /// # Safety
    /// Nothing else uses or frees the buffer until [`Self::take_back`] has succeeded for its batch,
    /// or the iterator is dropped. A forked child may go on only if it has its own copy of it.
    pub unsafe fn lend(&mut self, buffer: *mut [u8]) -> Result<()> {
        if !self.own.is_empty() {
            return Err(mixed_calls());
        }
        // SAFETY: the caller's promise.
        unsafe { self.add_to_ring(buffer) }
    }

    /// Waits until the oldest lent buffer has its batch, and gives it back for good. After an
    /// error it stays lent, and its batch is next again. `None` at the end.
    pub fn take_back(&mut self) -> Result<Option<Failures>> {
        match (self.next_len(), self.own.len(), self.ring.len()) {
            (0, ..) => Ok(None),
            (_, 1.., _) => Err(mixed_calls()),
            (.., 0) => Err(Error::invalid("no buffer is lent for the next batch")),
            _ => self.wait().map(Some),
        }
    }

    /// # Safety
    /// As for [`Self::lend`].
    unsafe fn add_to_ring(&mut self, buffer: *mut [u8]) -> Result<()> {
        let batch = self.job.batch(self.delivered + self.ring.len());
        if self.wanted_len() == 0 {
            return Err(Error::invalid("the iterator wants no buffer just now"));
        }
        check_buffer(buffer.len(), batch.len().saturating_mul(self.patch_bytes()))?;
        let lent = Lent(buffer.cast());
        // SAFETY: the caller's promise, and the check.
        unsafe { self.crew()?.assign(batch, lent) };
        self.ring.push_back(lent);
        Ok(())
    }

    /// In a forked child, a new crew writes the ring's batches again.
    fn crew(&mut self) -> Result<&mut Crew> {
        if self.crew.is_inherited() {
            self.crew = Crew::new(self.job.clone(), self.job.batch(self.delivered).start)?;
            for (number, &lent) in (self.delivered..).zip(&self.ring) {
                // SAFETY: they are still lent, and the old crew does not exist here.
                unsafe { self.crew.assign(self.job.batch(number), lent) };
            }
        }
        Ok(&mut self.crew)
    }

    fn wait(&mut self) -> Result<Failures> {
        let batch = self.job.batch(self.delivered);
        let failures = self.crew()?.wait(batch)?;
        self.ring.pop_front();
        self.delivered += 1;
        Ok(failures)
    }

    fn next_own(&mut self) -> Result<Option<(Vec<u8>, Failures)>> {
        if self.own.len() != self.ring.len() {
            return Err(mixed_calls());
        }
        if self.next_len() == 0 {
            return Ok(None);
        }
        while let count @ 1.. = self.wanted_len() {
            let bytes = count.saturating_mul(self.patch_bytes());
            let mut pixels = std::mem::take(&mut self.spare);
            pixels.truncate(bytes);
            sized(&mut pixels, bytes)?;
            let buffer = std::ptr::slice_from_raw_parts_mut(pixels.as_mut_ptr(), bytes);
            // SAFETY: `own` keeps it, untouched, until its batch is written or the crew is gone.
            unsafe { self.add_to_ring(buffer) }?;
            self.own.push_back(pixels);
        }
        let failures = self.wait()?;
        Ok(self.own.pop_front().map(|pixels| (pixels, failures)))
    }
}

impl Iterator for Batches {
    type Item = Result<(Vec<u8>, Failures)>;

    /// The next batch in a new buffer. An error ends the iteration.
    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        self.next_own().inspect_err(|_| self.has_ended = true).transpose()
    }
}
