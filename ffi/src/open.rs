//! Opening files.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use tilecache_client::{Failures, OpenOptions, Result};

use crate::arguments::{array, required, text};
use crate::cache::{client, tilecache_cache};
use crate::error::{call, report_patches, tilecache_status};
use crate::image::{give_image, tilecache_image};
use crate::option::{self, Setting, tilecache_option};

/// # Safety
/// The options, and the strings in them, keep the header's rules.
unsafe fn convert(options: *const tilecache_option, count: usize) -> Result<OpenOptions> {
    let mut chosen = OpenOptions::default();
    let set = |setting: Setting| {
        match setting.name {
            "image" => chosen.image = setting.parse("a number from 0")?,
            "as_openslide" => chosen.as_openslide = setting.parse("true or false")?,
            "srgb" => chosen.srgb = setting.parse("true or false")?,
            _ => return Err(setting.unknown()),
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { option::for_each(options, count, set) }.map(|()| chosen)
}

/// Opens a slide or a volume: the first image, if the file has several. Close it when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_open(
    cache: Option<&tilecache_cache>,
    path: *const c_char,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| give_image(out, client(cache)?.open(required(unsafe { text(path) }, "path")?)?))
}

/// Opens a slide or a volume with `count` options. Close the image when done.
///
/// - "image": its number, in a file that holds several.
/// - "as_openslide": "true" takes the levels that OpenSlide would. A file that is no slide at all,
///   such as a TIFF in strips, is then TILECACHE_ERROR_NOT_FOUND.
/// - "srgb": "true" converts a slide's pixels to sRGB by its ICC profile, if it has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_open_with(
    cache: Option<&tilecache_cache>,
    path: *const c_char,
    options: *const tilecache_option,
    count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let chosen = unsafe { convert(options, count) }?;
        // SAFETY: the header's rules.
        let path = required(unsafe { text(path) }, "path")?;
        give_image(out, client(cache)?.open_with(path, &chosen)?)
    })
}

/// Opens `count` files at once, with the options of tilecache_image_open_with(). On slow storage
/// that is many times quicker. `out` gets `count` images, to be closed when done, and `statuses` as
/// many statuses. Where a file cannot be opened, its image is NULL and tilecache_error_get_patch()
/// has the message. The call itself fails only for a bad argument, or if no answer comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_open_many(
    cache: Option<&tilecache_cache>,
    paths: *const *const c_char,
    count: usize,
    options: *const tilecache_option,
    option_count: usize,
    out: *mut *mut tilecache_image,
    statuses: *mut tilecache_status,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let options = convert(options, option_count)?;
        let paths = array(paths, count, "array of paths")?.iter();
        let paths = paths.map(|&path| required(text(path), "path")).collect::<Result<Vec<_>>>()?;
        if count > 0 {
            required(NonNull::new(out), "array of images")?;
            required(NonNull::new(statuses), "array of statuses")?;
        }
        let mut failures = Failures::new();
        for (index, image) in client(cache)?.open_many(&paths, &options)?.into_iter().enumerate() {
            out.add(index).write(match image {
                Ok(image) => Box::into_raw(Box::new(tilecache_image(image))),
                Err(error) => {
                    failures.insert(index, error);
                    std::ptr::null_mut()
                }
            });
        }
        report_patches(&failures, statuses, count);
        Ok(())
    })
}
