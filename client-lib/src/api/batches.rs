//! The batch iterator: a pipeline that is fed from a fixed list of patches.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::vec;

use tilecache_protocol::{Error, Result};
use tilecache_transforms::{check_buffer, grow_to};

use super::client::Client;
use super::pipeline::Pipeline;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::pipeline::batch::SampleSpec;
use crate::pixels::batch::patch_bytes;
use crate::pixels::output::Output;

/// An iterator over batches of patches, made by [`Client::batches`].
///
/// Worker threads read the next few batches into a ring of buffers, and the daemon prefetches the
/// tiles of later ones. Dropping the iterator cancels both. The iterator allocates the buffers
/// itself, unless the caller supplies them with [`Self::lend`].
pub struct Batches {
    /// Declared first, so that the workers are joined before the buffers are freed.
    pipeline: Pipeline,
    /// The patches that are not in the pipeline yet, and the sizes of their batches.
    patches: vec::IntoIter<Patch>,
    sizes: vec::IntoIter<usize>,
    patch_bytes: usize,
    /// The iterator's own buffers that the pipeline has borrowed, oldest first.
    owned: VecDeque<Vec<u8>>,
    /// The number of the caller's buffers that the pipeline has borrowed.
    lent: usize,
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
        if batch_size == 0 {
            return Err(Error::invalid("the batch size must be positive"));
        }
        let sizes: Vec<_> = patches.chunks(batch_size).map(<[Patch]>::len).collect();
        self.batches_of_sizes(patches, options, &sizes)
    }

    /// Like [`Self::batches`], with a size for each batch, for example so that no batch mixes
    /// slides. The `sizes` must be positive and add up to the number of patches.
    pub fn batches_of_sizes(
        &self,
        patches: Vec<Patch>,
        options: ReadOptions,
        sizes: &[usize],
    ) -> Result<Batches> {
        let total = sizes.iter().copied().fold(0, usize::saturating_add);
        if sizes.contains(&0) || total != patches.len() {
            return Err(Error::invalid("the sizes must be positive, and add up to the patches"));
        }
        self.bind(patches.iter().map(|patch| &patch.image))?;
        let mut batches = Batches {
            patch_bytes: patch_bytes(&patches, &options)?,
            pipeline: self.pipeline(SampleSpec::new(vec![Output::new(options, None)]), None)?,
            patches: patches.into_iter(),
            sizes: Vec::from(sizes).into_iter(),
            owned: VecDeque::new(),
            lent: 0,
            spare: Vec::new(),
            has_ended: false,
        };
        batches.feed()?;
        batches.pipeline.queue.start().map(|()| batches)
    }
}

fn mixed_buffers_error() -> Error {
    Error::invalid("an iterator writes either lent buffers or its own: do not mix the calls")
}

impl Batches {
    /// Pushes batches while the pipeline has room. After an error, no batch has been lost.
    fn feed(&mut self) -> Result<()> {
        while self.pipeline.has_room() {
            let Some(&size) = self.sizes.as_slice().first() else {
                self.pipeline.finish();
                break;
            };
            self.pipeline.push(
                vec![self.patches.as_slice()[..size].to_vec()],
                Vec::new(),
                false,
            )?;
            self.sizes.next();
            self.patches.nth(size - 1);
        }
        Ok(())
    }

    /// The number of patches in the next batch, or zero at the end.
    pub fn next_len(&self) -> usize {
        if self.has_ended { 0 } else { self.pipeline.next_len() }
    }

    /// The size of one patch in bytes.
    pub fn patch_bytes(&self) -> usize {
        self.patch_bytes
    }

    /// Copies the next batch to the start of `out`, or returns `None` at the end. Failures are
    /// indexed within the batch. After an error, the next call retries the same batch.
    pub fn next_into(&mut self, out: &mut [u8]) -> Result<Option<Failures>> {
        check_buffer(out.len(), self.next_len().saturating_mul(self.patch_bytes))?;
        let Some((pixels, failures)) = self.next_owned()? else { return Ok(None) };
        out[..pixels.len()].copy_from_slice(&pixels);
        self.spare = pixels;
        Ok(Some(failures))
    }

    /// The number of patches that the next buffer passed to [`Self::lend`] must hold. Zero if the
    /// ring is full, or if every remaining batch has a buffer.
    pub fn wanted_len(&self) -> usize {
        if self.has_ended { 0 } else { self.pipeline.wanted_len() }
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
        // SAFETY: the pipeline has the same contract as this function.
        unsafe { self.pipeline.lend(&[buffer]) }?;
        self.lent += 1;
        Ok(())
    }

    /// Waits until the oldest lent buffer holds its batch, and ends the loan. After an error the
    /// buffer stays lent, and the next call retries its batch. Returns `None` at the end.
    pub fn take_back(&mut self) -> Result<Option<Failures>> {
        if self.next_len() == 0 {
            return Ok(None);
        }
        if !self.owned.is_empty() {
            return Err(mixed_buffers_error());
        }
        self.feed()?;
        self.pipeline.take_back().inspect(|_| self.lent -= 1)
    }

    fn next_owned(&mut self) -> Result<Option<(Vec<u8>, Failures)>> {
        if self.lent > 0 {
            return Err(mixed_buffers_error());
        }
        if self.next_len() == 0 {
            return Ok(None);
        }
        self.feed()?;
        while let count @ 1.. = self.wanted_len() {
            let bytes = count.saturating_mul(self.patch_bytes);
            let mut pixels = std::mem::take(&mut self.spare);
            pixels.truncate(bytes);
            grow_to(&mut pixels, bytes)?;
            let buffer = std::ptr::slice_from_raw_parts_mut(pixels.as_mut_ptr(), bytes);
            // SAFETY: the buffer stays unused in `owned` until it is written or the pool is gone.
            unsafe { self.pipeline.lend(&[buffer]) }?;
            self.owned.push_back(pixels);
        }
        let failures = self.pipeline.take_back()?;
        Ok(self.owned.pop_front().zip(failures))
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
