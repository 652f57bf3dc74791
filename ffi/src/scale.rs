//! Which level a read by mpp uses

use std::mem::MaybeUninit;

use tilecache_client::{ImageKind, ReadOptions, Stored};

use crate::arguments::set_output;
use crate::batch::apply_named_options;
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::option::tilecache_option;

/// The stored level that a patch at some mpp is read from.
#[repr(C)]
pub struct tilecache_stored {
    /// Level-0 pixels per pixel of the level.
    pub downsample: f64,
    /// The level's number.
    pub level: u32,
    /// Whether the level is decoded at half resolution, as "resample" = "fast" allows.
    pub is_halved: bool,
    /// Whether the level is within "mpp_tolerance", so that its pixels are not resized.
    pub is_tolerated: bool,
}

/// Gets the level that a patch of `width` x `height` pixels at `mpp` would be read from. `more`
/// holds named options of tilecache_batch_read_with().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_get_stored(
    image: Option<&tilecache_image>,
    mpp: f64,
    width: u32,
    height: u32,
    more: *const tilecache_option,
    more_count: usize,
    out: Option<&mut MaybeUninit<tilecache_stored>>,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        image.expect(ImageKind::Slide)?;
        // SAFETY: tilecache.h requires named options to match their count and hold C strings.
        let options =
            unsafe { apply_named_options(ReadOptions::new([width, height]), more, more_count) }?;
        let Stored { downsample, level, is_halved, is_tolerated, .. } =
            image.stored_at_mpp(mpp, &options)?;
        set_output(out, tilecache_stored { downsample, level, is_halved, is_tolerated })
    })
}

/// Gets a hint to show to the user if an "mpp_tolerance" of 0.05 would avoid most of the decoding
/// for patches of `width` x `height` pixels at `mpp`. Otherwise the text is empty.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_advice(
    image: Option<&tilecache_image>,
    mpp: f64,
    width: u32,
    height: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let advice = image_ref(image)?.advice_at_mpp(mpp, [width, height]);
        set_output(out, tilecache_bytes::new(advice.unwrap_or_default()))
    })
}
