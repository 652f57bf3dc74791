//! Reading a batch of patches
//!
//! The patches of a batch have one size. They may come from different images, which must agree in
//! kind (slide or volume), channels and sample type. A slide's patch is written as (height, width,
//! channels), and a volume's as (channels, i, j, k).

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null;

use tilecache_client::{Image, ImageKind, Patch, ReadOptions, Resample, Result};
use tilecache_protocol::allocation::try_collect;

use crate::arguments::{self, array, required, set_output};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status, write_statuses};
use crate::image::{image_ref, tilecache_image};
use crate::option::{self, NamedOption, tilecache_option};

/// The image, location and resolution of one patch. Set the fields that you do not need to zero.
#[repr(C)]
pub struct tilecache_patch {
    /// The slide, volume or mask to read.
    pub image: *const tilecache_image,
    /// The patch's first corner: (x, y, 0) in a slide's level-0 pixels, or a volume's (i, j, k).
    pub location: [i64; 3],
    /// The slide level to read.
    pub level: u32,
    /// A slide's Z or T plane. With the option "one_channel", a volume's channel.
    pub plane: u32,
    /// The micrometres per pixel to resize the patch to. If not zero, `level` is ignored.
    pub mpp: f64,
}

/// The settings that all patches of a batch share. Set the fields that you do not need to zero.
#[repr(C)]
pub struct tilecache_read_options {
    /// The size of each patch: (width, height, 0 or 1) for slides, or (i, j, k) for volumes.
    pub size: [u32; 3],
    /// Whether to write a slide's patches as (channels, height, width).
    pub channels_first: bool,
    /// Whether a patch that fails because of its file, such as a damaged one, gets the fill value
    /// instead of failing the call. The read then needs a `statuses` array. Outages, refused
    /// access, timeouts and invalid arguments still fail the call.
    pub fill_errors: bool,
    /// The value of pixels outside the image: one number, or one for each channel. If `fill_count`
    /// is zero, such pixels are white in 8-bit RGB slides, and zero in other images.
    pub fill: *const f64,
    /// The number of values in `fill`.
    pub fill_count: usize,
}

/// # Safety
/// `more` is as for [`option::for_each`].
pub(crate) unsafe fn apply_named_options(
    mut options: ReadOptions,
    more: *const tilecache_option,
    count: usize,
) -> Result<ReadOptions> {
    let set = |option: NamedOption| {
        match (option.name, option.value) {
            ("mpp_tolerance", _) => options.mpp_tolerance = option.parse("a number")?,
            ("resample", "bilinear") => options.resample = Resample::Bilinear,
            ("resample", "fast") => options.resample = Resample::Fast,
            ("resample", _) => return Err(option.invalid_value(r#""bilinear" or "fast""#)),
            ("in_blocks", _) => options.in_blocks = option.parse("true or false")?,
            ("one_channel", _) => options.one_channel = option.parse("true or false")?,
            _ => return Err(option.unknown()),
        }
        Ok(())
    };
    // SAFETY: the caller guarantees that `more` holds `count` valid options.
    unsafe { option::for_each(more, count, set) }.map(|()| options)
}

/// # Safety
/// `raw.fill` is null or holds `raw.fill_count` values. `more` is as for [`option::for_each`].
pub(crate) unsafe fn parse_read_options(
    first_image: Option<&Image>,
    raw: &tilecache_read_options,
    more: *const tilecache_option,
    more_count: usize,
) -> Result<ReadOptions> {
    let mut options = ReadOptions::new(raw.size);
    if first_image.is_some_and(|image| image.info().kind == ImageKind::Slide) {
        options.size[2] = options.size[2].max(1);
    }
    // SAFETY: the caller guarantees the length of `fill`.
    options.fill = unsafe { array(raw.fill, raw.fill_count, "fill") }?.into();
    options.channels_first = raw.channels_first;
    options.fill_errors = raw.fill_errors;
    // SAFETY: the caller guarantees that `more` holds `more_count` valid options.
    unsafe { apply_named_options(options, more, more_count) }
}

/// # Safety
/// `raw.image` is null or open.
pub(crate) unsafe fn parse_patch(raw: &tilecache_patch) -> Result<Patch> {
    // SAFETY: the caller guarantees that the image is null or open.
    let image = image_ref(unsafe { raw.image.as_ref() })?;
    let patch = Patch::new(image, raw.location).plane(raw.plane);
    Ok(if raw.mpp == 0.0 { patch.level(raw.level) } else { patch.mpp(raw.mpp) })
}

/// # Safety
/// `patches` is null or holds `count` patches, whose images are null or open. The options are as
/// for [`parse_read_options`].
pub(crate) unsafe fn parse_batch(
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
) -> Result<(Vec<Patch>, ReadOptions)> {
    let options = required(options, "options pointer")?;
    // SAFETY: the caller guarantees the length of `patches`.
    let patches = unsafe { array(patches, count, "array of patches") }?;
    // SAFETY: the caller guarantees that each patch's image is null or open.
    let patches = try_collect(patches.iter().map(|raw| unsafe { parse_patch(raw) }))?;
    let first_image = patches.first().map(|patch| &patch.image);
    // SAFETY: the caller guarantees that the arrays in the options are valid.
    let options = unsafe { parse_read_options(first_image, options, more, more_count) }?;
    Ok((patches, options))
}

/// Requires `statuses` with `fill_errors`, so that no patch is filled without the caller knowing.
pub(crate) fn check_statuses(fill_errors: bool, statuses: *mut tilecache_status) -> Result<()> {
    let is_valid = !fill_errors || !statuses.is_null();
    required(is_valid.then_some(()), "array of statuses, which fill_errors needs,")
}

/// Reads `count` patches into `buffer`, back to back. Tiles that are not cached are decoded in
/// parallel. `statuses` is NULL, or receives a status for each patch, whose message
/// tilecache_error_get_patch() returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_read(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    buffer: *mut c_void,
    buffer_size: usize,
    statuses: *mut tilecache_status,
) -> tilecache_status {
    let read_with = tilecache_batch_read_with;
    // SAFETY: the `_with` function has the same contract, and accepts zero named options.
    unsafe { read_with(cache, patches, count, options, null(), 0, buffer, buffer_size, statuses) }
}

/// Like tilecache_batch_read(), with `more_count` named options:
///
/// - "mpp_tolerance": a fraction, such as "0.05". If a level's mpp is within this fraction of a
///   patch's, the level is read without resizing.
/// - "resample": "bilinear" (the default), or "fast", which decodes JPEG and JPEG 2000 at half
///   resolution where that is enough. The pixels then differ by a few grey levels.
/// - "in_blocks": "true" if the patches are in an order from tilecache_blocks_shuffle() that was
///   reported as dense. The option affects caching, but not the pixels.
/// - "one_channel": "true" reads only the channel of a volume that the patch's `plane` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_read_with(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    buffer: *mut c_void,
    buffer_size: usize,
    statuses: *mut tilecache_status,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each array or buffer to have its stated length.
    catch_errors(|| unsafe {
        let (patches, options) = parse_batch(patches, count, options, more, more_count)?;
        check_statuses(options.fill_errors, statuses)?;
        let (client, out) = (client(cache)?, arguments::buffer(buffer.cast(), buffer_size)?);
        write_statuses(&client.read_batch(&patches, &options, out)?, statuses, count);
        Ok(())
    })
}

/// Gets the size in bytes of one patch of `image`, as tilecache_batch_read_with() writes it with
/// the same options. A batch needs this size times its number of patches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_get_patch_size_with(
    image: Option<&tilecache_image>,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| {
        let (image, options) = (image_ref(image)?, required(options, "options pointer")?);
        // SAFETY: tilecache.h requires each array to be NULL or as long as its count.
        let options = unsafe { parse_read_options(Some(image), options, more, more_count) }?;
        set_output(out, image.output_bytes(&options)?)
    })
}

/// Asks the daemon to decode patches at low priority, and returns at once. Patches are accepted in
/// order until their tiles would fill half the cache. `taken`, if not NULL, receives how many were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_prefetch(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    taken: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    // SAFETY: the `_with` function has the same contract, and accepts zero named options.
    unsafe { tilecache_batch_prefetch_with(cache, patches, count, options, null(), 0, taken) }
}

/// Like tilecache_batch_prefetch(), with the named options of tilecache_batch_read_with().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_prefetch_with(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
    taken: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires arrays to match their counts, and images to be open.
        let (patches, options) = unsafe { parse_batch(patches, count, options, more, more_count) }?;
        let count = client(cache)?.prefetch(&patches, &options)?;
        if taken.is_some() { set_output(taken, count) } else { Ok(()) }
    })
}
