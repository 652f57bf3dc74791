//! Label masks
//!
//! A mask is a tilecache_image that is read with its slide's locations, levels and mpp. Labels are
//! never interpolated, and are zero outside the mask. Close each mask with tilecache_image_close(),
//! before or after the images that it was made from.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use tilecache_client::{AnnotationOptions, Classes, Result, Ring};

use crate::arguments::{array, c_string, required, set_output};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::file::parse_file;
use crate::image::{image_ref, set_image, tilecache_image};
use crate::info::parse_sample_type;

/// Creates a mask of `slide` from the open image `mask`, which may have any resolution but must
/// have the aspect ratio of the slide or of its scanned area.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_pair_mask(
    mask: Option<&tilecache_image>,
    slide: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    catch_errors(|| set_image(out, image_ref(mask)?.as_mask_of(image_ref(slide)?)?))
}

/// Maps one class of annotations to a label.
#[repr(C)]
pub struct tilecache_class {
    /// The class's name in the annotation file, or NULL for shapes that have no class.
    pub name: *const c_char,
    /// The pixel value for shapes of the class.
    pub label: i32,
    /// If true, shapes of the class are not drawn.
    pub is_left_out: bool,
}

/// Creates a mask of `slide` from an annotation file of QuPath, HistomicsTK, ASAP, Aperio, HALO or
/// Hamamatsu. Smaller shapes are drawn over larger ones. Check the result with
/// tilecache_image_get_warnings().
///
/// - `classes`: `count` entries that cover every class in the file. The name "*" covers all that have
///   no other entry. If `classes` is NULL, every shape gets label 1.
/// - `offset`: an (x, y) in level-0 pixels to add to every coordinate. If NULL, the corner of the
///   scanned area is added for programs that count from there.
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
    catch_errors(|| {
        let mut options = AnnotationOptions::default();
        if !classes.is_null() {
            let labels = options.classes.insert(Classes::default());
            // SAFETY: tilecache.h requires each array or buffer to have its stated length.
            for class in unsafe { array(classes, count, "array of classes") }? {
                // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
                let name = unsafe { c_string(class.name) }.map(|name| name.to_string_lossy());
                labels.insert(name.as_deref(), (!class.is_left_out).then_some(class.label));
            }
        }
        if !offset.is_null() {
            // SAFETY: tilecache.h requires `offset` to point to an x and a y.
            options.offset = unsafe { array(offset, 2, "offset") }?.try_into().ok();
        }
        let parse = |name: &Path, file| {
            client(cache)?.mask_from_annotations(image_ref(slide)?, name, file, &options)
        };
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        set_image(out, unsafe { parse_file(path, parse) }?)
    })
}

/// A closed polygon outline. A ring that crosses itself is filled by the non-zero winding rule.
#[repr(C)]
pub struct tilecache_ring {
    /// The vertices, as `count` (x, y) pairs in level-0 pixels.
    pub points: *const f64,
    /// The number of vertices.
    pub count: usize,
    /// The value of the pixels whose centres are inside the ring.
    pub label: i32,
    /// Consecutive rings with the same number form one shape.
    pub shape: u32,
    /// Whether the ring is a hole. A hole is cut out of the other rings of its shape, except for
    /// islands: rings that lie within the hole's bounding box.
    pub is_hole: bool,
}

/// Creates a mask of `slide` from `count` polygon rings, which are rasterised on each read. Later
/// shapes are drawn over earlier ones. The samples are uint8 if all labels fit, and otherwise
/// int32. `name` identifies the mask in error messages.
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
        // SAFETY: tilecache.h requires `points` to hold `count` pairs.
        let points = unsafe { array(points.cast(), count, "array of points") }?.into();
        Ok(Ring { points, label, shape, is_hole })
    };
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let name = required(unsafe { c_string(name) }, "name")?;
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let rings = unsafe { array(rings, count, "array of rings") }?;
        let rings = rings.iter().map(convert).collect::<Result<_>>()?;
        set_image(out, image_ref(slide)?.mask_from_rings(name, rings)?)
    })
}

/// Creates a mask of `slide` from `size` bytes of (height, width, channels) samples, which are
/// copied with run-length encoding. `sample_type` is a tilecache_sample_type. The aspect ratio
/// must be as for tilecache_image_pair_mask(). `name` identifies the mask in error messages.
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
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let name = required(unsafe { c_string(name) }, "name")?;
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let pixels = unsafe { array(pixels.cast(), size, "array of pixels") }?;
        let sample_type = parse_sample_type(sample_type)?;
        let slide = image_ref(slide)?;
        let mask = slide.mask_from_pixels(name, pixels, [width, height], channels, sample_type)?;
        set_image(out, mask)
    })
}

/// Like tilecache_mask_from_pixels(), but reads a PNG file from a path or URL. The labels of a
/// palette image are its palette indexes. An alpha channel is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_mask_from_png(
    slide: Option<&tilecache_image>,
    path: *const c_char,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    let parse = |name: &Path, file| image_ref(slide)?.mask_from_png(name, file);
    // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
    catch_errors(|| set_image(out, unsafe { parse_file(path, parse) }?))
}

/// Creates a single-channel mask from an RGB mask whose pixels are all grey or pure red. For any
/// other mask, the call succeeds and sets `out` to NULL. Only a sample of a TIFF mask is checked,
/// so a pixel of another colour may fail a later read.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_mask_merge_channels(
    cache: Option<&tilecache_cache>,
    mask: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<Option<Box<tilecache_image>>>>,
) -> tilecache_status {
    catch_errors(|| {
        let merged = client(cache)?.mask_with_one_channel(image_ref(mask)?)?;
        set_output(out, merged.map(tilecache_image).map(Box::new))
    })
}

/// Creates a copy of a mask with another tilecache_sample_type. The call succeeds and sets `out` to
/// NULL if a label would change, or if the mask was not made from pixels or a PNG file.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_mask_convert(
    mask: Option<&tilecache_image>,
    sample_type: u32,
    out: Option<&mut MaybeUninit<Option<Box<tilecache_image>>>>,
) -> tilecache_status {
    catch_errors(|| {
        let converted = image_ref(mask)?.mask_with_sample_type(parse_sample_type(sample_type)?)?;
        set_output(out, converted.map(tilecache_image).map(Box::new))
    })
}
