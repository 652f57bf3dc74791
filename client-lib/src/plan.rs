//! Turns a patch into the stored pixels that it needs, and says how to resize them.

use tilecache_protocol::{ImageInfo, ImageKind, Result};

use crate::image::positive_mpp;
use crate::region::{Extent, Region};
use crate::{Image, Patch, ReadOptions, Scale, mask};

/// The most that one patch may take, before or after resizing.
pub const MAX_REGION_BYTES: u64 = 16 << 30;
/// Far outside any image, and far from overflow.
pub const FAR: f64 = (1u64 << 48) as f64;

#[derive(Clone, Copy, PartialEq)]
pub enum Resize {
    None,
    Bilinear,
    /// Pixel `n` of the patch is pixel `floor(start + (n + 0.5) * step)` of the region.
    Nearest {
        start: [f64; 2],
        step: [f64; 2],
    },
}

pub struct Plan<'a> {
    /// For a volume, the region of its first channel.
    pub region: Region<'a>,
    /// How many planes follow each other in the patch.
    pub planes: u32,
    pub resize: Resize,
}

impl<'a> Plan<'a> {
    pub fn new(patch: &'a Patch, options: &ReadOptions) -> Result<Self> {
        let (image, [a, b, c]) = (&patch.image, options.size.map(|side| side as usize));
        let (info, frame) = (image.info(), image.frame());
        image.patch_bytes(options.size)?;
        if info.kind == ImageKind::Volume {
            if patch.scale != Scale::Level(0) || patch.plane != 0 {
                return Err(image.invalid("a volume has no levels, planes or mpp"));
            }
            let [i, j, k] = patch.location.map(|at| at.clamp(-FAR as i64, FAR as i64));
            let region = Region {
                image,
                level: 0,
                plane: 0,
                extent: Extent { origin: [k, j, i], shape: [c, b, a] },
            };
            return Ok(Self { region, planes: info.planes, resize: Resize::None });
        }
        image.check_plane(patch.plane)?;
        let (level, source) = match patch.scale {
            Scale::Level(level) => (check_level(image, frame, level)?, [a, b]),
            Scale::Mpp(mpp) => level_for_mpp(image, positive_mpp(mpp)?, [a, b])?,
        };
        let downsample = frame.levels[level as usize].downsample;
        let [x, y] = [0, 1].map(|axis| {
            (patch.location[axis] as f64 / downsample + 0.5).floor().clamp(-FAR, FAR) as i64
        });
        let region = Region {
            image,
            level,
            plane: patch.plane,
            extent: Extent { origin: [x, y, 0], shape: [source[0], source[1], 1] },
        };
        let step = [source[0] as f64 / a as f64, source[1] as f64 / b as f64];
        let (region, resize) = match (image.is_mask(), source == [a, b]) {
            (true, _) => mask::locate(region, step, [a, b]),
            (_, true) => (region, Resize::None),
            _ if info.is_rgb() => (region, Resize::Bilinear),
            _ => (region, Resize::Nearest { start: [0.0; 2], step }),
        };
        check_bytes(
            image,
            region.extent.shape.map(|side| side as u128),
            "at this scale, the stored region",
        )?;
        Ok(Self { region, planes: 1, resize })
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'a>> + use<'a> {
        let region = self.region;
        (0..self.planes).map(move |plane| Region { plane: region.plane + plane, ..region })
    }
}

impl Image {
    /// The size in bytes of one patch of `size`, as [`ReadOptions::size`] has it.
    pub fn patch_bytes(&self, size: [u32; 3]) -> Result<usize> {
        let is_slide = self.info().kind == ImageKind::Slide;
        if size.contains(&0) || (is_slide && size[2] != 1) {
            let size = &size[..if is_slide && size[2] == 1 { 2 } else { 3 }];
            let wanted =
                if is_slide { "a positive width and height" } else { "three positive sides" };
            return Err(self.invalid(format_args!("the size must be {wanted}, not {size:?}")));
        }
        check_bytes(self, size.map(u128::from), "a region of this size")
    }

    pub(crate) fn check_plane(&self, plane: u32) -> Result<()> {
        let last = self.info().planes - 1;
        (plane <= last).then_some(()).ok_or_else(|| {
            self.invalid(format_args!(
                "there is no plane {}: the planes are 0 to {last}",
                plane as i32
            ))
        })
    }
}

fn check_bytes(image: &Image, shape: [u128; 3], what: &str) -> Result<usize> {
    let info = image.info();
    let planes = if info.kind == ImageKind::Volume { info.planes } else { 1 };
    match shape
        .into_iter()
        .fold(u128::from(planes) * info.pixel_bytes() as u128, u128::saturating_mul)
    {
        bytes if bytes <= MAX_REGION_BYTES.into() => Ok(bytes as usize),
        bytes => Err(image.invalid(format_args!(
            "{what} is too large: it takes {bytes} bytes, and the limit is {MAX_REGION_BYTES}"
        ))),
    }
}

pub fn check_level(image: &Image, info: &ImageInfo, level: u32) -> Result<u32> {
    let last = info.levels.len() - 1;
    // A C caller's negative level is shown as it was written.
    (level as usize <= last).then_some(level).ok_or_else(|| {
        image
            .invalid(format_args!("there is no level {}: the levels are 0 to {last}", level as i32))
    })
}

/// The smallest level that needs no enlarging, and the patch's size in it.
fn level_for_mpp(image: &Image, mpp: f64, size: [usize; 2]) -> Result<(u32, [usize; 2])> {
    let base = image.mpp().ok_or_else(|| image.invalid("the file gives no mpp (micrometres per pixel): supply it, as in `open(path, mpp=0.25)`"))?;
    let levels = &image.frame().levels;
    let source = |level: usize| {
        [0, 1].map(|axis| {
            (size[axis] as f64 * mpp / (base[axis] * levels[level].downsample))
                .round()
                .clamp(1.0, FAR) as usize
        })
    };
    // Rounding alone would let a tiny patch come from any level.
    let suits = |&level: &usize| {
        (0..2).all(|axis| {
            source(level)[axis] >= size[axis] && base[axis] * levels[level].downsample <= mpp * 1.01
        })
    };
    let level = (0..levels.len()).rev().find(suits).unwrap_or(0);
    Ok((level as u32, source(level)))
}
