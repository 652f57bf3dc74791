//! Measuring patches
//!
//! These functions take the patches and the options of tilecache_batch_read_with().

use std::mem::MaybeUninit;

use tilecache_client::Placing;

use crate::arguments::{buffer, set_output};
use crate::batch::{parse_batch, tilecache_patch, tilecache_read_options};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::option::tilecache_option;

/// Gets the width and height that each patch of a slide covers, in level-0 pixels. `extents` needs
/// room for 2 x `count` values. Nothing is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_get_extents(
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    extents: *mut f64,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
    catch_errors(|| unsafe {
        let (patches, options) = parse_batch(patches, count, options, more, more_count)?;
        for (out, patch) in buffer::<[f64; 2]>(extents.cast(), count)?.iter_mut().zip(&patches) {
            *out = Placing::new(&patch.image, patch.scale, &options)?.span();
        }
        Ok(())
    })
}

/// Counts the pixels of each label in patches of one-channel masks. `out` receives three int64_t
/// for each label that a patch has: the patch's index, the label, and its number of pixels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_count_labels(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
        let (patches, options) = unsafe { parse_batch(patches, count, options, more, more_count) }?;
        let counts = client(cache)?.count_labels(&patches, &options)?;
        let rows = counts.iter().map(|it| [it.patch as i64, it.label, it.pixels as i64]);
        set_output(out, tilecache_bytes::copy_of(&Vec::from_iter(rows))?)
    })
}
