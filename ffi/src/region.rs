//! Reading one region
//!
//! To read at an mpp, from another plane or with another fill value, use tilecache_batch_read().

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tilecache_client::{ImageKind, Patch, ReadOptions};

use crate::arguments::{self, set_output};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};

/// Gets the size in bytes of a region with all its channels. Pass a `depth` of 1 for a slide.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_patch_size(
    image: Option<&tilecache_image>,
    width: u32,
    height: u32,
    depth: u32,
    out: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, image_ref(image)?.patch_bytes([width, height, depth])?))
}

/// Reads a region of a slide into `buffer`, as (height, width, channels). (`x`, `y`) is the top
/// left corner in level-0 pixels, and `width` and `height` are in pixels of `level`. Pixels outside
/// the slide are white in 8-bit RGB slides, and zero in other images.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_region_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    x: i64,
    y: i64,
    level: u32,
    width: u32,
    height: u32,
    buffer: *mut c_void,
    buffer_size: usize,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let out = unsafe { arguments::buffer(buffer.cast(), buffer_size) }?;
        image.expect(ImageKind::Slide)?;
        let patch = Patch::new(image, [x, y]).level(level);
        client(cache)?.read_into(&patch, &ReadOptions::new([width, height]), out)
    })
}

/// Like tilecache_region_read(), but gives OpenSlide's pixels, as R, G, B and A bytes that are not
/// premultiplied. Pixels are transparent where there is no image, and interpolated if the corner
/// falls between the level's pixels. `buffer` needs 4 x `width` x `height` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_region_read_rgba(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    x: i64,
    y: i64,
    level: u32,
    width: u32,
    height: u32,
    buffer: *mut c_void,
    buffer_size: usize,
) -> tilecache_status {
    // SAFETY: tilecache.h requires each array or buffer to have its stated length.
    let out = unsafe { arguments::buffer(buffer.cast(), buffer_size) };
    catch_errors(|| {
        client(cache)?.read_rgba(image_ref(image)?, [x, y], level, [width, height], out?)
    })
}

/// Reads a box of a volume into `buffer`, as (channels, i, j, k). (`i`, `j`, `k`) is the box's
/// first voxel. Voxels outside the volume are zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_volume_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    i: i64,
    j: i64,
    k: i64,
    size_i: u32,
    size_j: u32,
    size_k: u32,
    buffer: *mut c_void,
    buffer_size: usize,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let out = unsafe { arguments::buffer(buffer.cast(), buffer_size) }?;
        image.expect(ImageKind::Volume)?;
        let patch = Patch::new(image, [i, j, k]);
        client(cache)?.read_into(&patch, &ReadOptions::new([size_i, size_j, size_k]), out)
    })
}
