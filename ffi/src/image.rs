//! A slide or a volume.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tilecache_client::{Error, Image, ImageKind, ImageNumbers, Result, SampleType};

use crate::arguments::{array, give, required};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{call, tilecache_status};

/// An open slide or volume. It holds no descriptor, and works with any cache.
pub struct tilecache_image(pub(crate) Image);

pub(crate) fn inner(image: Option<&tilecache_image>) -> Result<&Image> {
    Ok(&required(image, "image")?.0)
}

pub(crate) fn give_image(
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
    image: Image,
) -> Result<()> {
    give(out, Box::new(tilecache_image(image)))
}

/// The type of a sample, in this machine's byte order.
#[repr(C)]
#[allow(missing_docs)]
pub enum tilecache_sample_type {
    TILECACHE_UINT8 = 0,
    TILECACHE_INT8 = 1,
    TILECACHE_UINT16 = 2,
    TILECACHE_INT16 = 3,
    TILECACHE_UINT32 = 4,
    TILECACHE_INT32 = 5,
    TILECACHE_UINT64 = 6,
    TILECACHE_INT64 = 7,
    TILECACHE_FLOAT32 = 8,
    TILECACHE_FLOAT64 = 9,
}

impl From<SampleType> for tilecache_sample_type {
    fn from(sample_type: SampleType) -> Self {
        match sample_type {
            SampleType::U8 => Self::TILECACHE_UINT8,
            SampleType::I8 => Self::TILECACHE_INT8,
            SampleType::U16 => Self::TILECACHE_UINT16,
            SampleType::I16 => Self::TILECACHE_INT16,
            SampleType::U32 => Self::TILECACHE_UINT32,
            SampleType::I32 => Self::TILECACHE_INT32,
            SampleType::U64 => Self::TILECACHE_UINT64,
            SampleType::I64 => Self::TILECACHE_INT64,
            SampleType::F32 => Self::TILECACHE_FLOAT32,
            SampleType::F64 => Self::TILECACHE_FLOAT64,
        }
    }
}

/// The type that a tilecache_sample_type stands for.
pub(crate) fn sample_type(number: u32) -> Result<SampleType> {
    use SampleType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let found = [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64].get(number as usize).copied();
    found.ok_or_else(|| Error::invalid(format!("there is no sample type {number}")))
}

/// What an image holds.
#[repr(C)]
pub struct tilecache_image_info {
    /// A slide's (width, height, 1) at level 0, or a volume's extent along (i, j, k).
    pub size: [u32; 3],
    /// The number of channels.
    pub channels: u32,
    /// The number of levels.
    pub levels: u32,
    /// The number of a slide's Z and T planes.
    pub planes: u32,
    /// The type of each sample.
    pub sample_type: tilecache_sample_type,
    /// Whether it is a volume rather than a slide.
    pub is_volume: bool,
    /// Micrometres per level-0 pixel in x and y, or zeros.
    pub mpp: [f64; 2],
    /// A volume's map from (i, j, k, 1) to the world, by rows; else zeros.
    pub affine: [[f64; 4]; 4],
    /// The format's name, such as "aperio", as a C string.
    pub format: [c_char; 32],
}

/// One level of a slide.
#[repr(C)]
pub struct tilecache_level_info {
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
    /// The width of the tiles that views show.
    pub tile_width: u32,
    /// Their height.
    pub tile_height: u32,
    /// Level-0 pixels per pixel of this level.
    pub downsample: f64,
}

/// An image's place among those of its file.
#[repr(C)]
pub struct tilecache_image_numbers {
    /// Its own number.
    pub own: u32,
    /// How many the file has.
    pub count: u32,
    /// The first of those with the most pixels.
    pub largest: u32,
}

/// Makes a new image that has `mpp` in place of what the file says. Close both.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_override_mpp(
    image: Option<&tilecache_image>,
    mpp: f64,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    call(|| give_image(out, inner(image)?.with_mpp(mpp)?))
}

/// Makes a new image that reads `mask` at the locations, levels and mpp of `slide`, at any
/// resolution of its own, without interpolation. The mask must have the proportions of the slide or
/// of its scanned area. Close all three, in any order.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_pair_mask(
    mask: Option<&tilecache_image>,
    slide: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    call(|| give_image(out, inner(mask)?.as_mask_of(inner(slide)?)?))
}

/// Describes an image.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_info(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_image_info>>,
) -> tilecache_status {
    call(|| {
        let image = inner(image)?;
        let info = image.info();
        let is_volume = info.kind == ImageKind::Volume;
        let [x, y, z] = image.levels()[0].size;
        let (size, channels, planes) = if is_volume {
            ([z, y, x], info.planes, 1)
        } else {
            ([x, y, z], info.channels, info.planes)
        };
        let mut format = [0; 32];
        format[..31]
            .iter_mut()
            .zip(info.format.bytes())
            .for_each(|(to, from)| *to = from as c_char);
        let mpp = image.mpp().unwrap_or_default();
        let affine = info.affine.as_deref().copied().unwrap_or_default();
        give(
            out,
            tilecache_image_info {
                size,
                channels,
                levels: image.levels().len() as u32,
                planes,
                sample_type: info.sample_type.into(),
                is_volume,
                mpp,
                affine,
                format,
            },
        )
    })
}

/// Tells which of its file's images this is, and how many there are.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_numbers(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_image_numbers>>,
) -> tilecache_status {
    call(|| {
        let ImageNumbers { own, count, largest } = inner(image)?.numbers();
        give(out, tilecache_image_numbers { own, count, largest })
    })
}

/// Gives what the user should know of a file that opened, a line each, or no text: damage that may
/// have cost it a level or its mpp, or annotations that may be misplaced. Free the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_warnings(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        let lines = Vec::from_iter(inner(image)?.warnings().iter().map(Error::to_string));
        give(out, tilecache_bytes::new(lines.join("\n")))
    })
}

/// Describes one level of a slide. A mask has its slide's levels, and the tiles of its own file.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_level(
    image: Option<&tilecache_image>,
    level: u32,
    out: Option<&mut MaybeUninit<tilecache_level_info>>,
) -> tilecache_status {
    call(|| {
        let image = inner(image)?;
        image.expect(ImageKind::Slide)?;
        let found = image.levels().get(level as usize).ok_or_else(|| {
            Error::invalid(format!("{}: there is no level {level}", image.location()))
        })?;
        let [width, height, _] = found.size;
        let stored = &image.info().levels;
        let [tile_width, tile_height, _] = stored[(level as usize).min(stored.len() - 1)].tile;
        give(
            out,
            tilecache_level_info {
                width,
                height,
                tile_width,
                tile_height,
                downsample: found.downsample,
            },
        )
    })
}

/// The number of bytes in one patch of this size. A slide's `depth` is 1.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_patch_size(
    image: Option<&tilecache_image>,
    width: u32,
    height: u32,
    depth: u32,
    out: Option<&mut MaybeUninit<usize>>,
) -> tilecache_status {
    call(|| give(out, inner(image)?.patch_bytes([width, height, depth])?))
}

/// Saves an image's handle, for another process or host. Free the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_save(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| give(out, tilecache_bytes::new(inner(image)?.to_bytes())))
}

/// Restores a saved handle, without touching the file. Close the image when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_restore(
    data: *const u8,
    size: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    // SAFETY: the header's rules.
    call(|| give_image(out, Image::from_bytes(unsafe { array(data, size, "data") }?)?))
}

/// Tells whether an image's levels are final. They are not in a handle that another release saved,
/// until its first read or tilecache_image_bind().
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_is_bound(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    call(|| give(out, inner(image)?.is_bound()))
}

/// Gives a handle that another release saved the levels of this release, which may correct them.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_bind(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
) -> tilecache_status {
    call(|| client(cache)?.bind([inner(image)?]))
}

/// Closes an image. Views and batch iterators of it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_close(image: Option<Box<tilecache_image>>) {
    drop(image);
}
