//! Label masks that are drawn: from polygons, annotations and pictures.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use tilecache_client::{AnnotationOptions, Classes, Image, Result, Ring};

use crate::arguments::{array, give, required, text};
use crate::cache::{client, tilecache_cache};
use crate::error::{call, tilecache_status};
use crate::file;
use crate::image::{self, give_image, inner, tilecache_image};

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

/// Makes a label mask of `slide` from a picture: `size` bytes of (height, width, channels) samples,
/// of a tilecache_sample_type. It is placed as by tilecache_image_pair_mask(), and keeps only the
/// runs of equal pixels. Errors call it `name`. Close it when done.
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
    call(|| {
        // SAFETY: the header's rules.
        let name = required(unsafe { text(name) }, "name")?;
        // SAFETY: the header's rules.
        let pixels = unsafe { array(pixels.cast(), size, "array of pixels") }?;
        let sample_type = image::sample_type(sample_type)?;
        let slide = inner(slide)?;
        give_image(
            out,
            slide.mask_from_pixels(name, pixels, [width, height], channels, sample_type)?,
        )
    })
}

/// Like tilecache_mask_from_pixels(), from a PNG file at a path or URL. A palette gives its indexes,
/// and opacity is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_mask_from_png(
    slide: Option<&tilecache_image>,
    path: *const c_char,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (path, file) = unsafe { file::open(path) }?;
        give_image(
            out,
            file::interruptibly(&path, file, |file| {
                inner(slide)?.mask_from_png(path.name(), file)
            })?,
        )
    })
}

/// The label of one class of annotations.
#[repr(C)]
pub struct tilecache_class {
    /// NULL stands for the shapes with no class.
    pub name: *const c_char,
    /// The value of its pixels.
    pub label: i32,
    /// If true, its shapes are not drawn.
    pub is_left_out: bool,
}

/// Makes a label mask of `slide` from annotations at a path or URL: those of QuPath, HistomicsTK,
/// ASAP, Aperio, HALO or Hamamatsu. Smaller shapes cover larger ones. The `count` classes must cover
/// all in the file; if `classes` is NULL, every shape is 1. `offset` is NULL, or the level-0 x and y
/// to add in place of the corner of the scanned area. See tilecache_image_get_warnings(), and close
/// the mask when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_mask_from_annotations(
    cache: Option<&tilecache_cache>,
    slide: Option<&tilecache_image>,
    path: *const c_char,
    classes: *const tilecache_class,
    count: usize,
    offset: *const f64,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    call(|| {
        let mut options = AnnotationOptions::default();
        if !classes.is_null() {
            let known = options.classes.insert(Classes::default());
            // SAFETY: the header's rules.
            for class in unsafe { array(classes, count, "array of classes") }? {
                // SAFETY: the header's rules.
                let name = unsafe { text(class.name) }.map(|name| name.to_string_lossy());
                known.insert(name.as_deref(), (!class.is_left_out).then_some(class.label));
            }
        }
        if !offset.is_null() {
            // SAFETY: the header's rules.
            options.offset = unsafe { array(offset, 2, "offset") }?.try_into().ok();
        }
        // SAFETY: the header's rules.
        let (path, file) = unsafe { file::open(path) }?;
        let read =
            |file| client(cache)?.mask_from_annotations(inner(slide)?, path.name(), file, &options);
        give_image(out, file::interruptibly(&path, file, read)?)
    })
}

fn give_if_any(
    out: Option<&mut MaybeUninit<Option<Box<tilecache_image>>>>,
    image: Option<Image>,
) -> Result<()> {
    give(out, image.map(|image| Box::new(tilecache_image(image))))
}

/// Makes a new mask with one channel from an RGB one whose pixels are all grey or pure red, or else
/// gives NULL. A TIFF is judged by a sample, and a coloured pixel then fails the read that meets it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_mask_merge_channels(
    cache: Option<&tilecache_cache>,
    mask: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<Option<Box<tilecache_image>>>>,
) -> tilecache_status {
    call(|| give_if_any(out, client(cache)?.mask_with_one_channel(inner(mask)?)?))
}

/// Makes a new mask with another tilecache_sample_type from one that was made of a picture. Gives
/// NULL for any other mask, or if a value would change.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_mask_convert(
    mask: Option<&tilecache_image>,
    sample_type: u32,
    out: Option<&mut MaybeUninit<Option<Box<tilecache_image>>>>,
) -> tilecache_status {
    call(|| give_if_any(out, inner(mask)?.mask_with_sample_type(image::sample_type(sample_type)?)?))
}
