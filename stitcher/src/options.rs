//! The output's geometry and pixel format.

use tilecache_protocol::{Error, Result};

/// The side of the output's tiles, in pixels.
pub const TILE_SIDE: usize = 256;
/// The limit on level 0, whose table of tiles is held in memory.
const MAX_TILES: f64 = (1 << 21) as f64;
/// Labels have 8 bits. Other outputs keep their channels, and each level holds a tile in memory.
const MAX_CLASSES: usize = 256;
const MAX_CHANNELS: usize = 64;
/// Sizes in pixels that exceed a whole number by less than this do so by rounding error.
pub const ROUNDING_ERROR: f64 = 1e-6;

/// How the values that overlap at a pixel become the pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    /// The mean of each channel.
    Mean,
    /// The maximum of each channel.
    Max,
    /// The number of the channel with the greatest mean, as an 8-bit label.
    Argmax,
}

/// The settings of a [`Stitcher`](crate::Stitcher).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The slide's width and height in level-0 pixels.
    pub slide_size: [u32; 2],
    /// Level-0 pixels per output pixel, along x and y.
    pub downsample: [f64; 2],
    /// The micrometres per output pixel that the file records.
    pub mpp: Option<[f64; 2]>,
    /// How overlapping values are combined.
    pub reduce: Reduce,
    /// The value of the pixels that no patch covers.
    pub fill: f32,
}

impl Options {
    /// Options for the mean of the values, with zero elsewhere and no mpp.
    pub fn new(slide_size: [u32; 2], downsample: [f64; 2]) -> Self {
        Self { slide_size, downsample, mpp: None, reduce: Reduce::Mean, fill: 0.0 }
    }

    /// The width and height of the output, which covers the whole slide.
    pub(crate) fn output_size(&self) -> Result<[usize; 2]> {
        if !self.downsample.iter().chain(self.mpp.iter().flatten()).all(|&it| it > 0.0) {
            return Err(Error::invalid("the downsample and the mpp must be positive"));
        }
        let side = |axis: usize| f64::from(self.slide_size[axis]) / self.downsample[axis];
        let [width, height] = [0, 1].map(|axis| (side(axis) - ROUNDING_ERROR).ceil().max(1.0));
        if (width / TILE_SIDE as f64).ceil() * (height / TILE_SIDE as f64).ceil() > MAX_TILES {
            return Err(Error::invalid(format!(
                "an output of {width} x {height} pixels is too large: pass a coarser mpp"
            )));
        }
        Ok([width as usize, height as usize])
    }

    /// The format of the file's pixels, if the patches have the format `input`.
    pub(crate) fn output_format(&self, input: Format) -> Result<Format> {
        let (channels, fill) = (input.channels, self.fill);
        let (output, limit) = match self.reduce {
            Reduce::Argmax if channels == 1 => {
                return Err(Error::invalid(
                    "the argmax of one channel is always 0: give a value for each class, or reduce \
                     by 'mean' or 'max'",
                ));
            }
            Reduce::Argmax => (Format { channels: 1, is_u8: true }, MAX_CLASSES),
            _ => (input, MAX_CHANNELS),
        };
        if !(1..=limit).contains(&channels) {
            return Err(Error::invalid(format!(
                "the values have {channels} channels, and need 1 to {limit}: put the channels \
                 before the height and the width"
            )));
        }
        if output.is_u8 && f32::from(fill as u8) != fill {
            return Err(Error::invalid(format!("8-bit pixels need a fill from 0 to 255: {fill}")));
        }
        Ok(output)
    }
}

/// The samples of one pixel, which are `u8` or else `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub channels: usize,
    pub is_u8: bool,
}

impl Format {
    pub fn sample_bytes(self) -> usize {
        if self.is_u8 { 1 } else { 4 }
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} channels of {}", self.channels, if self.is_u8 { "uint8" } else { "floats" })
    }
}
