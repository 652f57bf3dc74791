//! Describing images

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tilecache_client::{Error, ImageKind, ImageNumbers, Level, Result, SampleType};

use crate::arguments::set_output;
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};

/// The data type of one channel of one pixel. Samples are in the machine's byte order.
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

/// Converts the number of a `tilecache_sample_type`, which C may pass out of range.
pub(crate) fn parse_sample_type(number: u32) -> Result<SampleType> {
    use SampleType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let found = [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64].get(number as usize).copied();
    found.ok_or_else(|| Error::invalid(format!("there is no sample type {number}")))
}

/// The size, pixel type and resolution of an image.
#[repr(C)]
pub struct tilecache_image_info {
    /// A slide's (width, height, 1) in level-0 pixels, or a volume's voxels along (i, j, k).
    pub size: [u32; 3],
    /// The number of channels.
    pub channels: u32,
    /// The number of resolution levels. Level 0 is the largest.
    pub levels: u32,
    /// The number of a slide's Z and T planes. A volume has 1.
    pub planes: u32,
    /// The type of each sample.
    pub sample_type: tilecache_sample_type,
    /// True for a volume, and false for a slide or a mask.
    pub is_volume: bool,
    /// Whether the file's other images are further scanned regions, as in a DICOM series.
    pub has_other_regions: bool,
    /// Whether the first three channels are red, green and blue, and not grey channels.
    pub is_colour: bool,
    /// Whether the image came from tilecache_image_select_channels().
    pub has_selected_channels: bool,
    /// Micrometres per level-0 pixel in x and y, or zeros if they are unknown.
    pub mpp: [f64; 2],
    /// A volume's row-major matrix from (i, j, k, 1) to world coordinates. Zeros for a slide.
    pub affine: [[f64; 4]; 4],
    /// The format's name, such as "aperio", as a C string.
    pub format: [c_char; 32],
}

/// Gets an image's size, pixel type and resolution.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_info(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_image_info>>,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        let info = image.info();
        let is_volume = info.kind == ImageKind::Volume;
        let [x, y, z] = image.levels()[0].size;
        let (size, channels, planes) = if is_volume {
            ([z, y, x], info.planes, 1)
        } else {
            ([x, y, z], info.channels, info.planes)
        };
        let mut format = [0; 32];
        for (to, from) in format[..31].iter_mut().zip(info.format.bytes()) {
            *to = from as c_char;
        }
        let info = tilecache_image_info {
            size,
            channels,
            levels: if is_volume { 1 } else { image.levels().len() as u32 },
            planes,
            sample_type: info.sample_type.into(),
            is_volume,
            has_other_regions: image.has_other_regions(),
            is_colour: info.colouring.is_colour(),
            has_selected_channels: image.has_selected_channels(),
            mpp: image.mpp().unwrap_or_default(),
            affine: info.affine.as_deref().copied().unwrap_or_default(),
            format,
        };
        set_output(out, info)
    })
}

/// The geometry of one resolution level of a slide.
#[repr(C)]
pub struct tilecache_level_info {
    /// The level's width in its own pixels.
    pub width: u32,
    /// The level's height in its own pixels.
    pub height: u32,
    /// The width in pixels of the tiles that tilecache_view_open() gives.
    pub tile_width: u32,
    /// The height in pixels of the tiles that tilecache_view_open() gives.
    pub tile_height: u32,
    /// Level-0 pixels per pixel of this level.
    pub downsample: f64,
}

/// Gets the geometry of a slide's level. A mask has its slide's levels, but its own tile size.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_level(
    image: Option<&tilecache_image>,
    level: u32,
    out: Option<&mut MaybeUninit<tilecache_level_info>>,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        image.expect(ImageKind::Slide)?;
        let found = image.levels().get(level as usize).ok_or_else(|| {
            Error::invalid(format!("{}: there is no level {level}", image.location()))
        })?;
        let Level { size: [width, height, _], downsample, .. } = *found;
        let stored = &image.info().levels;
        let [tile_width, tile_height, _] = stored[(level as usize).min(stored.len() - 1)].tile;
        set_output(out, tilecache_level_info { width, height, tile_width, tile_height, downsample })
    })
}

/// An image's position among the images in its file. Numbers start at 0.
#[repr(C)]
pub struct tilecache_image_numbers {
    /// The number of this image.
    pub own: u32,
    /// The number of images in the file.
    pub count: u32,
    /// The number of the image with the most pixels, or of the first such image in a tie.
    pub largest: u32,
}

/// Gets an image's number, and how many images its file holds.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_numbers(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_image_numbers>>,
) -> tilecache_status {
    catch_errors(|| {
        let ImageNumbers { own, count, largest } = image_ref(image)?.numbers();
        set_output(out, tilecache_image_numbers { own, count, largest })
    })
}

/// Gets the problems that did not stop a file from opening, one per line (empty if none), for the
/// user: damage that may have cost a level or the mpp, or annotations that may be misplaced.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_warnings(
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let lines = Vec::from_iter(image_ref(image)?.warnings().iter().map(Error::to_string));
        set_output(out, tilecache_bytes::new(lines.join("\n")))
    })
}
