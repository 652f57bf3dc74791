//! What a pipeline makes of each sample, and one batch of samples.

use std::ops::Range;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};

use crate::geometry::patch::{Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;
use crate::pixels::batch::patch_bytes;

/// The number of a batch's samples from which the size of its source regions is estimated.
const MEASURED_SAMPLES: usize = 16;

/// Describes the samples of a [`Pipeline`](crate::Pipeline).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SampleSpec {
    /// How each output of a sample is read, such as its patch and then its mask.
    pub outputs: Vec<ReadOptions>,
}

impl SampleSpec {
    /// A sample with one output for each element of `outputs`.
    pub fn new(outputs: Vec<ReadOptions>) -> Self {
        Self { outputs }
    }
}

/// One output of all the samples in a batch.
pub struct BatchOutput {
    pub patches: Vec<Patch>,
    pub options: ReadOptions,
    pub patch_bytes: usize,
}

pub struct Batch {
    /// The numbers of the batch's samples, counted from the start of the pipeline.
    pub samples: Range<u64>,
    pub outputs: Vec<BatchOutput>,
}

impl Batch {
    /// `patches` has a list for each output of `spec`. `first` is the first sample's number.
    pub fn new(
        spec: &SampleSpec,
        first: u64,
        patches: Vec<Vec<Patch>>,
        in_blocks: bool,
    ) -> Result<Self> {
        let count = patches.first().map_or(0, Vec::len);
        let is_complete = patches.iter().all(|list| list.len() == count);
        if count == 0 || !is_complete || patches.len() != spec.outputs.len() {
            return Err(Error::invalid(
                "a batch needs samples, each with a patch for every output",
            ));
        }
        let output = |(patches, options): (Vec<Patch>, &ReadOptions)| {
            let in_blocks = in_blocks || options.in_blocks;
            let options = ReadOptions { in_blocks, ..options.clone() };
            Ok(BatchOutput { patch_bytes: patch_bytes(&patches, &options)?, patches, options })
        };
        let outputs = patches.into_iter().zip(&spec.outputs).map(output).collect::<Result<_>>()?;
        Ok(Self { samples: first..first + count as u64, outputs })
    }

    pub fn len(&self) -> usize {
        (self.samples.end - self.samples.start) as usize
    }

    /// The size in bytes of each output's buffer.
    pub fn buffer_bytes(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().map(|output| output.patch_bytes.saturating_mul(self.len()))
    }

    /// The largest patch or source region among the first few samples, in bytes.
    pub fn working_bytes(&self) -> usize {
        let largest = |output: &BatchOutput| {
            let first = output.patches.iter().take(MEASURED_SAMPLES);
            let plans = first.filter_map(|patch| PatchPlan::new(patch, &output.options).ok());
            plans.map(|plan| plan.region.bytes()).fold(output.patch_bytes, usize::max)
        };
        self.outputs.iter().map(largest).fold(1, usize::max)
    }
}

/// Finds a sample's patch for one output among consecutive `batches`.
pub fn find_patch(
    batches: &[Arc<Batch>],
    sample: u64,
    output: usize,
) -> Option<(&Patch, &ReadOptions)> {
    let batch = batches.get(batches.partition_point(|batch| batch.samples.end <= sample))?;
    let BatchOutput { patches, options, .. } = &batch.outputs[output];
    Some((&patches[sample.checked_sub(batch.samples.start)? as usize], options))
}
