//! The positions of patches.

use std::mem::MaybeUninit;

use tilecache_client::{Placing, ReadOptions, Result, Scale};

use crate::arguments::{give, required};
use crate::batch::with_more;
use crate::bytes::tilecache_bytes;
use crate::error::{call, tilecache_status};
use crate::image::{inner, tilecache_image};
use crate::option::tilecache_option;
use crate::tissue::tilecache_tissue;

/// The patches that are to be placed on a slide. Leave the fields that you do not need zero.
#[repr(C)]
pub struct tilecache_placing {
    /// Their width and height.
    pub size: [u32; 2],
    /// Their level.
    pub level: u32,
    /// If not zero, their micrometres per pixel, in place of `level`.
    pub mpp: f64,
    /// If not NULL, they keep to it.
    pub tissue: *const tilecache_tissue,
    /// The share of a patch that must be tissue.
    pub min_tissue: f64,
    /// The further options of tilecache_batch_read_with() that they will be read with.
    pub more: *const tilecache_option,
    /// The number of those.
    pub more_count: usize,
}

/// # Safety
/// The pointers in `given` keep the header's rules.
unsafe fn place(
    slide: Option<&tilecache_image>,
    given: Option<&tilecache_placing>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
    locate: impl FnOnce(&Placing) -> Result<Vec<[i64; 2]>>,
) -> Result<()> {
    let given = required(given, "placing")?;
    // SAFETY: the caller's promise.
    let options = unsafe { with_more(ReadOptions::new(given.size), given.more, given.more_count) }?;
    // SAFETY: the caller's promise.
    let tissue = unsafe { given.tissue.as_ref().map(|tissue| tissue.borrow()) }.transpose()?;
    let scale = if given.mpp == 0.0 { Scale::Level(given.level) } else { Scale::Mpp(given.mpp) };
    let mut placing = Placing::new(inner(slide)?, scale, &options)?;
    if let Some(tissue) = &tissue {
        placing = placing.within(tissue, given.min_tissue)?;
    }
    give(out, tilecache_bytes::new(bytemuck::cast_slice::<_, u8>(&locate(&placing)?)))
}

/// Gives the level-0 (x, y) of a grid as pairs of int64_t, row by row, a stride of the patches'
/// pixels apart. `edges` adds those that reach past the right and the bottom edge. Free them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_places_get_grid(
    slide: Option<&tilecache_image>,
    placing: Option<&tilecache_placing>,
    stride_x: u32,
    stride_y: u32,
    edges: bool,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| unsafe { place(slide, placing, out, |own| own.grid([stride_x, stride_y], edges)) })
}

/// Gives random level-0 (x, y) as pairs of int64_t, wholly on the slide and with their middles in
/// the tissue. They come in `blocks`, each of `side` x `side` places within a square of so many
/// patches. There are none if no patch has enough tissue. Free them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_places_get_random(
    slide: Option<&tilecache_image>,
    placing: Option<&tilecache_placing>,
    seed: u64,
    blocks: usize,
    side: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| unsafe { place(slide, placing, out, |own| own.random(seed, blocks, side)) })
}
