//! The sample pipeline.
#![allow(unsafe_code)]

use tilecache_protocol::Result;

use super::client::Client;
use crate::geometry::patch::{Failures, Patch};
use crate::pipeline::batch::SampleSpec;
use crate::pipeline::queue::BatchQueue;

/// Makes batches of samples on background threads, from a stream of any length.
///
/// Repeat three steps: [`push`](Self::push) batches while there is room, [`lend`](Self::lend)
/// buffers while they are wanted, and [`take_back`](Self::take_back) the oldest batch. The daemon
/// prefetches the tiles of the batches that have no buffers yet. Dropping the pipeline cancels all.
pub struct Pipeline {
    pub(super) queue: BatchQueue,
    client: Client,
}

impl Client {
    /// Starts an empty pipeline. It uses a thread for each CPU, from 2 to 16. `max_threads` lowers
    /// that number, for a process that shares the CPUs with others.
    pub fn pipeline(&self, spec: SampleSpec, max_threads: Option<usize>) -> Result<Pipeline> {
        let queue = BatchQueue::new(self.daemon.clone(), spec, max_threads.unwrap_or(usize::MAX))?;
        Ok(Pipeline { queue, client: self.clone() })
    }
}

impl Pipeline {
    /// Whether another batch would let the pipeline read further ahead. A push is never refused for
    /// lack of room.
    pub fn has_room(&self) -> bool {
        self.queue.has_room()
    }

    /// Queues a batch. `patches` has a list for each output, with a patch for each sample.
    /// `keys` has a number for each sample, from which its transforms draw; it may be empty if
    /// there are none. All outputs of a sample use its key, so a mask gets its patch's geometry.
    /// `in_blocks` sets [`ReadOptions::in_blocks`](crate::ReadOptions::in_blocks) for this batch.
    pub fn push(
        &mut self,
        patches: Vec<Vec<Patch>>,
        keys: Vec<u64>,
        in_blocks: bool,
    ) -> Result<()> {
        self.client.bind(patches.iter().flatten().map(|patch| &patch.image))?;
        self.queue.push(patches, keys, in_blocks)
    }

    /// Ends the stream. The threads exit when they have written the batches that are queued.
    pub fn finish(&mut self) {
        self.queue.finish();
    }

    /// The number of samples in the oldest queued batch, or zero if there is none.
    pub fn next_len(&self) -> usize {
        self.queue.next_len()
    }

    /// The number of samples that the next buffers passed to [`Self::lend`] must hold. Zero if the
    /// ring is full, or if every queued batch has buffers.
    pub fn wanted_len(&self) -> usize {
        self.queue.wanted().map_or(0, |batch| batch.len())
    }

    /// Lends one buffer for each view of each output, for the first batch that has none.
    ///
    /// # Safety
    /// The buffers must not overlap. Nothing else may use or free them until [`Self::take_back`]
    /// has succeeded for their batch or the pipeline is dropped. A forked child may continue only
    /// with its own copy of them.
    pub unsafe fn lend(&mut self, buffers: &[*mut [u8]]) -> Result<()> {
        // SAFETY: the queue has the same contract as this function.
        unsafe { self.queue.lend(buffers) }
    }

    /// Waits until the oldest batch is written, and ends the loan of its buffers. Returns `None` if
    /// no batch is queued. After an error the buffers stay lent, and the next call retries.
    pub fn take_back(&mut self) -> Result<Option<Failures>> {
        self.queue.take_back()
    }
}
