//! The block shuffle: a random order of patches in which each chunk is decoded about once.
//!
//! Slides are divided into square blocks, which are laid along a line in random order, each as long
//! as its tile count. A block's patches are scattered over a window centred on the block. All uses
//! of a tile then fall within one window, while each batch mixes all the blocks in a window.

use std::collections::HashMap;

use tilecache_protocol::{Error, Result, SLOT_BYTES, hash};
use tilecache_transforms::Rng;

use super::patch::{Patch, ReadOptions};
use super::plan::PatchPlan;
use super::region::SourceRegion;

/// A block's minimum side. Tiles and chunks on a border between blocks are decoded for both, which
/// gives (9/8)² decodes per tile and (7/6)² per chunk.
const MIN_SIDE_TILES: u32 = 8;
const MIN_SIDE_CHUNKS: u32 = 6;
/// Decoding whole chunks pays off when patches cover at least `DENSE_COVERAGE` of their blocks'
/// tile area, and each tile is used by more than `DENSE_PATCHES_PER_TILE` patches on average.
const DENSE_COVERAGE: f64 = 0.5;
const DENSE_PATCHES_PER_TILE: f64 = 1.1;

#[derive(Clone, PartialEq, Eq, Hash)]
struct BlockKey {
    /// A hash of the image's location and number. Its id would make the order depend on the daemon.
    image: u64,
    level: u32,
    plane: u32,
    position: [i64; 3],
}

#[derive(Clone)]
struct Block {
    patches: u32,
    /// The sum of the patches' tile counts, in which shared tiles count repeatedly.
    pieces: u64,
    /// The total area of the patches, in tiles.
    coverage: f64,
    /// The range of tile positions that the patches touch along each axis, with the end exclusive.
    bounds: [(u32, u32); 3],
    planes: u32,
}

impl Block {
    fn tiles(&self) -> f64 {
        let sides = self.bounds.map(|(start, end)| f64::from(end.saturating_sub(start)));
        let in_bounds = sides.iter().product::<f64>() * f64::from(self.planes);
        in_bounds.min(self.pieces as f64).max(1.0)
    }
}

/// Returns the index of a source region's block along `axis`, and the block's side in pixels.
pub fn block_of(region: &SourceRegion, axis: usize) -> (i64, i64) {
    let level = region.level();
    // Strips and NDPI restart intervals are very wide, so blocks span fewer of them.
    let chunks = match level.chunk[0] {
        width if width >= level.size[0] => 1,
        width if width / MIN_SIDE_TILES >= level.tile[0] => 2,
        _ => MIN_SIDE_CHUNKS,
    };
    let side = (i64::from(MIN_SIDE_TILES) * i64::from(level.tile[axis]))
        .max(i64::from(chunks) * i64::from(level.chunk[axis]));
    let centre = region.extent.origin[axis] + region.extent.shape[axis] as i64 / 2;
    (centre.div_euclid(side), side)
}

/// Groups patches into square blocks of their slides, and shuffles them in a cache-friendly order.
#[derive(Clone, Default)]
pub struct Blocks {
    indexes: HashMap<BlockKey, u32>,
    blocks: Vec<Block>,
    /// The index in `blocks` of each patch's block.
    patches: Vec<u32>,
}

impl Blocks {
    /// Adds patches, which are numbered from 0 in the order added. Stores four bytes per patch.
    pub fn add(&mut self, patches: &[Patch], options: &ReadOptions) -> Result<()> {
        if self.patches.len() + patches.len() > u32::MAX as usize {
            return Err(Error::invalid("the patches must be fewer than 2^32"));
        }
        PatchPlan::for_batch(patches, options)?.iter().for_each(|plan| self.add_planned(plan));
        Ok(())
    }

    pub(crate) fn add_planned(&mut self, plan: &PatchPlan) {
        let region = &plan.region;
        let level = region.level();
        let position = std::array::from_fn(|axis| block_of(region, axis).0);
        let image = hash((region.image.location(), region.image.numbers().own));
        let key = BlockKey { image, level: region.level_key(), plane: region.plane, position };
        let number = *self.indexes.entry(key).or_insert_with(|| {
            let bounds = [(u32::MAX, 0); 3];
            let planes = plan.planes;
            self.blocks.push(Block { patches: 0, pieces: 0, coverage: 0.0, bounds, planes });
            self.blocks.len() as u32 - 1
        });
        self.patches.push(number);

        let block = &mut self.blocks[number as usize];
        block.patches += 1;
        block.pieces += plan.tile_count() as u64;
        let mut coverage = f64::from(plan.planes);
        for (axis, (start, end)) in region.extent.clipped(&level).into_iter().enumerate() {
            let tile = level.tile[axis];
            let (first, last) = block.bounds[axis];
            block.bounds[axis] = (first.min(start / tile), last.max(end.div_ceil(tile)));
            coverage *= f64::from(end - start) / f64::from(tile);
        }
        block.coverage += coverage;
    }

    /// The patches' numbers sorted by block, and the number of patches in each block.
    pub(crate) fn patches_by_block(&self) -> (Vec<u32>, Vec<u64>) {
        let mut numbers: Vec<u32> = (0..self.len() as u32).collect();
        numbers.sort_by_key(|&patch| self.patches[patch as usize]);
        (numbers, self.blocks.iter().map(|block| block.patches.into()).collect())
    }

    /// The patches with these `numbers`, renumbered from 0. Each block's must be consecutive.
    pub(crate) fn select(&self, numbers: &[u32]) -> Self {
        let block_of = |&patch: &u32| self.patches[patch as usize] as usize;
        let mut selected = Self::default();
        for members in numbers.chunk_by(|a, b| block_of(a) == block_of(b)) {
            let whole = &self.blocks[block_of(&members[0])];
            let part = members.len() as f64 / f64::from(whole.patches);
            selected.patches.resize(selected.len() + members.len(), selected.blocks.len() as u32);
            selected.blocks.push(Block {
                patches: members.len() as u32,
                pieces: (whole.pieces as f64 * part) as u64,
                coverage: whole.coverage * part,
                ..whole.clone()
            });
        }
        selected
    }

    /// The number of patches added.
    pub fn len(&self) -> usize {
        self.patches.len()
    }

    /// Whether no patches have been added.
    pub fn is_empty(&self) -> bool {
        self.patches.is_empty()
    }

    /// Whether the patches are dense enough that reads should set [`ReadOptions::in_blocks`].
    pub fn is_dense(&self) -> bool {
        let sum = |part: fn(&Block) -> f64| self.blocks.iter().map(part).sum::<f64>();
        let tiles = sum(Block::tiles);
        sum(|block| block.coverage) >= DENSE_COVERAGE * tiles
            && sum(|block| block.pieces as f64) > DENSE_PATCHES_PER_TILE * tiles
    }

    /// Returns all patch numbers, shuffled so that the blocks in progress at any time take about
    /// `window` bytes of the arena. The order depends only on the patches and the arguments. With a
    /// window of zero, the blocks follow each other without mixing.
    pub fn order(&self, seed: u64, window: u64) -> Vec<u32> {
        let mut random = Rng(seed);
        let total: f64 = self.blocks.iter().map(Block::tiles).sum();
        let half_window = (window / SLOT_BYTES as u64) as f64 / 2.0;

        // For each block: the time at which its next patch is due, and the time between patches.
        let mut schedule = vec![(0.0, 0.0); self.blocks.len()];
        let mut before = 0.0;
        for number in random.permutation(self.blocks.len()) {
            let block = &self.blocks[number as usize];
            let centre = before + block.tiles() / 2.0;
            before += block.tiles();
            let start = (centre - half_window).max(0.0);
            let end = (centre + half_window).min(total);
            schedule[number as usize] = (start, (end - start) / f64::from(block.patches));
        }

        let with_time = |patch: u32| {
            let (due, step) = &mut schedule[self.patches[patch as usize] as usize];
            let time = (*due + *step * random.next_f64()) / total;
            *due += *step;
            ((time * f64::from(u32::MAX)) as u32, patch)
        };
        let shuffled = Rng(!seed).permutation(self.len());
        let mut timed: Vec<_> = shuffled.into_iter().map(with_time).collect();
        timed.sort_by_key(|&(time, _)| time);
        timed.into_iter().map(|(_, patch)| patch).collect()
    }
}
