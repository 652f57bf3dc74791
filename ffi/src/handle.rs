//! Sending images to other processes

use std::mem::MaybeUninit;

use tilecache_client::Image;

use crate::arguments::{array, set_output};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, set_image, tilecache_image};

/// Serialises an image's handle, so that another process or host can restore it. The handle refers
/// to the file by its path or URL. A mask that was made from shapes or pixels is saved whole.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_save(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, tilecache_bytes::new(image_ref(image)?.to_bytes())))
}

/// Creates an image from the bytes of tilecache_image_save(), without accessing the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_restore(
    data: *const u8,
    size: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each array or buffer to have its stated length.
    catch_errors(|| set_image(out, Image::from_bytes(unsafe { array(data, size, "data") }?)?))
}

/// Gets a hash of the size and first bytes of an image's file. Copies of a file have the same one,
/// so processes on different hosts can check that they opened the same slide. Opening a file with
/// "srgb" changes the hash.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_fingerprint(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<u64>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, image_ref(image)?.fingerprint()))
}

/// Sets `out` to whether an image's levels are final. An image that another release of tilecache
/// saved may get corrected levels at its first read, or from tilecache_image_bind().
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_is_bound(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, image_ref(image)?.is_bound()))
}

/// Makes final the levels of an image that another release saved, without reading pixels.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_bind(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
) -> tilecache_status {
    catch_errors(|| client(cache)?.bind([image_ref(image)?]))
}
