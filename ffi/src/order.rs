//! Orders for large cohorts
//!
//! These functions compute any part of a random order without the parts before it, so an epoch
//! starts or resumes at once, however many patches it has.

use std::mem::MaybeUninit;

use tilecache_client::{BlockIndex, BlockOrder, Permutation, Result};

use crate::arguments::{array, buffer, required, set_output};
use crate::batch::{parse_batch, tilecache_patch, tilecache_read_options};
use crate::blocks::tilecache_blocks;
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::grid::tilecache_grid;
use crate::option::tilecache_option;

/// Replaces each of `count` positions with the number at that position in a random order of the
/// numbers below `length`. The order depends only on `length` and `key`, in every release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_permute(
    length: u64,
    key: u64,
    positions: *mut u64,
    count: usize,
) -> tilecache_status {
    catch_errors(|| {
        let permutation = Permutation::new(length, key);
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        for position in unsafe { buffer(positions, count) }? {
            *position = permutation.get(*position)?;
        }
        Ok(())
    })
}

/// The blocks of a set of patches, which never change. Release with tilecache_block_index_close().
pub struct tilecache_block_index(BlockIndex);

/// Selects a share of an index's patches, such as one rank's, and its order.
#[repr(C)]
pub struct tilecache_block_order {
    /// Lays the blocks out in a random line. Shares of one line do not overlap.
    pub share_seed: u64,
    /// The position along that line at which the share starts, in patches.
    pub share_start: u64,
    /// The number of patches in the share. Past its end, the line starts again.
    pub share_length: u64,
    /// Selects the order within the share.
    pub seed: u64,
    /// As in tilecache_blocks_shuffle().
    pub window: u64,
}

/// Creates an index of the patches that were added to `blocks`, which you can then close.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_block_index_from_blocks(
    blocks: Option<&tilecache_blocks>,
    out: Option<&mut MaybeUninit<Box<tilecache_block_index>>>,
) -> tilecache_status {
    catch_errors(|| {
        let index = BlockIndex::from_blocks(required(blocks, "set of blocks")?.0.clone());
        set_output(out, Box::new(tilecache_block_index(index)))
    })
}

/// Creates an index of `count` grids, which you can then close. Their patches are numbered from 0,
/// grid after grid. `patches[i]` gives the image, resolution and plane of `grids[i]`. Pass the
/// options that the patches will be read with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_block_index_from_grids(
    grids: *const *const tilecache_grid,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_block_index>>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts, and images and grids to be open.
    catch_errors(|| unsafe {
        let (patches, options) = parse_batch(patches, count, options, more, more_count)?;
        let pairs = array(grids, count, "array of grids")?.iter().zip(patches);
        let pairs =
            pairs.map(|(grid, patch)| Ok((required(grid.as_ref(), "grid")?.0.clone(), patch)));
        let index = BlockIndex::from_grids(pairs.collect::<Result<_>>()?, options)?;
        set_output(out, Box::new(tilecache_block_index(index)))
    })
}

/// Gets the next round of a block shuffle: up to 2^19 patch numbers as uint64_t, from position
/// `start` of the share. The result is empty at the end of the share. `is_dense` is as in
/// tilecache_blocks_shuffle().
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_block_index_get_round(
    index: Option<&tilecache_block_index>,
    order: Option<&tilecache_block_order>,
    start: u64,
    is_dense: Option<&mut MaybeUninit<bool>>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let &tilecache_block_order { share_seed, share_start, share_length, seed, window } =
            required(order, "order")?;
        let is_dense = required(is_dense, "output pointer")?;
        let share = share_start..share_start.saturating_add(share_length);
        let order = BlockOrder { share_seed, share, seed, window };
        let round = required(index, "index")?.0.round(&order, start)?;
        set_output(out, tilecache_bytes::copy_of(&round.patches)?)?;
        set_output(Some(is_dense), round.is_dense)
    })
}

/// Frees an index.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_block_index_close(index: Option<Box<tilecache_block_index>>) {
    drop(index);
}
