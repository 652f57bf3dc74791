//! Opening images

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use tilecache_client::{Failures, Image, OpenOptions, Result};

use crate::arguments::{array, c_string, required, set_output};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status, write_statuses};
use crate::option::{self, NamedOption, tilecache_option};

/// An open slide, volume or label mask. An image holds no file descriptor and works with any cache.
/// Release it with tilecache_image_close().
pub struct tilecache_image(pub(crate) Image);

pub(crate) fn image_ref(image: Option<&tilecache_image>) -> Result<&Image> {
    Ok(&required(image, "image")?.0)
}

pub(crate) fn set_image(
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
    image: Image,
) -> Result<()> {
    set_output(out, Box::new(tilecache_image(image)))
}

/// # Safety
/// As for [`option::for_each`].
unsafe fn parse_open_options(
    options: *const tilecache_option,
    count: usize,
) -> Result<OpenOptions> {
    let mut parsed = OpenOptions::default();
    let set = |option: NamedOption| {
        match option.name {
            "image" => parsed.image = option.parse("a number from 0")?,
            "as_openslide" => parsed.as_openslide = option.parse("true or false")?,
            "srgb" => parsed.srgb = option.parse("true or false")?,
            _ => return Err(option.unknown()),
        }
        Ok(())
    };
    // SAFETY: the caller guarantees that `options` holds `count` valid options.
    unsafe { option::for_each(options, count, set) }.map(|()| parsed)
}

/// Opens a slide or a volume by its path or URL. Of a file's images, the first is opened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_open(
    cache: Option<&tilecache_cache>,
    path: *const c_char,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
    let path = unsafe { c_string(path) };
    catch_errors(|| set_image(out, client(cache)?.open(required(path, "path")?)?))
}

/// Like tilecache_image_open(), with `count` named options:
///
/// - "image": which image to open in a file that holds several, counted from 0.
/// - "as_openslide": "true" gives the image the levels that OpenSlide would. A file that OpenSlide
///   would not take for a slide, such as a TIFF in strips, then fails with
///   TILECACHE_ERROR_NOT_FOUND.
/// - "srgb": "true" converts a slide's pixels to sRGB, if the slide has an ICC profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_open_with(
    cache: Option<&tilecache_cache>,
    path: *const c_char,
    options: *const tilecache_option,
    count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires named options to match their count and hold C strings.
        let parsed = unsafe { parse_open_options(options, count) }?;
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let path = required(unsafe { c_string(path) }, "path")?;
        set_image(out, client(cache)?.open_with(path, &parsed)?)
    })
}

/// Opens `count` files concurrently, which on slow storage is many times faster than one by one.
/// The options are those of tilecache_image_open_with().
///
/// `out` and `statuses` must each have room for `count` entries. For a file that cannot be opened,
/// the image is NULL, the status is the error and tilecache_error_get_patch() has the message. The
/// call itself fails only if an argument is invalid or the daemon does not reply.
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
    // SAFETY: tilecache.h requires C strings, and room for `count` entries in `out` and `statuses`.
    catch_errors(|| unsafe {
        let options = parse_open_options(options, option_count)?;
        let paths = array(paths, count, "array of paths")?.iter();
        let paths =
            paths.map(|&path| required(c_string(path), "path")).collect::<Result<Vec<_>>>()?;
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
        write_statuses(&failures, statuses, count);
        Ok(())
    })
}

/// Creates a separate image, like `image` but with `mpp` micrometres per level-0 pixel.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_override_mpp(
    image: Option<&tilecache_image>,
    mpp: f64,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    catch_errors(|| set_image(out, image_ref(image)?.with_mpp(mpp)?))
}

/// Closes an image. Views, batch iterators and masks that were made from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_close(image: Option<Box<tilecache_image>>) {
    drop(image);
}
