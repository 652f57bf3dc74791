//! What a layout says of its image.

use crate::{Details, Halving, ImageInfo, Level, Region};

/// How much of a level must be decoded to get some pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Whole chunks.
    Whole,
    /// Part of a chunk costs less than all of it.
    Cropped,
    /// Only those pixels, however large their chunk is: they are stored as they are.
    Direct,
    /// Whole stretches of a stream, and the first read goes through the whole file to check it.
    Streamed(Stretch),
    /// Whole chunks, by a library that does its own reading as it decodes.
    Opaque,
    /// Only those pixels, by such a library.
    Painted,
}

/// What lies between two places where a stream can be entered: whole slices of some planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// Its extent along x.
    pub slices: u32,
    /// Its planes. The first is a multiple of this.
    pub planes: u32,
}

/// What reading a level takes. Memory is counted for each decoded byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub access: Access,
    /// The bytes that are fetched.
    pub stored: f32,
    /// The decoder's own buffers.
    pub working: f32,
    /// What the codec gives at half the resolution, if it can.
    pub halved: Option<Halving>,
}

/// A level's downsample, to the last bit as OpenSlide gives it: callers truncate it.
pub fn downsample(base: [u32; 2], size: [u32; 2]) -> f64 {
    let ratio = |axis: usize| f64::from(base[axis]) / f64::from(size[axis]);
    (ratio(1) + ratio(0)) / 2.0
}

/// What a file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// The geometry. A layout may leave the levels' tiles zero, for [`crate::Source`] to choose.
    pub info: ImageInfo,
    /// The rest of what a handle knows. Which levels can be halved is also left to that.
    pub details: Details,
    /// The name of level 0's codec.
    pub codec: &'static str,
    /// One for each level.
    pub(crate) costs: Vec<Cost>,
}

impl Description {
    /// That of a file's only image, whose chunks lie side by side.
    pub(crate) fn new(info: ImageInfo, codec: &'static str, costs: Vec<Cost>) -> Self {
        Self { info, details: Details::default(), codec, costs }
    }

    /// The geometry that a region's pixels are counted in, if there is such.
    pub fn level_of(&self, region: &Region) -> Option<Level> {
        let level = self.info.levels.get(region.level)?;
        match region.is_halved {
            true => self.halving(region.level).map(|_| level.halved()),
            false => Some(level.clone()),
        }
    }

    pub(crate) fn halving(&self, level: usize) -> Option<Halving> {
        let Level { size, chunk, .. } = self.info.levels[level];
        let is_even = (0..2).all(|axis| chunk[axis] % 2 == 0 && size[axis] >= 2);
        self.costs[level].halved.filter(|_| self.info.is_rgb() && is_even)
    }
}
