//! An image's geometry and read costs, as its layout reports them.

use crate::{Halving, ImageDetails, ImageInfo, Level, Region, limits};

/// Longer names of channels are cut, since every handle stores them.
const MAX_NAME_CHARACTERS: usize = 256;

/// How much of a level must be decoded to get a region's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Every chunk that the region touches is decoded whole.
    Whole,
    /// Part of a chunk can be decoded, and costs less than the whole chunk.
    Cropped,
    /// Pixels are uncompressed, so only the region is read, however large its chunk is.
    Direct,
    /// Stored chunks lie anywhere, and parts of them are blended into the region.
    Composite,
    /// Whole gzip segments are inflated. The first read inflates the entire file to verify it.
    Streamed(GzipSegmentShape),
    /// OpenSlide reads and decodes whole chunks, doing its own I/O.
    OpenSlideChunks,
    /// OpenSlide reads and decodes only the region, doing its own I/O.
    OpenSlideRegion,
}

impl Access {
    /// Whether a library does its own I/O while it decodes, so that there is nothing to fetch.
    pub fn is_external(self) -> bool {
        matches!(self, Self::OpenSlideChunks | Self::OpenSlideRegion)
    }
}

/// The extent of a gzip segment: the whole slices that lie between two seek points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GzipSegmentShape {
    /// Slices per segment, along x.
    pub slices: u32,
    /// Planes per segment. A segment's first plane is a multiple of this count.
    pub planes: u32,
}

/// The access pattern and memory cost of reading one level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReadCost {
    pub access: Access,
    /// Bytes fetched per decoded byte.
    pub stored_ratio: f32,
    /// Bytes of decoder buffers per decoded byte.
    pub working_ratio: f32,
    /// Where half-resolution pixels are sited, or `None` if the codec cannot decode at half size.
    pub halving: Option<Halving>,
}

/// A level's downsample factor. It must equal OpenSlide's bit for bit, because callers truncate it.
pub fn downsample(base: [u32; 2], size: [u32; 2]) -> f64 {
    let ratio = |axis: usize| f64::from(base[axis]) / f64::from(size[axis]);
    (ratio(1) + ratio(0)) / 2.0
}

/// An image's geometry, codec and read costs.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// The geometry. A layout may leave tile shapes zero, for [`crate::Source`] to choose.
    pub info: ImageInfo,
    /// The other facts that a handle stores. [`crate::Source`] fills in the `halvings`.
    pub details: ImageDetails,
    /// The name of level 0's codec.
    pub codec: &'static str,
    pub(crate) costs: Vec<ReadCost>,
}

impl Description {
    pub(crate) fn new(info: ImageInfo, codec: &'static str, costs: Vec<ReadCost>) -> Self {
        Self { info, details: ImageDetails::default(), codec, costs }
    }

    /// Records the channels' names, unless all are empty. Surplus names are dropped.
    pub(crate) fn name_channels(&mut self, names: impl IntoIterator<Item = String>) {
        let shortened = |name: String| name.trim().chars().take(MAX_NAME_CHARACTERS).collect();
        let names = names.into_iter().map(shortened).chain(std::iter::repeat(String::new()));
        let count = u64::from(self.info.channels).min(limits::MAX_CHANNELS);
        let names: Vec<_> = names.take(count as usize).collect();
        if names.iter().any(|name| !name.is_empty()) {
            self.details.channel_names = names;
        }
    }

    /// The geometry of `region`'s level, at the region's resolution, if the image has that level.
    pub fn level_of(&self, region: &Region) -> Option<Level> {
        let level = self.info.levels.get(region.level)?;
        match region.is_halved {
            true => self.halving(region.level).map(|_| level.halved()),
            false => Some(level.clone()),
        }
    }

    /// Where a level's half-resolution pixels are sited, or `None` if it has no half resolution.
    pub(crate) fn halving(&self, level: usize) -> Option<Halving> {
        let Level { size, chunk, .. } = self.info.levels[level];
        let is_even = (0..2).all(|axis| chunk[axis] % 2 == 0 && size[axis] >= 2);
        self.costs[level].halving.filter(|_| self.info.is_rgb() && is_even)
    }
}
