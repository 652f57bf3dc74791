//! Reading one region, with no options.

use std::ffi::c_void;

use tilecache_client::{ImageKind, Patch, ReadOptions};

use crate::arguments;
use crate::cache::{client, tilecache_cache};
use crate::error::{call, tilecache_status};
use crate::image::{inner, tilecache_image};

/// Reads a region of a slide into your buffer, as (height, width, channels). `x` and `y` are level-0
/// pixels and may lie outside; `width` and `height` are the level's pixels.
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
    call(|| {
        let image = inner(image)?;
        // SAFETY: the header's rules.
        let out = unsafe { arguments::buffer(buffer.cast(), buffer_size) }?;
        image.expect(ImageKind::Slide)?;
        client(cache)?.read_into(
            &Patch::new(image, [x, y]).level(level),
            &ReadOptions::new([width, height]),
            out,
        )
    })
}

/// Reads a region into your buffer as OpenSlide paints it, but as plain RGBA bytes: transparent
/// where there is no image, and interpolated where the location falls between the level's pixels.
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
    // SAFETY: the header's rules.
    let out = unsafe { arguments::buffer(buffer.cast(), buffer_size) };
    call(|| client(cache)?.read_rgba(inner(image)?, [x, y], level, [width, height], out?))
}

/// Reads a box of a volume into your buffer, as (channels, i, j, k). It may reach outside.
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
    call(|| {
        let image = inner(image)?;
        // SAFETY: the header's rules.
        let out = unsafe { arguments::buffer(buffer.cast(), buffer_size) }?;
        image.expect(ImageKind::Volume)?;
        client(cache)?.read_into(
            &Patch::new(image, [i, j, k]),
            &ReadOptions::new([size_i, size_j, size_k]),
            out,
        )
    })
}
