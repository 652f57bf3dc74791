//! The block shuffle for any number of patches, a round at a time.
//!
//! Groups of blocks are shuffled, and the patches in that order are cut into *rounds*. Within a
//! round, [`Blocks::order`] shuffles the blocks again and interleaves their patches. The sizes of
//! the groups locate any round, so an epoch can start anywhere without the earlier rounds.

use std::ops::Range;

use tilecache_protocol::{Error, Result};
use tilecache_transforms::{Rng, mix};

use super::grid_groups::GridGroups;
use super::groups::{GroupPart, Groups};
use super::listed_groups::ListedGroups;
use crate::geometry::blocks::Blocks;
use crate::geometry::grid::Grid;
use crate::geometry::patch::{Patch, ReadOptions};

/// The most patches in a round: enough for a window of many GiB, yet quick to order.
const MAX_ROUND_PATCHES: u64 = 1 << 19;

/// Selects a share of a [`BlockIndex`]'s patches, such as a rank's, and its order.
#[derive(Clone, Debug)]
pub struct BlockOrder {
    /// Lays the blocks out in a random line. Shares of one line do not overlap.
    pub share_seed: u64,
    /// The share's positions along that line, in patches. Past its end, the line starts again.
    pub share: Range<u64>,
    /// Selects the order within the share.
    pub seed: u64,
    /// As for [`Blocks::order`].
    pub window: u64,
}

/// Consecutive patches of a [`BlockOrder`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Round {
    /// The patches' numbers.
    pub patches: Vec<u64>,
    /// Whether reads of these patches should set [`ReadOptions::in_blocks`].
    pub is_dense: bool,
}

/// The blocks of a set of patches, from which each epoch's order is computed in parts.
pub struct BlockIndex(Box<dyn Groups>);

impl BlockIndex {
    /// Indexes listed patches, which keep their numbers. Takes four more bytes for each patch.
    pub fn from_blocks(blocks: Blocks) -> Self {
        Self(Box::new(ListedGroups::new(blocks)))
    }

    /// Indexes grids, whose patches are numbered from 0, grid after grid. Each grid comes with a
    /// patch that gives its image, scale and plane.
    pub fn from_grids(grids: Vec<(Grid, Patch)>, options: ReadOptions) -> Result<Self> {
        Ok(Self(Box::new(GridGroups::new(grids, options)?)))
    }

    /// Returns the patches of `order` from position `start` of its share to the end of that round.
    /// The result is empty at the end of the share.
    pub fn round(&self, order: &BlockOrder, start: u64) -> Result<Round> {
        let length = order.share.end.saturating_sub(order.share.start);
        if start >= length {
            return Ok(Round { patches: Vec::new(), is_dense: false });
        }
        let share = self.share(order)?;
        let round_length = length.div_ceil(length.div_ceil(MAX_ROUND_PATCHES));
        let number = start / round_length;
        let shuffled = Rng(order.seed).permutation(share.len());
        let shuffled = shuffled.iter().map(|&at| share[at as usize].clone());
        let first = number * round_length;
        let (numbers, blocks) = self.0.expand(&cut(shuffled, first, round_length))?;
        let mixed = blocks.order(mix(order.seed) ^ mix(!number), order.window);
        let patches = mixed[(start - first) as usize..].iter().map(|&at| numbers[at as usize]);
        Ok(Round { patches: patches.collect(), is_dense: blocks.is_dense() })
    }

    fn share(&self, order: &BlockOrder) -> Result<Vec<GroupPart>> {
        let sizes = self.0.sizes();
        let (total, length) = (sizes.iter().sum::<u64>(), order.share.end - order.share.start);
        // A share that repeats the line lists every group each time.
        if total == 0 || (length / total).saturating_mul(sizes.len() as u64) > u32::MAX.into() {
            return Err(Error::invalid(format!("{total} patches cannot fill a share of {length}")));
        }
        let line = Rng(!order.share_seed).permutation(sizes.len());
        let whole =
            |&group: &u32| GroupPart { group: group as usize, patches: 0..sizes[group as usize] };
        Ok(cut(line.iter().map(whole).cycle(), order.share.start % total, length))
    }
}

/// The parts that hold `count` patches of `parts`, after the first `skipped`.
fn cut(parts: impl Iterator<Item = GroupPart>, mut skipped: u64, mut count: u64) -> Vec<GroupPart> {
    let mut kept = Vec::new();
    for GroupPart { group, patches } in parts {
        let start = patches.end.min(patches.start + skipped);
        let end = patches.end.min(start.saturating_add(count));
        skipped -= start - patches.start;
        count -= end - start;
        kept.extend((start < end).then_some(GroupPart { group, patches: start..end }));
        if count == 0 {
            break;
        }
    }
    kept
}
