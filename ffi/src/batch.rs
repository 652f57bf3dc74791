//! Reading many patches in one call.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null;

use tilecache_client::{Patch, ReadOptions, Resample, Result};

use crate::arguments::{self, array, give, required};
use crate::cache::{client, tilecache_cache};
use crate::error::{call, report_patches, tilecache_status};
use crate::image::{inner, tilecache_image};
use crate::option::{self, Setting, tilecache_option};

/// A place in a slide or a volume. Leave the fields that you do not need zero.
#[repr(C)]
pub struct tilecache_patch {
    /// The slide or volume.
    pub image: *const tilecache_image,
    /// A slide's (x, y, 0) in level-0 pixels, or a volume's (i, j, k).
    pub location: [i64; 3],
    /// A slide's level.
    pub level: u32,
    /// A slide's Z or T plane, or a volume's channel with the option "one_channel".
    pub plane: u32,
    /// If not zero, the micrometres per pixel to resize to, in place of `level`.
    pub mpp: f64,
}

/// What the patches of a batch have in common. Leave the fields that you do not need zero.
#[repr(C)]
pub struct tilecache_read_options {
    /// A slide's (width, height, 0 or 1), or a volume's extent along (i, j, k).
    pub size: [u32; 3],
    /// Write a slide's patches as (channels, height, width).
    pub channels_first: bool,
    /// Fill the patches that a file's error spoils, rather than fail. The read must take statuses.
    pub fill_errors: bool,
    /// The value outside the image: one number, or one for each channel. With none, white for 8-bit
    /// RGB and zero for all else.
    pub fill: *const f64,
    /// The number of values in `fill`.
    pub fill_count: usize,
}

/// # Safety
/// The options, and the strings in them, keep the header's rules.
pub(crate) unsafe fn with_more(
    mut options: ReadOptions,
    more: *const tilecache_option,
    count: usize,
) -> Result<ReadOptions> {
    let set = |setting: Setting| {
        match (setting.name, setting.value) {
            ("mpp_tolerance", _) => options.mpp_tolerance = setting.parse("a number")?,
            ("resample", "bilinear") => options.resample = Resample::Bilinear,
            ("resample", "fast") => options.resample = Resample::Fast,
            ("resample", _) => return Err(setting.is_not(r#""bilinear" or "fast""#)),
            ("in_blocks", _) => options.in_blocks = setting.parse("true or false")?,
            ("one_channel", _) => options.one_channel = setting.parse("true or false")?,
            _ => return Err(setting.unknown()),
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { option::for_each(more, count, set) }.map(|()| options)
}

/// # Safety
/// The pointers, and those in what they point to, keep the header's rules.
pub(crate) unsafe fn convert(
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    more: *const tilecache_option,
    more_count: usize,
) -> Result<(Vec<Patch>, ReadOptions)> {
    let given = required(options, "options pointer")?;
    // SAFETY: the caller's promise.
    let (patches, fill) = unsafe {
        (array(patches, count, "array of patches")?, array(given.fill, given.fill_count, "fill")?)
    };
    let convert = |from: &tilecache_patch| {
        // SAFETY: the caller's promise.
        let patch =
            Patch::new(inner(unsafe { from.image.as_ref() })?, from.location).plane(from.plane);
        Ok(if from.mpp == 0.0 { patch.level(from.level) } else { patch.mpp(from.mpp) })
    };
    let patches = patches.iter().map(convert).collect::<Result<Vec<_>>>()?;
    let mut options = ReadOptions::new(given.size);
    if patches
        .first()
        .is_some_and(|patch| patch.image.info().kind == tilecache_client::ImageKind::Slide)
    {
        options.size[2] = options.size[2].max(1);
    }
    options.fill = fill.into();
    options.channels_first = given.channels_first;
    options.fill_errors = given.fill_errors;
    // SAFETY: the caller's promise.
    Ok((patches, unsafe { with_more(options, more, more_count) }?))
}

/// Errors must not be filled silently.
pub(crate) fn check_statuses(fill_errors: bool, statuses: *mut tilecache_status) -> Result<()> {
    required(
        (!fill_errors || !statuses.is_null()).then_some(()),
        "array of statuses, which fill_errors needs,",
    )
}

/// Reads `count` patches into your buffer, one after the other; their misses are decoded together.
/// `statuses` is NULL, or gets `count` statuses; tilecache_error_get_patch() has their messages.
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
    // SAFETY: the header's rules.
    unsafe {
        tilecache_batch_read_with(
            cache,
            patches,
            count,
            options,
            null(),
            0,
            buffer,
            buffer_size,
            statuses,
        )
    }
}

/// The same, with `more_count` further options.
///
/// - "mpp_tolerance": a share, such as "0.05". A level whose mpp is that near to a patch's is read
///   as it is stored.
/// - "resample": "bilinear", or "fast", which lets JPEG and JPEG 2000 be decoded at half the
///   resolution. The pixels then differ by a few grey levels.
/// - "in_blocks": "true" for patches in the order of dense tilecache_blocks.
/// - "one_channel": "true" to get, of a volume, only the channel that a patch's `plane` names.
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
    // SAFETY: the header's rules.
    call(|| unsafe {
        let (patches, options) = convert(patches, count, options, more, more_count)?;
        check_statuses(options.fill_errors, statuses)?;
        report_patches(
            &client(cache)?.read_batch(
                &patches,
                &options,
                arguments::buffer(buffer.cast(), buffer_size)?,
            )?,
            statuses,
            count,
        );
        Ok(())
    })
}

/// Has patches decoded behind all demand, and returns at once. It takes them in order until their
/// tiles would fill half the arena. `taken` is NULL, or gets how many that is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_batch_prefetch(
    cache: Option<&tilecache_cache>,
    patches: *const tilecache_patch,
    count: usize,
    options: Option<&tilecache_read_options>,
    taken: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    unsafe { tilecache_batch_prefetch_with(cache, patches, count, options, null(), 0, taken) }
}

/// The same, with the further options of tilecache_batch_read_with().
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
    call(|| {
        // SAFETY: the header's rules.
        let (patches, options) = unsafe { convert(patches, count, options, more, more_count) }?;
        let count = client(cache)?.prefetch(&patches, &options)?;
        if taken.is_some() { give(taken, count) } else { Ok(()) }
    })
}
