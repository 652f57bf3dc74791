//! Previews

use std::mem::MaybeUninit;

use tilecache_client::Preview;

use crate::arguments::{array, buffer, set_output};
use crate::batch::{parse_batch, tilecache_patch, tilecache_read_options};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::option::tilecache_option;
use crate::tissue::{tilecache_picture, tilecache_tissue};

/// Draws an 8-bit RGB picture for checking a dataset by eye: the slide's thumbnail with the
/// outlines of `tissue` and of the `count` patches, and a sample of the patches beside it. The
/// labels of `mask` tint the thumbnail and the samples. `tissue` and `mask` may be NULL. The
/// options are those of tilecache_batch_read_with().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_preview_draw(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    tissue: Option<&tilecache_tissue>,
    mask: Option<&tilecache_image>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    out: Option<&mut MaybeUninit<tilecache_picture>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
        let (patches, options) = unsafe { parse_batch(patches, count, options, more, more_count) }?;
        // SAFETY: tilecache.h requires a tissue bitmap to hold all its rows.
        let tissue = tissue.map(|tissue| unsafe { tissue.borrow() }).transpose()?;
        let mask = mask.map(|mask| &mask.0);
        let (client, slide) = (client(cache)?, image_ref(slide)?);
        let picture = client.preview(slide, tissue.as_ref(), mask, &patches, &options)?.picture;
        let [width, height] = picture.size().map(|side| side as u32);
        let pixels = tilecache_bytes::new(picture.pixels());
        set_output(out, tilecache_picture { pixels, width, height })
    })
}

/// Gets the indexes of the samples that tilecache_preview_draw() shows for `count` patches, as
/// uint32_t, row by row.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_preview_get_samples(
    count: u32,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        set_output(out, tilecache_bytes::copy_of(&Preview::sample_indexes(count as usize))?)
    })
}

/// Tints `count` 8-bit RGB pixels by their labels, in the colours of tilecache_preview_draw().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_preview_tint(
    pixels: *mut u8,
    labels: *const i64,
    count: usize,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts.
    catch_errors(|| unsafe {
        let pairs = buffer(pixels.cast(), count)?.iter_mut().zip(array(labels, count, "labels")?);
        pairs.for_each(|(pixel, &label)| Preview::tint(pixel, label));
        Ok(())
    })
}
