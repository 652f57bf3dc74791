//! Copies pixels out of the chunks of an n-dimensional array.

use tilecache_storage::FetchedExtent;

use super::target::{Target, Workspace};
use crate::Result;
use crate::read_plan::{Block, BlockFormat, BlockPlan};
use crate::verified::StreamId;

pub fn decode(
    plan: &BlockPlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    let BlockFormat { chain, samples, sample, order, steps, fill } = plan.format;
    let size = sample.bytes();
    let mut fetched = fetched.iter();
    for block in &plan.blocks {
        let stored = block.extent.as_ref().and_then(|_| fetched.next());
        let Some(FetchedExtent { bytes: Some(stream), id }) = stored else {
            copy_block(&fill[..size], [0; 3], size, block, target);
            continue;
        };
        let [width, height, _] = block.region.shape();
        let counts = [width, height, block.channels.len()];
        let last: usize = (0..3).map(|axis| (counts[axis] - 1) * steps[axis]).sum();
        let needed = block.first_sample * size..(block.first_sample + last + 1) * size;
        let id = StreamId::new(*id);
        let decoded = chain
            .decode(stream, samples * size, needed.clone(), id.is_verified(), &mut workspace.codecs)
            .map_err(|error| error.at(block.location))?;
        id.mark_verified();
        copy_block(&decoded[needed], steps, size, block, target);
    }
    order.to_native(target.bytes(), size);
    Ok(())
}

/// Copies samples of `size` bytes from `source`, where they are `steps` samples apart along x, y
/// and the channels.
fn copy_block(source: &[u8], steps: [usize; 3], size: usize, block: &Block, target: &mut Target) {
    match size {
        1 => copy_samples::<1>(source, steps, block, target),
        2 => copy_samples::<2>(source, steps, block, target),
        4 => copy_samples::<4>(source, steps, block, target),
        _ => copy_samples::<8>(source, steps, block, target),
    }
}

fn copy_samples<const N: usize>(
    source: &[u8],
    steps: [usize; 3],
    block: &Block,
    target: &mut Target,
) {
    let (source, channels) = (source.as_chunks::<N>().0, target.pixel_bytes / N);
    let [across, down, between] = steps;
    let is_interleaved =
        block.channels.len() == channels && across == channels && (between == 1 || channels == 1);
    for (y, row) in target.window(&block.region).each_row().enumerate() {
        let (source, row) = (&source[y * down..], row.as_chunks_mut::<N>().0);
        if is_interleaved {
            row.copy_from_slice(&source[..row.len()]);
            continue;
        }
        for (number, channel) in block.channels.clone().enumerate() {
            let source = &source[number * between..];
            match (across, channels) {
                (1, 3) => {
                    let pixels = row.as_chunks_mut::<3>().0.iter_mut();
                    pixels.zip(source).for_each(|(pixel, sample)| pixel[channel] = *sample);
                }
                _ => {
                    let samples = row[channel..].iter_mut().step_by(channels).enumerate();
                    samples.for_each(|(x, sample)| *sample = source[x * across]);
                }
            }
        }
    }
}
