//! What to read.

use std::collections::BTreeMap;

use tilecache_protocol::Error;

use super::image::Image;

/// The resolution of a read.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scale {
    /// The stored pixels of this level, from the one nearest to the location.
    Level(u32),
    /// Micrometres per pixel. The smallest level that has enough pixels is resized: 8-bit RGB
    /// bilinearly with antialiasing, and masks and all else by nearest neighbour.
    Mpp(f64),
}

/// How 8-bit RGB is shrunk to an mpp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resample {
    /// Bilinearly, from the stored pixels.
    #[default]
    Bilinear,
    /// JPEG and JPEG 2000 are decoded at half the resolution where that is enough, and the rest
    /// is bilinear. The pixels differ by a few grey levels.
    Fast,
}

/// A place in an image. Its size is in [`ReadOptions`], as a batch shares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Patch {
    /// The slide or volume.
    pub image: Image,
    /// A slide's (x, y, 0) in level-0 pixels, or a volume's (i, j, k). It may lie outside.
    pub location: [i64; 3],
    /// The resolution. Volumes have only level 0.
    pub scale: Scale,
    /// A slide's Z or T plane, or a volume's channel with [`ReadOptions::one_channel`].
    pub plane: u32,
}

fn padded<T: Copy, const N: usize>(values: [T; N], rest: T) -> [T; 3] {
    const { assert!(N == 2 || N == 3, "give two numbers for a slide, or three for a volume") };
    std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(rest))
}

impl Patch {
    /// A patch at level 0: at `[x, y]` of a slide, or `[i, j, k]` of a volume.
    pub fn new<const N: usize>(image: &Image, location: [i64; N]) -> Self {
        Self {
            image: image.clone(),
            location: padded(location, 0),
            scale: Scale::Level(0),
            plane: 0,
        }
    }

    /// The same place at another level.
    pub fn level(self, level: u32) -> Self {
        Self { scale: Scale::Level(level), ..self }
    }

    /// The same place at so many micrometres per pixel.
    pub fn mpp(self, mpp: f64) -> Self {
        Self { scale: Scale::Mpp(mpp), ..self }
    }

    /// The same place in another plane.
    pub fn plane(self, plane: u32) -> Self {
        Self { plane, ..self }
    }
}

/// What the patches of one read have in common.
///
/// A slide's patch is written as (height, width, channels), and a volume's as (channels, i, j, k),
/// with the last index fastest and samples of the image's type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// A slide's (width, height, 1), or a volume's extent along (i, j, k).
    pub size: [u32; 3],
    /// The value outside the image and in missing chunks: one number, or one for each channel.
    /// If empty, white for 8-bit RGB and zero for all else.
    pub fill: Vec<f64>,
    /// Write a slide's patch as (channels, height, width).
    pub channels_first: bool,
    /// Fill the patches that cannot be read and report them, rather than fail the read.
    pub fill_errors: bool,
    /// A level whose mpp is within this share of the one asked for is read as it is stored.
    pub mpp_tolerance: f64,
    /// How pixels are shrunk to an mpp.
    pub resample: Resample,
    /// The patches come in the order of dense [`Blocks`](crate::Blocks), so chunks are decoded
    /// whole and kept for one turn of the arena. It changes no pixel.
    pub in_blocks: bool,
    /// Write a volume's patch as (i, j, k), of the channel that its [`Patch::plane`] names.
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

/// The patches that [`ReadOptions::fill_errors`] filled, by their index in the batch.
pub type Failures = BTreeMap<usize, Error>;
