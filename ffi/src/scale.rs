//! What a read by mpp takes.

use std::mem::MaybeUninit;

use tilecache_client::{ImageKind, ReadOptions};

use crate::arguments::give;
use crate::batch::with_more;
use crate::bytes::tilecache_bytes;
use crate::error::{call, tilecache_status};
use crate::image::{inner, tilecache_image};
use crate::option::tilecache_option;

/// The pixels that a patch is made of.
#[repr(C)]
pub struct tilecache_stored {
    /// Level-0 pixels across each of their level's.
    pub downsample: f64,
    /// Their level.
    pub level: u32,
    /// Whether the codec halves that level's resolution.
    pub is_halved: bool,
    /// Whether the tolerance chose them, so that they are not resized.
    pub is_tolerated: bool,
}

/// Tells which pixels a patch of `width` x `height` at `mpp` is made of, with the further options of
/// tilecache_batch_read_with().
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
    call(|| {
        let image = inner(image)?;
        image.expect(ImageKind::Slide)?;
        // SAFETY: the header's rules.
        let options = unsafe { with_more(ReadOptions::new([width, height]), more, more_count) }?;
        let stored = image.stored_at_mpp(mpp, &options)?;
        give(
            out,
            tilecache_stored {
                downsample: stored.downsample,
                level: stored.level,
                is_halved: stored.is_halved,
                is_tolerated: stored.is_tolerated,
            },
        )
    })
}

/// Gives a sentence for the user if a tolerance of 5% would save most of the work of such a read,
/// and else no text. Free it when done.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_advice(
    image: Option<&tilecache_image>,
    mpp: f64,
    width: u32,
    height: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        let advice = inner(image)?.advice_at_mpp(mpp, [width, height]);
        give(out, tilecache_bytes::new(advice.unwrap_or_default()))
    })
}
