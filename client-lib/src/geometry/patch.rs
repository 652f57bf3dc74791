//! The arguments of a read.

use std::collections::BTreeMap;

use tilecache_protocol::Error;

use super::image::Image;

/// The resolution of a read.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scale {
    /// The stored pixels of this level, starting at the pixel nearest to the patch's location.
    Level(u32),
    /// Micrometres per pixel. The coarsest level with enough resolution is resized: bilinearly with
    /// antialiasing, except that masks and the indexes of a palette use nearest neighbour.
    Mpp(f64),
}

/// How 8-bit RGB is downscaled for a read by mpp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resample {
    /// Resize the stored pixels bilinearly.
    #[default]
    Bilinear,
    /// Decode JPEG and JPEG 2000 at half resolution where that is enough, then resize bilinearly.
    /// The result differs from `Bilinear` by a few grey levels.
    Fast,
}

/// The position and scale of a patch. Its size is in [`ReadOptions`], which a whole batch shares.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Patch {
    /// The slide, volume or mask to read.
    pub image: Image,
    /// The patch's first corner: (x, y, 0) in a slide's level-0 pixels, or (i, j, k) in a volume.
    /// The patch may lie partly or wholly outside the image.
    pub location: [i64; 3],
    /// The resolution to read at. Volumes have only level 0.
    pub scale: Scale,
    /// A slide's Z or T plane, or a volume's channel with [`ReadOptions::one_channel`].
    pub plane: u32,
}

fn padded<T: Copy, const N: usize>(values: [T; N], rest: T) -> [T; 3] {
    const { assert!(N == 2 || N == 3, "give two numbers for a slide, or three for a volume") };
    std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(rest))
}

impl Patch {
    /// Makes a level-0 patch at `[x, y]` of a slide, or at `[i, j, k]` of a volume.
    pub fn new<const N: usize>(image: &Image, location: [i64; N]) -> Self {
        let location = padded(location, 0);
        Self { image: image.clone(), location, scale: Scale::Level(0), plane: 0 }
    }

    /// Sets the level to read from. The location stays in level-0 pixels.
    pub fn level(self, level: u32) -> Self {
        Self { scale: Scale::Level(level), ..self }
    }

    /// Sets the resolution in micrometres per pixel. The location stays in level-0 pixels.
    pub fn mpp(self, mpp: f64) -> Self {
        Self { scale: Scale::Mpp(mpp), ..self }
    }

    /// Sets the plane to read from.
    pub fn plane(self, plane: u32) -> Self {
        Self { plane, ..self }
    }
}

/// Options that apply to all the patches of a read.
///
/// A slide's patch is written as (height, width, channels), and a volume's as (channels, i, j, k).
/// The last index varies fastest, and samples have the image's type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The patch size: (width, height, 1) for a slide, or voxels along (i, j, k) for a volume.
    pub size: [u32; 3],
    /// The value of pixels outside the image and in missing chunks: one number, or one per channel.
    /// If empty, the fill is white for 8-bit RGB slides, and zero for masks and other pixel types.
    pub fill: Vec<f64>,
    /// Write a slide's patch as (channels, height, width).
    pub channels_first: bool,
    /// Fill unreadable patches and list them in [`Failures`], instead of failing the whole read.
    pub fill_errors: bool,
    /// Read a level without resizing if its mpp is within this fraction of the requested mpp.
    pub mpp_tolerance: f64,
    /// How pixels are downscaled for a read by mpp.
    pub resample: Resample,
    /// A cache hint that the patches follow the order of dense [`Blocks`](crate::Blocks). Chunks
    /// are then decoded whole and cached until the arena has turned over once. No pixel changes.
    pub in_blocks: bool,
    /// Read only the volume channel that [`Patch::plane`] names, and write it as (i, j, k).
    pub one_channel: bool,
}

impl ReadOptions {
    /// Default options for patches of `[width, height]`, or of `[i, j, k]` voxels.
    pub fn new<const N: usize>(size: [u32; N]) -> Self {
        Self {
            size: padded(size, 1),
            fill: Vec::new(),
            channels_first: false,
            fill_errors: false,
            mpp_tolerance: 0.0,
            resample: Resample::Bilinear,
            in_blocks: false,
            one_channel: false,
        }
    }
}

/// The errors of the patches that [`ReadOptions::fill_errors`] filled, by index in the batch.
pub type Failures = BTreeMap<usize, Error>;
