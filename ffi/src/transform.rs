//! Transforms
//!
//! A transform augments and normalises an image. Its steps have the names, arguments and
//! probabilities of torchvision's transforms v2, and are given as a JSON list:
//!
//!     [{"name": "RandomResizedCrop", "size": 224, "scale": [0.32, 1]},
//!      {"name": "RandomApply", "p": 0.8, "transforms": [{"name": "ColorJitter", "hue": 0.1}]},
//!      {"name": "ToDtype", "dtype": "float32", "scale": true}]
//!
//! A transform makes one view of its input, unless its last step is {"name": "Views", "views":
//! [[...], [...]]}, which has a list of steps for each view. All random parameters follow from a
//! 64-bit key: give each sample its own. With the same key, a mask gets its image's geometry.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use tilecache_client::{Content, Error, Layout, Pixels, Result, Transform};

use crate::arguments::{self, array, c_string, required, set_output};
use crate::error::{catch_errors, tilecache_status};
use crate::info::{parse_sample_type, tilecache_sample_type};

/// A transform, which any number of threads may use. Release it with tilecache_transform_close().
pub struct tilecache_transform(pub(crate) Arc<Transform>);

/// What an image's samples mean, which decides the steps that apply to it.
#[repr(C)]
pub enum tilecache_content {
    /// Red, green and blue, in three channels. Every step applies.
    TILECACHE_RGB = 0,
    /// Intensities in any number of channels. Colour steps are an error.
    TILECACHE_INTENSITIES = 1,
    /// Labels, which follow the geometry by nearest neighbour. Other steps leave them alone.
    TILECACHE_LABELS = 2,
}

/// The shape and type of an image whose samples are contiguous.
#[repr(C)]
pub struct tilecache_layout {
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
    /// The number of samples in a pixel.
    pub channels: u32,
    /// A tilecache_sample_type.
    pub sample_type: u32,
    /// A tilecache_content.
    pub content: u32,
    /// Whether the order is (channels, height, width), rather than (height, width, channels).
    pub channels_first: bool,
    /// The size of the whole image in bytes. The library sets it in results, and never reads it.
    pub size: usize,
}

/// Memory for one view of one image, or of a whole batch.
#[repr(C)]
pub struct tilecache_buffer {
    /// The first byte.
    pub data: *mut c_void,
    /// The number of bytes.
    pub size: usize,
}

/// In the order of `tilecache_content`.
const CONTENTS: [Content; 3] = [Content::Rgb, Content::Intensities, Content::Mask];

pub(crate) fn parse_layout(raw: Option<&tilecache_layout>) -> Result<Layout> {
    let raw = required(raw, "input layout")?;
    let unknown = || Error::invalid(format!("there is no content {}", raw.content));
    Ok(Layout {
        size: [raw.width as usize, raw.height as usize],
        channels: raw.channels as usize,
        sample_type: parse_sample_type(raw.sample_type)?,
        channels_first: raw.channels_first,
        content: *CONTENTS.get(raw.content as usize).ok_or_else(unknown)?,
    })
}

/// # Safety
/// `out` is null, or has room for `count` layouts.
pub(crate) unsafe fn write_layouts(
    layouts: &[Layout],
    out: *mut tilecache_layout,
    count: usize,
) -> Result<()> {
    // SAFETY: the caller guarantees the length, and `MaybeUninit` allows any contents.
    let out = unsafe { arguments::buffer(out.cast::<MaybeUninit<tilecache_layout>>(), count) }?;
    if count != layouts.len() {
        return Err(Error::invalid(format!(
            "give a layout for each of the {} views",
            layouts.len()
        )));
    }
    for (out, layout) in out.iter_mut().zip(layouts) {
        out.write(tilecache_layout {
            width: layout.size[0] as u32,
            height: layout.size[1] as u32,
            channels: layout.channels as u32,
            sample_type: tilecache_sample_type::from(layout.sample_type) as u32,
            content: CONTENTS.iter().take_while(|&&other| other != layout.content).count() as u32,
            channels_first: layout.channels_first,
            size: layout.bytes(),
        });
    }
    Ok(())
}

/// # Safety
/// `buffers` is null, or holds `count` buffers.
pub(crate) unsafe fn parse_buffers(
    buffers: *const tilecache_buffer,
    count: usize,
) -> Result<Vec<*mut [u8]>> {
    let parse = |&tilecache_buffer { data, size }| {
        required((!data.is_null()).then(|| slice_from_raw_parts_mut(data.cast(), size)), "buffer")
    };
    // SAFETY: the caller guarantees the length.
    unsafe { array(buffers, count, "array of buffers") }?.iter().map(parse).collect()
}

/// # Safety
/// As for [`parse_buffers`]. Nothing else uses the buffers during `'a`, and they do not overlap.
pub(crate) unsafe fn borrow_buffers<'a>(
    buffers: *const tilecache_buffer,
    count: usize,
) -> Result<Vec<&'a mut [u8]>> {
    // SAFETY: the caller guarantees the array, and exclusive use of each buffer in it.
    unsafe {
        let borrow = |buffer: *mut [u8]| arguments::buffer(buffer.cast(), buffer.len());
        parse_buffers(buffers, count)?.into_iter().map(borrow).collect()
    }
}

/// Parses a transform from JSON. An unknown step or argument is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_transform_parse(
    json: *const c_char,
    out: Option<&mut MaybeUninit<Box<tilecache_transform>>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires a C string.
        let json = required(unsafe { c_string(json) }, "JSON")?.to_string_lossy();
        set_output(out, Box::new(tilecache_transform(Arc::new(Transform::parse(&json)?))))
    })
}

/// Gets the number of views that a transform makes of each input.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_transform_get_view_count(
    transform: Option<&tilecache_transform>,
    out: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, required(transform, "transform")?.0.view_count()))
}

/// Gets the layout of each view that tilecache_transform_apply() writes with the same arguments.
/// `view_count` must be the transform's number of views. If `key` is NULL, the layouts are those of
/// every key: the call fails if they differ by key, or if some key would fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_transform_get_layouts(
    transform: Option<&tilecache_transform>,
    key: Option<&u64>,
    input: Option<&tilecache_layout>,
    channels_first: bool,
    layouts: *mut tilecache_layout,
    view_count: usize,
) -> tilecache_status {
    catch_errors(|| {
        let (transform, input) = (&required(transform, "transform")?.0, parse_layout(input)?);
        let found = match key {
            Some(&key) => transform.draw(key, input, channels_first)?.outputs().collect(),
            None => transform.outputs(input, channels_first)?,
        };
        // SAFETY: tilecache.h requires `layouts` to have room for `view_count`.
        unsafe { write_layouts(&found, layouts, view_count) }
    })
}

/// For each of `count` keys, gets the point of the input that lies at the centre of each view. The
/// point is an (x, y) in the input's pixels, measured from the input's own centre, so it is zero
/// unless a crop is off centre. `offsets` needs room for 2 x `count` x the number of views.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_transform_get_centres(
    transform: Option<&tilecache_transform>,
    keys: *const u64,
    count: usize,
    input: Option<&tilecache_layout>,
    offsets: *mut f64,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to have their stated lengths.
    catch_errors(|| unsafe {
        let (transform, input) = (&required(transform, "transform")?.0, parse_layout(input)?);
        let (keys, views) = (array(keys, count, "array of keys")?, transform.view_count());
        let offsets = arguments::buffer::<[f64; 2]>(offsets.cast(), count.saturating_mul(views))?;
        for (&key, own) in keys.iter().zip(offsets.chunks_exact_mut(views)) {
            let plan = transform.draw(key, input, input.channels_first)?;
            own.iter_mut().zip(plan.centres()).for_each(|(out, centre)| *out = centre);
        }
        Ok(())
    })
}

/// Transforms an image in memory, on the calling thread. `channels_first` is the order of the
/// views. `views` has a buffer for each, and none may overlap another or `pixels`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_transform_apply(
    transform: Option<&tilecache_transform>,
    key: u64,
    input: Option<&tilecache_layout>,
    channels_first: bool,
    pixels: *const c_void,
    pixels_size: usize,
    views: *const tilecache_buffer,
    view_count: usize,
) -> tilecache_status {
    // SAFETY: tilecache.h requires the stated lengths, and forbids overlapping buffers.
    catch_errors(|| unsafe {
        let layout = parse_layout(input)?;
        let plan = required(transform, "transform")?.0.draw(key, layout, channels_first)?;
        let pixels = Pixels::new(array(pixels.cast(), pixels_size, "pixels")?, layout)?;
        plan.run(pixels.crop(plan.source()), &mut borrow_buffers(views, view_count)?)
    })
}

/// Releases a transform. A pipeline that was started with it keeps its own reference.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_transform_close(transform: Option<Box<tilecache_transform>>) {
    drop(transform);
}
