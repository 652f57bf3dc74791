//! Choosing patch locations
//!
//! Both functions give the top left corners of patches in level-0 pixels, as (x, y) pairs of
//! int64_t. The number of locations is `out->size` / 16.

use std::mem::MaybeUninit;

use tilecache_client::{Placing, ReadOptions, Result, Scale};

use crate::arguments::{required, set_output};
use crate::batch::apply_named_options;
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::option::tilecache_option;
use crate::tissue::tilecache_tissue;

/// The size and resolution of the patches to place, and the tissue that they must cover. Set the
/// fields that you do not need to zero.
#[repr(C)]
pub struct tilecache_placing {
    /// The width and height of each patch, in its own pixels.
    pub size: [u32; 2],
    /// The level that the patches will be read from.
    pub level: u32,
    /// The micrometres per pixel that the patches will be read at. If not zero, `level` is ignored.
    pub mpp: f64,
    /// The tissue to place the patches on, or NULL for the whole slide.
    pub tissue: *const tilecache_tissue,
    /// The fraction of a patch that must be tissue, from 0 to 1. Even 0 requires some tissue.
    pub min_tissue: f64,
    /// The named options of tilecache_batch_read_with() that the patches will be read with.
    pub more: *const tilecache_option,
    /// The number of options in `more`.
    pub more_count: usize,
}

/// # Safety
/// `raw.tissue` is null or a complete bitmap. `raw.more` is null or holds `raw.more_count` options.
unsafe fn write_locations(
    slide: Option<&tilecache_image>,
    raw: Option<&tilecache_placing>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
    locate: impl FnOnce(&Placing) -> Result<Vec<[i64; 2]>>,
) -> Result<()> {
    let raw = required(raw, "placing")?;
    // SAFETY: the caller guarantees that `more` holds `more_count` valid options.
    let options =
        unsafe { apply_named_options(ReadOptions::new(raw.size), raw.more, raw.more_count) }?;
    // SAFETY: the caller guarantees that `tissue` is null or a complete bitmap.
    let tissue = unsafe { raw.tissue.as_ref().map(|tissue| tissue.borrow()) }.transpose()?;
    let scale = if raw.mpp == 0.0 { Scale::Level(raw.level) } else { Scale::Mpp(raw.mpp) };
    let mut placing = Placing::new(image_ref(slide)?, scale, &options)?;
    if let Some(tissue) = &tissue {
        placing = placing.within(tissue, raw.min_tissue)?;
    }
    set_output(out, tilecache_bytes::new(bytemuck::cast_slice::<_, u8>(&locate(&placing)?)))
}

/// Gets the locations of a regular grid of patches, row by row. The strides are in the patches' own
/// pixels, so strides equal to the patch size give no overlap. If `edges` is true, the grid
/// includes patches that extend past the right and bottom edges of the slide.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_places_get_grid(
    slide: Option<&tilecache_image>,
    placing: Option<&tilecache_placing>,
    stride_x: u32,
    stride_y: u32,
    edges: bool,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires the tissue bitmap and the named options to be complete.
    catch_errors(|| unsafe {
        write_locations(slide, placing, out, |placing| placing.grid([stride_x, stride_y], edges))
    })
}

/// Gets `blocks` x `side` x `side` random locations. Each patch lies wholly on the slide, with its
/// centre on tissue. The locations come in `blocks` groups, each within a square that is `side`
/// patches wide, so a `side` of 1 gives independent locations. The result is empty if no patch has
/// enough tissue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_places_get_random(
    slide: Option<&tilecache_image>,
    placing: Option<&tilecache_placing>,
    seed: u64,
    blocks: usize,
    side: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires the tissue bitmap and the named options to be complete.
    catch_errors(|| unsafe {
        write_locations(slide, placing, out, |placing| placing.random(seed, blocks, side))
    })
}
