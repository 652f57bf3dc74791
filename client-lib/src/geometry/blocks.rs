//! Shuffles patches so that each chunk is decoded about once.
//!
//! Slides are cut into square blocks, which are lined up in a random order, each as long as it has
//! tiles. A block's patches are then spread over a window around its place in that line. So all
//! uses of a tile come within one window, and a batch draws on all the blocks that a window holds.

use std::collections::HashMap;

use tilecache_protocol::{Error, Result, SLOT_BYTES, hash};

use super::cutout::Cutout;
use super::patch::{Patch, ReadOptions};
use super::plan::Plan;
use super::random::Random;

/// The least side of a block, in tiles and in chunks. Those along its edge are shared with its
/// neighbours, and are decoded for both: (9 / 8)² and (7 / 6)² decodes for each.
const TILES: u32 = 8;
const CHUNKS: u32 = 6;
/// Decoding whole chunks pays if patches cover this share of their blocks' tiles, and if so many
/// patches take from each tile.
const DENSE_COVER: f64 = 0.5;
const DENSE_SHARING: f64 = 1.1;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// A hash of what the image is. Its id would depend on the daemon.
    image: u64,
    level: u32,
    plane: u32,
    position: [i64; 3],
}

struct Block {
    patches: u32,
    /// The tiles of all its patches, with repeats.
    pieces: u64,
    /// The tiles' worth of pixels in them.
    cover: f64,
    /// The first tile of any of them, and one past the last.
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

/// The number of a cutout's block along an axis, and the side of the blocks there, in pixels.
pub fn block_of(cutout: &Cutout, axis: usize) -> (i64, i64) {
    let level = cutout.level();
    // Blocks of many strips, or of an NDPI's long intervals, would be too large.
    let chunks = match level.chunk[0] {
        width if width >= level.size[0] => 1,
        width if width / TILES >= level.tile[0] => 2,
        _ => CHUNKS,
    };
    let side = (i64::from(TILES) * i64::from(level.tile[axis]))
        .max(i64::from(chunks) * i64::from(level.chunk[axis]));
    let middle = cutout.extent.origin[axis] + cutout.extent.shape[axis] as i64 / 2;
    (middle.div_euclid(side), side)
}

/// Patches, grouped into blocks of their slides.
#[derive(Default)]
pub struct Blocks {
    numbers: HashMap<Key, u32>,
    blocks: Vec<Block>,
    /// Each patch's block.
    patches: Vec<u32>,
}

impl Blocks {
    /// Adds patches, which are numbered as they come. It keeps four bytes for each.
    pub fn add(&mut self, patches: &[Patch], options: &ReadOptions) -> Result<()> {
        if self.patches.len() + patches.len() > u32::MAX as usize {
            return Err(Error::invalid("the patches must be fewer than 2^32"));
        }
        let plans: Vec<_> =
            patches.iter().map(|patch| Plan::new(patch, options)).collect::<Result<_>>()?;
        plans.iter().for_each(|plan| self.add_one(plan));
        Ok(())
    }

    fn add_one(&mut self, plan: &Plan) {
        let cutout = &plan.cutout;
        let level = cutout.level();
        let position = std::array::from_fn(|axis| block_of(cutout, axis).0);
        let image = hash((cutout.image.location(), cutout.image.numbers().own));
        let key = Key { image, level: cutout.level_key(), plane: cutout.plane, position };
        let number = *self.numbers.entry(key).or_insert_with(|| {
            let bounds = [(u32::MAX, 0); 3];
            self.blocks.push(Block {
                patches: 0,
                pieces: 0,
                cover: 0.0,
                bounds,
                planes: plan.planes,
            });
            self.blocks.len() as u32 - 1
        });
        self.patches.push(number);

        let block = &mut self.blocks[number as usize];
        block.patches += 1;
        block.pieces += plan.tiles() as u64;
        let mut cover = f64::from(plan.planes);
        for (axis, (start, end)) in cutout.extent.clipped(&level).into_iter().enumerate() {
            let tile = level.tile[axis];
            let (first, last) = block.bounds[axis];
            block.bounds[axis] = (first.min(start / tile), last.max(end.div_ceil(tile)));
            cover *= f64::from(end - start) / f64::from(tile);
        }
        block.cover += cover;
    }

    /// The number of patches.
    pub fn len(&self) -> usize {
        self.patches.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.patches.is_empty()
    }

    /// Whether reads in their order should set [`ReadOptions::in_blocks`].
    pub fn is_dense(&self) -> bool {
        let sum = |part: fn(&Block) -> f64| self.blocks.iter().map(part).sum::<f64>();
        let tiles = sum(Block::tiles);
        sum(|block| block.cover) >= DENSE_COVER * tiles
            && sum(|block| block.pieces as f64) > DENSE_SHARING * tiles
    }

    /// The numbers of all patches, shuffled so that the blocks that are under way at any time take
    /// `window` bytes of the arena. It depends on nothing but the patches and its arguments. With a
    /// window of zero, one block follows the other.
    pub fn order(&self, seed: u64, window: u64) -> Vec<u32> {
        let mut random = Random(seed);
        let total: f64 = self.blocks.iter().map(Block::tiles).sum();
        let reach = (window / SLOT_BYTES as u64) as f64 / 2.0;

        // For each block: when its next patch is due, and the time that each one has.
        let mut turns = vec![(0.0, 0.0); self.blocks.len()];
        let mut before = 0.0;
        for number in random.permutation(self.blocks.len()) {
            let block = &self.blocks[number as usize];
            let middle = before + block.tiles() / 2.0;
            before += block.tiles();
            let start = (middle - reach).max(0.0);
            let end = (middle + reach).min(total);
            turns[number as usize] = (start, (end - start) / f64::from(block.patches));
        }

        let with_time = |patch: u32| {
            let (due, step) = &mut turns[self.patches[patch as usize] as usize];
            let time = (*due + *step * random.share()) / total;
            *due += *step;
            ((time * f64::from(u32::MAX)) as u32, patch)
        };
        let shuffled = Random(!seed).permutation(self.len());
        let mut timed: Vec<_> = shuffled.into_iter().map(with_time).collect();
        timed.sort_by_key(|&(time, _)| time);
        timed.into_iter().map(|(_, patch)| patch).collect()
    }
}
