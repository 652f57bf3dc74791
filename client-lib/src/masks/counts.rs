//! Counts the pixels of each label in patches of masks.

use std::collections::BTreeMap;

use tilecache_protocol::Result;
use tilecache_transforms::{grow_to, sample};

use crate::api::client::Client;
use crate::geometry::patch::{Patch, ReadOptions};
use crate::labels::run_length;
use crate::pixels::batch::patch_bytes;
use crate::transport::wait::check_interrupt;

/// Patches are read in groups of about this size, which stay in the CPU's cache.
const GROUP_BYTES: usize = 1 << 20;

/// The number of pixels that have one label in one patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LabelCount {
    /// The patch's index.
    pub patch: usize,
    /// The label.
    pub label: i64,
    /// The number of pixels, which is not zero.
    pub pixels: u64,
}

impl Client {
    /// Reads patches of masks, and counts their labels. The masks must have one channel of whole
    /// numbers. The result is sorted by patch, and then by label.
    pub fn count_labels(
        &self,
        patches: &[Patch],
        options: &ReadOptions,
    ) -> Result<Vec<LabelCount>> {
        let bytes = patch_bytes(patches, options)?;
        let Some(first) = patches.first() else { return Ok(Vec::new()) };
        first.image.expect_one_channel()?;
        let sample_type = first.image.info().sample_type;
        let (group, sample_bytes) = ((GROUP_BYTES / bytes).max(1), sample_type.bytes());
        let (mut buffer, mut counts) = (Vec::new(), Vec::new());
        for (start, group) in (0..).step_by(group).zip(patches.chunks(group)) {
            check_interrupt()?;
            let pixels = grow_to(&mut buffer, bytes * group.len())?;
            self.read_batch(group, options, pixels)?;
            for (patch, mut rest) in (start..).zip(pixels.chunks_exact(bytes)) {
                let mut totals = BTreeMap::<i64, u64>::new();
                loop {
                    let Some(label) = sample::values(sample_type, rest).next() else { break };
                    if label.fract() != 0.0 {
                        let message = format!("labels are whole numbers, and the mask has {label}");
                        return Err(patches[patch].image.invalid(message));
                    }
                    let length = run_length(rest, sample_bytes);
                    *totals.entry(label as i64).or_default() += length as u64;
                    rest = &rest[length * sample_bytes..];
                }
                counts.extend(totals.into_iter().map(|(label, pixels)| LabelCount {
                    patch,
                    label,
                    pixels,
                }));
            }
        }
        Ok(counts)
    }
}
