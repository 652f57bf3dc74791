//! One level of an OME-Zarr image, which locates the chunks under a region.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tilecache_protocol::hash;
use tilecache_storage::{Extent, Folder};

use super::array::{Array, Sharding, product};
use super::ome::Axes;
use crate::codec::chain::{CHECKSUM_BYTES, Excerpt, strip_checksum};
use crate::error::damaged;
use crate::read_plan::{Block, BlockFormat, BlockPlan, ChunkLocation};
use crate::verified::StreamId;
use crate::{Blob, Error, Region, Result, limits};

/// The size of an entry in a shard's index: a chunk's offset and its length.
const INDEX_ENTRY_BYTES: u64 = 16;
/// An excerpt of a chunk costs a page for the chunk's own table, so it must save this many pages.
const MIN_SKIPPED_PAGES: u64 = 32;

/// The shards that a plan has looked up, by name. `None` for one that is absent.
type Shards = HashMap<String, Result<Option<Blob>>>;

pub struct ArrayLevel {
    pub array: Array,
    pub folder: Arc<Folder>,
    /// The level-0 slices along z in one of this level's.
    pub z_downsample: f64,
}

impl ArrayLevel {
    /// The most bytes that a stored chunk can have, under any codec.
    fn max_stored_bytes(&self) -> u64 {
        2 * self.array.chunk_bytes() as u64 + 4096
    }

    /// Plans some `channels` of `region`, in the level-0 slice `z` at time `t`.
    pub fn plan(
        &self,
        axes: &Axes,
        region: &Region,
        channels: Range<u32>,
        [z, t]: [u64; 2],
    ) -> Result<BlockPlan> {
        let array @ Array { shape, chunk, .. } = &self.array;
        // The indices of the first sample of a block.
        let mut first = vec![0; shape.len()];
        for (axis, at) in [(axes.z, (z as f64 / self.z_downsample) as u64), (axes.time, t)] {
            axis.iter().for_each(|&axis| first[axis] = at.min(shape[axis] - 1));
        }
        let strides: Vec<_> = (0..shape.len()).map(|axis| array.step(axis)).collect();
        let steps =
            [strides[axes.x], strides[axes.y], axes.channel.map_or(0, |axis| strides[axis])];
        let wanted = channels.start as usize..channels.end as usize;
        let per_chunk = axes.channel.map_or(1, |axis| chunk[axis] as usize);
        let groups = wanted.start / per_chunk..wanted.end.div_ceil(per_chunk);
        let cell_shape = [chunk[axes.x] as u32, chunk[axes.y] as u32, 1];
        let (size, chunk_bytes) = (array.sample.bytes(), array.chunk_bytes());
        let count = region.cells(cell_shape).count() * groups.len();
        let bytes = count as u128 * chunk_bytes as u128;
        limits::check(
            "the size in bytes of the chunks under a tile",
            bytes,
            limits::MAX_PLAN_BYTES,
        )?;

        let (mut blocks, mut shards, mut failure) = (Vec::new(), Shards::new(), Ok(()));
        for cell in region.cells(cell_shape) {
            let part = region.clip_to_cell(cell, cell_shape);
            let location = ChunkLocation { level: region.level, cell, is_strip: false };
            (first[axes.x], first[axes.y]) = (part.start[0].into(), part.start[1].into());
            for group in groups.clone() {
                let start = wanted.start.max(group * per_chunk);
                let end = wanted.end.min((group + 1) * per_chunk);
                axes.channel.iter().for_each(|&axis| first[axis] = start as u64);
                let channels = start - wanted.start..end - wanted.start;
                let offset = |axis: usize| (first[axis] % chunk[axis]) as usize * strides[axis];
                let start: usize = (0..shape.len()).map(offset).sum();
                let counts = [part.shape()[0], part.shape()[1], channels.len()];
                let span: usize = (0..3).map(|axis| (counts[axis] - 1) * steps[axis]).sum();
                let needed = start * size..(start + span + 1) * size;
                // Go on after a failure, so that all the pending indexes are fetched together.
                match self.locate(&first, &needed, &mut shards) {
                    Ok((extent, excerpt)) => {
                        let region = part;
                        blocks.push(Block { extent, excerpt, needed, channels, region, location });
                    }
                    Err(error) => failure = failure.and(Err(error.at(location))),
                }
            }
        }
        let Array { chain, sample, order, fill, .. } = *array;
        let format = BlockFormat { chain, chunk_bytes, sample, order, steps, fill };
        failure.map(|()| BlockPlan { format, blocks })
    }

    /// What to fetch for the `needed` bytes of the chunk that holds the sample at `indices`. There
    /// is no extent if the chunk is known to be absent.
    fn locate(
        &self,
        indices: &[u64],
        needed: &Range<usize>,
        shards: &mut Shards,
    ) -> Result<(Option<Extent>, Option<Excerpt>)> {
        let (array, folder) = (&self.array, &self.folder);
        let skipped = (array.chunk_bytes() - needed.len()) as u64;
        let wants_excerpt = array.chain.has_excerpts()
            && skipped >= MIN_SKIPPED_PAGES * folder.profile().page_bytes;
        let chunk = indices.iter().zip(&array.chunk).map(|(at, side)| at / side);
        let stored = match &array.sharding {
            Some(sharding) => {
                let pairs = chunk.zip(&sharding.chunks);
                let name = array.file_name(pairs.clone().map(|(at, count)| at / count));
                let number = pairs.fold(0, |number, (at, count)| number * count + at % count);
                let shard = shards.entry(name.clone()).or_insert_with(|| folder.member(&name));
                let locate = |shard: Option<Blob>| {
                    let Some(shard) = shard else { return Ok(None) };
                    Ok(self.locate_in_shard(sharding, &shard, number)?.map(|range| (shard, range)))
                };
                let at_shard = |error: Error| error.at(format_args!("shard {name}"));
                shard.clone().and_then(locate).map_err(at_shard)?
            }
            None if wants_excerpt => {
                let name = array.file_name(chunk);
                let file = folder.member(&name).map_err(|error| error.at(name))?;
                file.map(|file| (file.clone(), 0..file.len()))
            }
            None => {
                let (name, max_bytes) = (array.file_name(chunk), self.max_stored_bytes());
                return Ok((
                    Some(Extent::Member { folder: folder.clone(), name, max_bytes }),
                    None,
                ));
            }
        };
        let Some((file, mut range)) = stored else { return Ok((None, None)) };
        let length = range.end - range.start;
        if length > self.max_stored_bytes() {
            return Err(damaged!("it has {length} bytes, more than its contents need"));
        }
        let excerpt = match wants_excerpt {
            true => array.chain.narrow(&file, &mut range, array.chunk_bytes(), needed)?,
            false => None,
        };
        Ok((Some(Extent::Range(file, range)), excerpt))
    }

    /// The range of a shard that holds its chunk `number`. `None` if the chunk is absent.
    fn locate_in_shard(
        &self,
        sharding: &Sharding,
        shard: &Blob,
        number: u64,
    ) -> Result<Option<Range<u64>>> {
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
        Ok(Some(offset..offset + length))
    }
}
