//! Copies pixels out of the chunks of an n-dimensional array.

use tilecache_storage::FetchedExtent;

use super::target::{Target, Workspace};
use crate::codec::chain::Excerpt;
use crate::codec::{CodecState, interleave, scratch_slice};
use crate::read_plan::{Block, BlockFormat, BlockPlan};
use crate::verified::StreamId;
use crate::{Region, Result};

pub fn decode(
    plan: &BlockPlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    let BlockFormat { sample, order, steps, fill, .. } = plan.format;
    let Workspace { samples: planes, joined, codecs } = workspace;
    let (region, size) = (target.region, sample.bytes());
    let (channels, [width, ..]) = (target.pixel_bytes / size, region.shape());
    // Channels that are stored apart are gathered as planes, whose rows are fast to copy.
    let is_planar = steps[0] == 1 && channels > 1;
    let mut out = match is_planar {
        true => Samples {
            bytes: scratch_slice(planes, target.bytes().len() + interleave::PADDING),
            steps: [1, width, region.pixels()],
            region,
        },
        false => Samples { bytes: target.bytes(), steps: [channels, width * channels, 1], region },
    };
    let mut fetched = fetched.iter();
    for block in &plan.blocks {
        let (source, steps) = match block.extent.as_ref().and_then(|_| fetched.next()) {
            Some(stored) if stored.bytes.is_some() => {
                let decoded = needed_bytes(&plan.format, block, stored, joined, codecs);
                (decoded.map_err(|error| error.at(block.location))?, steps)
            }
            _ => (&fill[..size], [0; 3]),
        };
        match size {
            1 => out.copy::<1>(source, steps, block),
            2 => out.copy::<2>(source, steps, block),
            4 => out.copy::<4>(source, steps, block),
            _ => out.copy::<8>(source, steps, block),
        }
    }
    if is_planar {
        interleave::planes(planes, channels, size, target.bytes());
    }
    order.to_native(target.bytes(), size);
    Ok(())
}

/// Decodes the bytes that `block` needs of its chunk.
fn needed_bytes<'a>(
    format: &BlockFormat,
    block: &Block,
    stored: &'a FetchedExtent,
    joined: &'a mut Vec<u8>,
    codecs: &'a mut CodecState,
) -> Result<&'a [u8]> {
    let stream = match &block.excerpt {
        None => stored.as_slice(),
        Some(Excerpt::Plain) => return Ok(stored.as_slice()),
        Some(Excerpt::Blosc(head)) => {
            joined.clone_from(head);
            joined.extend_from_slice(stored.as_slice());
            joined
        }
    };
    let (id, needed) = (StreamId::new(stored.id), block.needed.clone());
    let decoded = format.chain.decode(
        stream,
        format.chunk_bytes,
        needed.clone(),
        id.is_verified(),
        codecs,
    )?;
    id.mark_verified();
    Ok(&decoded[needed])
}

/// A region's samples, which are `steps` apart along x, y and the channels.
struct Samples<'a> {
    bytes: &'a mut [u8],
    steps: [usize; 3],
    region: Region,
}

impl Samples<'_> {
    /// Copies a block's samples of `N` bytes from `source`, where they are `steps` apart.
    fn copy<const N: usize>(&mut self, source: &[u8], steps: [usize; 3], block: &Block) {
        let [width, height, _] = block.region.shape();
        let [left, top] =
            [0, 1].map(|axis| (block.region.start[axis] - self.region.start[axis]) as usize);
        let first =
            left * self.steps[0] + top * self.steps[1] + block.channels.start * self.steps[2];
        let (source, out) = (source.as_chunks::<N>().0, &mut self.bytes.as_chunks_mut().0[first..]);
        // Whole pixels that are interleaved on both sides are copied as one long row.
        let channels = block.channels.len();
        let has_pixels = [steps, self.steps].iter().all(|at| [at[0], at[2]] == [channels, 1]);
        let (runs, length) = if has_pixels { (1, width * channels) } else { (channels, width) };
        for (run, y) in (0..runs).flat_map(|run| (0..height).map(move |y| (run, y))) {
            let source = &source[y * steps[1] + run * steps[2]..];
            let out = &mut out[y * self.steps[1] + run * self.steps[2]..];
            if has_pixels || [steps[0], self.steps[0]] == [1; 2] {
                out[..length].copy_from_slice(&source[..length]);
            } else {
                (0..length).for_each(|x| out[x * self.steps[0]] = source[x * steps[0]]);
            }
        }
    }
}
