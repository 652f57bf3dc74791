//! Choosing patch locations
//!
//! Both functions give the top left corners of patches in level-0 pixels, as (x, y) pairs of
//! int64_t. The number of locations is `out->size` / 16, and at most 100 million.

use std::mem::MaybeUninit;

use tilecache_client::{Image, Placing, ReadOptions, Result, Scale};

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

impl tilecache_placing {
    /// The placing on `slide`, without the tissue.
    ///
    /// # Safety
    /// `more` is null or holds `more_count` options.
    pub(crate) unsafe fn on_whole<'a>(&self, slide: &Image) -> Result<Placing<'a>> {
        // SAFETY: the caller guarantees that `more` holds `more_count` valid options.
        let options = unsafe {
            apply_named_options(ReadOptions::new(self.size), self.more, self.more_count)
        }?;
        let scale = if self.mpp == 0.0 { Scale::Level(self.level) } else { Scale::Mpp(self.mpp) };
        Placing::new(slide, scale, &options)
    }
}

/// # Safety
/// `raw.tissue` is null or a complete bitmap. `raw.more` is null or holds `raw.more_count` options.
pub(crate) unsafe fn with_placing<T>(
    slide: Option<&tilecache_image>,
    raw: Option<&tilecache_placing>,
    place: impl FnOnce(&Placing) -> Result<T>,
) -> Result<T> {
    let raw = required(raw, "placing")?;
    // SAFETY: the caller guarantees that `tissue` is null or a complete bitmap.
    let tissue = unsafe { raw.tissue.as_ref().map(|tissue| tissue.borrow()) }.transpose()?;
    // SAFETY: the caller guarantees that `more` holds `more_count` valid options.
    let placing = unsafe { raw.on_whole(image_ref(slide)?) }?;
    match &tissue {
        Some(tissue) => place(&placing.within(tissue, raw.min_tissue)?),
        None => place(&placing),
    }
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
        let grid = |placing: &Placing| placing.grid([stride_x, stride_y], edges);
        set_output(out, tilecache_bytes::copy_of(&with_placing(slide, placing, grid)?)?)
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
        let random = |placing: &Placing| placing.random(seed, blocks, side);
        set_output(out, tilecache_bytes::copy_of(&with_placing(slide, placing, random)?)?)
    })
}
