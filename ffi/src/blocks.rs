//! Shuffling by blocks.

use std::mem::MaybeUninit;

use tilecache_client::{Blocks, Error};

use crate::arguments::{self, give, required};
use crate::batch::{convert, tilecache_patch, tilecache_read_options};
use crate::error::{call, tilecache_status};
use crate::option::tilecache_option;

/// Patches, grouped into blocks of their slides, to be shuffled so that each chunk is decoded about
/// once. One thread may use it at a time.
pub struct tilecache_blocks(Blocks);

/// Makes one that has no patches. Close it when done.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_blocks_create(
    out: Option<&mut MaybeUninit<Box<tilecache_blocks>>>,
) -> tilecache_status {
    call(|| give(out, Box::new(tilecache_blocks(Blocks::default()))))
}

/// Adds `count` patches, with the options that they will be read with. They are numbered from 0 as
/// they come, over all calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_blocks_add(
    blocks: Option<&mut tilecache_blocks>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (patches, options) = unsafe { convert(patches, count, options, more, more_count) }?;
        required(blocks, "set of blocks")?.0.add(&patches, &options)
    })
}

/// Writes the numbers of all patches to `order`, which has room for `capacity`. The blocks that are
/// under way at any time take `window` bytes of the arena: three quarters of your share is a good
/// choice. If `is_dense` gets true, read the patches with the option "in_blocks".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_blocks_shuffle(
    blocks: Option<&tilecache_blocks>,
    seed: u64,
    window: u64,
    order: *mut u32,
    capacity: usize,
    is_dense: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    call(|| {
        let blocks = &required(blocks, "set of blocks")?.0;
        let is_dense = required(is_dense, "output pointer")?;
        // SAFETY: the header's rules.
        let out = unsafe { arguments::buffer(order, capacity) }?;
        let out = out.get_mut(..blocks.len()).ok_or_else(|| {
            let count = blocks.len();
            Error::invalid(format!("the order needs room for {count} numbers"))
        })?;
        out.copy_from_slice(&blocks.order(seed, window));
        give(Some(is_dense), blocks.is_dense())
    })
}

/// Frees it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_blocks_close(blocks: Option<Box<tilecache_blocks>>) {
    drop(blocks);
}
