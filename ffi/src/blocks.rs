//! Shuffling by blocks
//!
//! A full shuffle decodes each stored chunk once for every patch that overlaps it. Shuffling by
//! blocks keeps the patches of each square block of a slide close together in the order, so each
//! chunk is decoded about once, while a batch still mixes many blocks.

use std::mem::MaybeUninit;

use tilecache_client::{Blocks, Error};

use crate::arguments::{self, required, set_output};
use crate::batch::{parse_batch, tilecache_patch, tilecache_read_options};
use crate::error::{catch_errors, tilecache_status};
use crate::option::tilecache_option;

/// Patches grouped into blocks, for one thread at a time. Release with tilecache_blocks_close().
pub struct tilecache_blocks(pub(crate) Blocks);

/// Creates an empty set of patches.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_blocks_create(
    out: Option<&mut MaybeUninit<Box<tilecache_blocks>>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, Box::new(tilecache_blocks(Blocks::default()))))
}

/// Adds `count` patches to the set. Pass the options that the patches will be read with. Patches
/// are numbered from 0 in the order in which they are added, across all calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_blocks_add(
    blocks: Option<&mut tilecache_blocks>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
        let (patches, options) = unsafe { parse_batch(patches, count, options, more, more_count) }?;
        required(blocks, "set of blocks")?.0.add(&patches, &options)
    })
}

/// Writes the numbers of all added patches to `order`, shuffled. `capacity` is the length of
/// `order`. `window` is the number of bytes of the cache that the blocks in progress may occupy: a
/// larger window mixes better, and three quarters of this process's share of the cache is a good
/// choice. If `is_dense` is set to true, read the patches with "in_blocks" = "true".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_blocks_shuffle(
    blocks: Option<&tilecache_blocks>,
    seed: u64,
    window: u64,
    order: *mut u32,
    capacity: usize,
    is_dense: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    catch_errors(|| {
        let blocks = &required(blocks, "set of blocks")?.0;
        let is_dense = required(is_dense, "output pointer")?;
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let out = unsafe { arguments::buffer(order, capacity) }?;
        let count = blocks.len();
        let too_short = || Error::invalid(format!("the order needs room for {count} numbers"));
        out.get_mut(..count).ok_or_else(too_short)?.copy_from_slice(&blocks.order(seed, window));
        set_output(Some(is_dense), blocks.is_dense())
    })
}

/// Frees a set of patches.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_blocks_close(blocks: Option<Box<tilecache_blocks>>) {
    drop(blocks);
}
