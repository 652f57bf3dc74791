//! Reading with a transform
//!
//! An output says how patches are read, and what is made of them. The transform's crops are drawn
//! first, so only the pixels that some view needs are decoded. The result is the same as reading
//! each whole patch and calling tilecache_transform_apply() with its key.

use tilecache_client::{Output, Result};

use crate::arguments::{array, required};
use crate::batch::{
    check_statuses, parse_patch, parse_read_options, tilecache_patch, tilecache_read_options,
};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status, write_statuses};
use crate::image::{image_ref, tilecache_image};
use crate::option::tilecache_option;
use crate::transform::{
    borrow_buffers, tilecache_buffer, tilecache_layout, tilecache_transform, write_layouts,
};

/// How one output of each sample is made, such as its patch or its mask.
#[repr(C)]
pub struct tilecache_output {
    /// The size and layout of the patches. A third side of 0 counts as 1. With a transform,
    /// `channels_first` is the order of its views.
    pub options: tilecache_read_options,
    /// The named options of tilecache_batch_read_with().
    pub more: *const tilecache_option,
    /// The number of options in `more`.
    pub more_count: usize,
    /// Makes views of a slide's or a mask's patch. If NULL, the patch is the only view.
    pub transform: *const tilecache_transform,
}

/// # Safety
/// The options are as for [`parse_read_options`], and `raw.transform` is null or open.
pub(crate) unsafe fn parse_output(raw: &tilecache_output) -> Result<Output> {
    // SAFETY: the caller guarantees the options' arrays and the transform.
    let (mut options, transform) = unsafe {
        (parse_read_options(None, &raw.options, raw.more, raw.more_count)?, raw.transform.as_ref())
    };
    options.size[2] = options.size[2].max(1);
    Ok(Output::new(options, transform.map(|transform| transform.0.clone())))
}

/// Gets the layout of each view of one patch of a slide or a mask. Fails if the transform could
/// fail on such a patch, or if a view's size or type depends on the key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_output_get_layouts(
    output: Option<&tilecache_output>,
    image: Option<&tilecache_image>,
    layouts: *mut tilecache_layout,
    view_count: usize,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts, and the transform to be open.
    catch_errors(|| unsafe {
        let output = parse_output(required(output, "output")?)?;
        write_layouts(&output.view_layouts(image_ref(image)?)?, layouts, view_count)
    })
}

/// Like tilecache_batch_read(), with the output's transform, which runs on the calling thread.
/// `keys` has a key for each patch, and may be NULL if there is no transform. `views` has a buffer
/// for each view, which receives that view of all the patches. The buffers must not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_output_read(
    cache: Option<&tilecache_cache>,
    output: Option<&tilecache_output>,
    patches: *const tilecache_patch,
    keys: *const u64,
    count: usize,
    views: *const tilecache_buffer,
    view_count: usize,
    statuses: *mut tilecache_status,
) -> tilecache_status {
    // SAFETY: tilecache.h requires the stated lengths and open handles, and forbids overlaps.
    catch_errors(|| unsafe {
        let output = parse_output(required(output, "output")?)?;
        check_statuses(output.options.fill_errors, statuses)?;
        let patches = array(patches, count, "array of patches")?.iter().map(|raw| parse_patch(raw));
        let (patches, keys) = (patches.collect::<Result<Vec<_>>>()?, parse_keys(keys, count)?);
        let mut views = borrow_buffers(views, view_count)?;
        write_statuses(
            &client(cache)?.read_views(&patches, keys, &output, &mut views)?,
            statuses,
            count,
        );
        Ok(())
    })
}

/// # Safety
/// `keys` is null, or holds `count` keys that outlive `'a`.
pub(crate) unsafe fn parse_keys<'a>(keys: *const u64, count: usize) -> Result<&'a [u64]> {
    // SAFETY: the caller guarantees the length.
    unsafe { array(keys, if keys.is_null() { 0 } else { count }, "array of keys") }
}
