//! Label masks that are no files.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use tilecache_client::{Error, Result, Ring, SampleType};

use crate::arguments::{array, required, text};
use crate::error::{call, tilecache_status};
use crate::image::{give_image, inner, tilecache_image};

/// A closed line. Where it crosses itself, all that it winds around is inside.
#[repr(C)]
pub struct tilecache_ring {
    /// Its `count` corners, each a level-0 x and y.
    pub points: *const f64,
    /// The number of corners.
    pub count: usize,
    /// The value of the pixels whose middles are inside.
    pub label: i32,
    /// Rings that follow each other with the same number are one shape.
    pub shape: u32,
    /// A hole is cut out of its shape's other rings, but for those within its bounds: the islands.
    pub is_hole: bool,
}

/// Makes a label mask of `slide` that is drawn from `count` rings, patch by patch. Later ones cover
/// earlier ones. Its samples are uint8 if all labels fit, and else int32. Errors call it `name`.
/// Close it when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_mask_from_rings(
    slide: Option<&tilecache_image>,
    name: *const c_char,
    rings: *const tilecache_ring,
    count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    let convert = |ring: &tilecache_ring| {
        let &tilecache_ring { points, count, label, shape, is_hole } = ring;
        // SAFETY: the header's rules.
        let points = unsafe { array(points.cast(), count, "array of points") }?.into();
        Ok(Ring { points, label, shape, is_hole })
    };
    call(|| {
        // SAFETY: the header's rules.
        let name = required(unsafe { text(name) }, "name")?;
        // SAFETY: the header's rules.
        let rings = unsafe { array(rings, count, "array of rings") }?;
        let rings = rings.iter().map(convert).collect::<Result<_>>()?;
        give_image(out, inner(slide)?.mask_from_rings(name, rings)?)
    })
}

/// Makes a label mask of `slide` from a picture that spans it: `size` bytes of (height, width,
/// channels) samples, of a tilecache_sample_type. It keeps only the runs of equal pixels. Errors
/// call it `name`. Close it when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_mask_from_pixels(
    slide: Option<&tilecache_image>,
    name: *const c_char,
    pixels: *const c_void,
    size: usize,
    width: u32,
    height: u32,
    channels: u32,
    sample_type: u32,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    use SampleType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    call(|| {
        // SAFETY: the header's rules.
        let name = required(unsafe { text(name) }, "name")?;
        // SAFETY: the header's rules.
        let pixels = unsafe { array(pixels.cast(), size, "array of pixels") }?;
        let sample_type = *[U8, I8, U16, I16, U32, I32, U64, I64, F32, F64]
            .get(sample_type as usize)
            .ok_or_else(|| Error::invalid(format!("there is no sample type {sample_type}")))?;
        let slide = inner(slide)?;
        give_image(
            out,
            slide.mask_from_pixels(name, pixels, [width, height], channels, sample_type)?,
        )
    })
}
