//! Finding tissue

use std::mem::MaybeUninit;
use std::ptr::null;

use tilecache_client::{Result, Tissue, TissueOptions};

use crate::arguments::{array, required, set_output};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::option::{self, NamedOption, tilecache_option};

/// A bitmap that covers a whole slide, with a set bit wherever there is tissue.
#[repr(C)]
pub struct tilecache_tissue {
    /// The rows from top to bottom, each (width + 7) / 8 bytes long. Pixel x of a row is bit x % 8
    /// of byte x / 8, where bit 0 is the least significant.
    pub bits: *const u8,
    /// The bitmap's width in pixels.
    pub width: u32,
    /// The bitmap's height in pixels.
    pub height: u32,
}

impl tilecache_tissue {
    /// # Safety
    /// `bits` is null or holds `height` rows of `width` bits, each padded to whole bytes.
    pub(crate) unsafe fn borrow(&self) -> Result<Tissue<'_>> {
        let bytes = self.width.div_ceil(8) as usize * self.height as usize;
        // SAFETY: the caller guarantees that `bits` holds every row.
        Tissue::new(unsafe { array(self.bits, bytes, "tissue mask") }?, [self.width, self.height])
    }
}

/// A tissue bitmap or an RGB preview that the library allocated.
#[repr(C)]
pub struct tilecache_picture {
    /// The rows from top to bottom. Release them with tilecache_bytes_free().
    pub pixels: tilecache_bytes,
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
}

/// Detects tissue by its colour, on a thumbnail of the slide that fits in `width` x `height`
/// pixels. `out` receives the bits, width and height for a tilecache_tissue.
///
/// A damaged part of the slide counts as background. `damage` receives the error message for that
/// part, or empty text. Free both `damage` and `out->pixels`.
///
/// Results are cached on disk. TILECACHE_TISSUE and TILECACHE_TISSUE_SIZE set the folder and limit.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_tissue_find(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    width: u32,
    height: u32,
    damage: Option<&mut MaybeUninit<tilecache_bytes>>,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    // SAFETY: a null array of zero options is valid.
    unsafe { tilecache_tissue_find_with(cache, slide, width, height, null(), 0, damage, out) }
}

pub(crate) fn to_picture(tissue: &Tissue) -> tilecache_picture {
    let [width, height] = tissue.size();
    tilecache_picture { pixels: tilecache_bytes::new(tissue.bits()), width, height }
}

/// Like tilecache_tissue_find(), with `count` named options. The numbers are chosen automatically
/// if they are left out.
///
/// - "keep_ink": "true" counts pen ink as tissue.
/// - "min_area": pieces of tissue smaller than this area in square micrometres are dropped.
/// - "max_hole": holes up to this area in square micrometres are filled.
/// - "threshold": the amount of colour above which a pixel is tissue, in grey levels from 0 to 255.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_tissue_find_with(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    width: u32,
    height: u32,
    options: *const tilecache_option,
    count: usize,
    damage: Option<&mut MaybeUninit<tilecache_bytes>>,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    catch_errors(|| {
        let mut parsed = TissueOptions::default();
        let set = |option: NamedOption| {
            match option.name {
                "keep_ink" => parsed.keep_ink = option.parse("true or false")?,
                "min_area" => parsed.min_area = Some(option.parse("an area in µm²")?),
                "max_hole" => parsed.max_hole = Some(option.parse("an area in µm²")?),
                "threshold" => parsed.threshold = Some(option.parse("a grey level from 0 to 255")?),
                _ => return Err(option.unknown()),
            }
            Ok(())
        };
        // SAFETY: tilecache.h requires named options to match their count and hold C strings.
        unsafe { option::for_each(options, count, set) }?;
        let damage = required(damage, "pointer for the damage")?;
        let found = client(cache)?.find_tissue_with(image_ref(slide)?, [width, height], &parsed)?;
        set_output(out, to_picture(&found.tissue))?;
        let cause = found.damage.map(|error| error.to_string());
        set_output(Some(damage), tilecache_bytes::new(cause.unwrap_or_default()))
    })
}

/// Converts a label mask to the bits, width and height for a tilecache_tissue. Every label but zero
/// is tissue. A mask from a PNG file or from pixels keeps its resolution, if it covers the whole
/// slide and has at most 2^26 pixels. Any other mask is shrunk to fit in `width` x `height`.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_tissue_from_mask(
    cache: Option<&tilecache_cache>,
    mask: Option<&tilecache_image>,
    width: u32,
    height: u32,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    catch_errors(|| {
        let tissue = client(cache)?.tissue_from_mask(image_ref(mask)?, [width, height])?;
        set_output(out, to_picture(&tissue))
    })
}

/// Maps where a one-channel mask has `label`, as the bits, width and height for a tilecache_tissue
/// that fits in `width` x `height`. A bit is set if the mask has the label at its centre. For a
/// mask from shapes or pixels, it is also set if a smaller object of the label touches it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_tissue_from_label(
    cache: Option<&tilecache_cache>,
    mask: Option<&tilecache_image>,
    label: i64,
    width: u32,
    height: u32,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    catch_errors(|| {
        let tissue = client(cache)?.tissue_from_label(image_ref(mask)?, label, [width, height])?;
        set_output(out, to_picture(&tissue))
    })
}
