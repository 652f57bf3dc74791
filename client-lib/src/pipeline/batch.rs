//! What a pipeline makes of each sample, and one batch of samples.

use std::ops::Range;
use std::sync::Arc;

use tilecache_protocol::{Error, Result};

use crate::geometry::patch::Patch;
use crate::geometry::plan::PatchPlan;
use crate::pixels::output::Output;

/// The number of a batch's samples from which the size of its source regions is estimated.
const MEASURED_SAMPLES: usize = 16;

/// Describes the samples of a [`Pipeline`](crate::Pipeline).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SampleSpec {
    /// How each output of a sample is made, such as its patch and then its mask.
    pub outputs: Vec<Output>,
}

impl SampleSpec {
    /// A sample with one output for each element of `outputs`.
    pub fn new(outputs: Vec<Output>) -> Self {
        Self { outputs }
    }
}

/// One output of all the samples in a batch.
pub struct BatchOutput {
    pub patches: Vec<Patch>,
    pub spec: Output,
    /// The size of each view of one sample.
    pub view_bytes: Vec<usize>,
}

pub struct Batch {
    /// The numbers of the batch's samples, counted from the start of the pipeline.
    pub samples: Range<u64>,
    pub outputs: Vec<BatchOutput>,
    /// A key for each sample, or none if no output has a transform.
    keys: Vec<u64>,
}

impl Batch {
    /// `patches` has a list for each output of `spec`. `first` is the first sample's number.
    pub fn new(
        spec: &SampleSpec,
        first: u64,
        patches: Vec<Vec<Patch>>,
        keys: Vec<u64>,
        in_blocks: bool,
    ) -> Result<Self> {
        let count = patches.first().map_or(0, Vec::len);
        let is_complete = patches.iter().all(|list| list.len() == count);
        if count == 0 || !is_complete || patches.len() != spec.outputs.len() {
            return Err(Error::invalid(
                "a batch needs samples, each with a patch for every output",
            ));
        }
        let output = |(patches, spec): (Vec<Patch>, &Output)| {
            let mut spec = spec.clone();
            spec.options.in_blocks |= in_blocks;
            Ok(BatchOutput { view_bytes: spec.view_bytes(&patches, &keys)?, patches, spec })
        };
        let outputs = patches.into_iter().zip(&spec.outputs).map(output).collect::<Result<_>>()?;
        Ok(Self { samples: first..first + count as u64, outputs, keys })
    }

    /// The keys of the samples at these indexes, if the batch has keys.
    pub fn keys(&self, indexes: Range<usize>) -> &[u64] {
        self.keys.get(indexes).unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        (self.samples.end - self.samples.start) as usize
    }

    /// The size in bytes of the buffer of each view of each output.
    pub fn buffer_bytes(&self) -> impl Iterator<Item = usize> {
        let views = self.outputs.iter().flat_map(|output| &output.view_bytes);
        views.map(|bytes| bytes.saturating_mul(self.len()))
    }

    /// The largest view or source region among the first few samples, in bytes.
    pub fn working_bytes(&self) -> usize {
        let largest = |output: &BatchOutput| {
            let first = output.patches.iter().take(MEASURED_SAMPLES);
            let plans = first.filter_map(|patch| output.spec.plan(patch, None).ok());
            plans
                .map(|plan| plan.region.bytes())
                .chain(output.view_bytes.iter().copied())
                .fold(0, usize::max)
        };
        self.outputs.iter().map(largest).fold(1, usize::max)
    }
}

/// One output of one sample.
pub struct SamplePatch<'a> {
    pub patch: &'a Patch,
    spec: &'a Output,
    key: Option<u64>,
}

impl<'a> SamplePatch<'a> {
    /// Finds a sample's patch for one output among consecutive `batches`.
    pub fn find(batches: &'a [Arc<Batch>], sample: u64, output: usize) -> Option<Self> {
        let batch = batches.get(batches.partition_point(|batch| batch.samples.end <= sample))?;
        let at = sample.checked_sub(batch.samples.start)? as usize;
        let BatchOutput { patches, spec, .. } = &batch.outputs[output];
        Some(Self { patch: &patches[at], spec, key: batch.keys.get(at).copied() })
    }

    /// Plans the part of the patch that its views need.
    pub fn plan(&self) -> Option<PatchPlan<'a>> {
        self.spec.plan(self.patch, self.key).ok()
    }

    /// Plans the whole patch, which needs no draws.
    pub fn plan_whole(&self) -> Option<PatchPlan<'a>> {
        self.spec.plan(self.patch, None).ok()
    }
}
