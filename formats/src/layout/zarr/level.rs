//! One level of an OME-Zarr image, which locates the chunks under a region.

use std::sync::Arc;

use tilecache_protocol::hash;
use tilecache_storage::{Extent, Folder};

use super::array::{Array, Sharding, product};
use super::ome::Axes;
use crate::codec::chain::{CHECKSUM_BYTES, strip_checksum};
use crate::error::damaged;
use crate::read_plan::{Block, BlockFormat, BlockPlan, ChunkLocation};
use crate::verified::StreamId;
use crate::{Blob, Region, Result};

/// The size of an entry in a shard's index: a chunk's offset and its length.
const INDEX_ENTRY_BYTES: u64 = 16;

pub struct ArrayLevel {
    pub array: Array,
    pub folder: Arc<Folder>,
    /// The level-0 slices along z in one of this level's.
    pub z_downsample: f64,
}

impl ArrayLevel {
    /// The most bytes that a stored chunk can have, under any codec.
    fn max_stored_bytes(&self) -> u64 {
        2 * (self.array.chunk_samples() * self.array.sample.bytes()) as u64 + 4096
    }

    /// Plans `region` of the level-0 slice `z` at time `t`.
    pub fn plan(&self, axes: &Axes, region: &Region, [z, t]: [u64; 2]) -> Result<BlockPlan> {
        let array @ Array { shape, chunk, .. } = &self.array;
        // The indices of the first sample of a block.
        let mut first = vec![0; shape.len()];
        for (axis, at) in [(axes.z, (z as f64 / self.z_downsample) as u64), (axes.time, t)] {
            axis.iter().for_each(|&axis| first[axis] = at.min(shape[axis] - 1));
        }
        let steps: Vec<_> = (0..shape.len()).map(|axis| array.step(axis)).collect();
        let [channels, per_chunk] =
            [shape, chunk].map(|sides| axes.channel.map_or(1, |axis| sides[axis] as usize));
        let cell_shape = [chunk[axes.x] as u32, chunk[axes.y] as u32, 1];
        let (mut blocks, mut failure) = (Vec::new(), Ok(()));
        for cell in region.cells(cell_shape) {
            let part = region.clip_to_cell(cell, cell_shape);
            let location = ChunkLocation { level: region.level, cell, is_strip: false };
            (first[axes.x], first[axes.y]) = (part.start[0].into(), part.start[1].into());
            for channel in (0..channels).step_by(per_chunk) {
                axes.channel.iter().for_each(|&axis| first[axis] = channel as u64);
                let offset = |axis: usize| (first[axis] % chunk[axis]) as usize * steps[axis];
                // Go on after a failure, so that all the pending indexes are fetched together.
                match self.locate(&first) {
                    Ok(extent) => blocks.push(Block {
                        extent,
                        first_sample: (0..shape.len()).map(offset).sum(),
                        channels: channel..channels.min(channel + per_chunk),
                        region: part,
                        location,
                    }),
                    Err(error) => failure = failure.and(Err(error.at(location))),
                }
            }
        }
        let format = BlockFormat {
            chain: array.chain,
            samples: array.chunk_samples(),
            sample: array.sample,
            order: array.order,
            steps: [steps[axes.x], steps[axes.y], axes.channel.map_or(0, |axis| steps[axis])],
            fill: array.fill,
        };
        failure.map(|()| BlockPlan { format, blocks })
    }

    /// Where the chunk that holds the sample at `indices` is. `None` if a shard says it is absent.
    fn locate(&self, indices: &[u64]) -> Result<Option<Extent>> {
        let chunk = indices.iter().zip(&self.array.chunk).map(|(at, side)| at / side);
        let Some(sharding) = &self.array.sharding else {
            let (folder, name) = (self.folder.clone(), self.array.file_name(chunk));
            return Ok(Some(Extent::Member { folder, name, max_bytes: self.max_stored_bytes() }));
        };
        let pairs = chunk.zip(&sharding.chunks);
        let name = self.array.file_name(pairs.clone().map(|(at, count)| at / count));
        let number = pairs.fold(0, |number, (at, count)| number * count + at % count);
        let locate = || match self.folder.member(&name)? {
            Some(shard) => self.locate_in_shard(sharding, shard, number),
            None => Ok(None),
        };
        locate().map_err(|error| error.at(format_args!("shard {name}")))
    }

    fn locate_in_shard(
        &self,
        sharding: &Sharding,
        shard: Blob,
        number: u64,
    ) -> Result<Option<Extent>> {
        let checksum_bytes = if sharding.has_index_checksum { CHECKSUM_BYTES as u64 } else { 0 };
        let index_bytes = product(&sharding.chunks) * INDEX_ENTRY_BYTES + checksum_bytes;
        let rest = shard.len().checked_sub(index_bytes);
        let rest =
            rest.ok_or_else(|| damaged!("it is truncated: its index needs {index_bytes} bytes"))?;
        let start = if sharding.is_index_at_start { 0 } else { rest };
        let id = StreamId::new(hash(shard.identity().digest));
        if sharding.has_index_checksum && !id.is_verified() {
            strip_checksum(&shard.read_range(start..start + index_bytes)?)
                .map_err(|error| error.at("its index"))?;
            id.mark_verified();
        }
        let mut entry = [[0; 8]; 2];
        shard.read(start + number * INDEX_ENTRY_BYTES, entry.as_flattened_mut())?;
        let [offset, length] = entry.map(|bytes| sharding.index_order.unsigned(&bytes));
        if [offset, length] == [u64::MAX; 2] {
            return Ok(None);
        }
        shard.check_range(offset, length)?;
        if length > self.max_stored_bytes() {
            return Err(damaged!("its index gives a chunk {length} bytes, more than it can need"));
        }
        Ok(Some(Extent::Range(shard, offset..offset + length)))
    }
}
