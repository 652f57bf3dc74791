//! The geometry of an image. Shapes and positions are (x, y, z).

/// How a sample's bits are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Number {
    Unsigned,
    Signed,
    Float,
}

/// The type of a decoded sample, in this machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// How its bits are read.
    pub number: Number,
    /// 1, 2, 4 or 8; floats are 4 or 8.
    pub bytes: usize,
}

impl Sample {
    pub(crate) const U8: Self = Self { number: Number::Unsigned, bytes: 1 };
}

/// One level of a pyramid.
#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    /// The size in pixels.
    pub size: [u32; 3],
    /// The shape of the pieces that are decoded independently.
    pub chunk: [u32; 3],
    /// The spacing of the scanner's tiles. In files that OpenSlide reads, a chunk may hold several.
    pub seams: [u32; 2],
    /// Level-0 pixels per pixel of this level.
    pub downsample: f64,
    /// Whether part of a chunk costs less than all of it.
    pub crops: bool,
}

/// How a slide's samples are shown as colours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Colouring {
    /// The first channel is grey.
    Grey,
    /// The first channel picks a colour.
    Palette(Vec<[u8; 3]>),
    /// The first three channels are red, green and blue.
    Rgb,
    /// So they are, and the fourth is their opacity.
    Rgba {
        /// Whether the colours are multiplied by it already.
        premultiplied: bool,
    },
    /// There is no way that we know.
    Unknown,
}

/// An image's place among those of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageNumbers {
    /// Its own number.
    pub own: u32,
    /// How many the file has.
    pub count: u32,
    /// The first of those with the most pixels.
    pub largest: u32,
}

impl ImageNumbers {
    pub(crate) const ONLY: Self = Self { own: 0, count: 1, largest: 0 };

    /// `pixels` has the number of pixels of each image.
    pub(crate) fn new(own: usize, pixels: &[u128]) -> Self {
        let most = pixels.iter().max();
        let largest = pixels.iter().position(|count| Some(count) == most).unwrap_or(0);
        Self { own: own as u32, count: pixels.len() as u32, largest: largest as u32 }
    }
}

/// What a file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// The format's name; OpenSlide's, where it has one.
    pub format: String,
    /// The name of level 0's codec.
    pub codec: &'static str,
    /// Whether OpenSlide reads it for us. Pixels then end in a sample of opacity.
    pub through_openslide: bool,
    /// Whether the scanner's tiles lie side by side on whole pixels, and OpenSlide interpolates
    /// between those. Only then do a level's pixels tell what it paints at a fractional position.
    pub regular: bool,
    /// Its place among the file's images.
    pub numbers: ImageNumbers,
    /// The type of a sample.
    pub sample: Sample,
    /// Samples per pixel, without opacity.
    pub channels: u32,
    /// How the samples are shown.
    pub colouring: Colouring,
    /// Planes of a slide, or channels of a volume.
    pub planes: u32,
    /// The levels, largest first.
    pub levels: Vec<Level>,
    /// Micrometres per level-0 pixel, in x and y, unless the file gives only a placeholder.
    pub mpp: Option<[f64; 2]>,
    /// For volumes alone: the map from (i, j, k, 1) to the world. (i, j, k) is (z, y, x).
    pub affine: Option<[[f64; 4]; 4]>,
}

impl Description {
    /// The size of a decoded pixel.
    pub fn pixel_bytes(&self) -> usize {
        self.channels as usize * self.sample.bytes + usize::from(self.through_openslide)
    }
}

/// A box of pixels inside one plane of one level. It is never empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// The level.
    pub level: usize,
    /// The plane. Where a decode reports translucent chunks, plane `planes + n` has the opacity
    /// of plane `n`, in every byte of its pixels.
    pub plane: usize,
    /// The first pixel.
    pub start: [u32; 3],
    /// One past the last pixel.
    pub end: [u32; 3],
}

impl Region {
    /// The size in pixels.
    pub fn shape(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.end[axis].saturating_sub(self.start[axis]) as usize)
    }

    /// Whether every pixel of `other` is inside.
    pub fn covers(&self, other: &Self) -> bool {
        self.union(other) == *self
    }

    /// The smallest region that covers both.
    pub fn union(&self, other: &Self) -> Self {
        let start = [0, 1, 2].map(|axis| self.start[axis].min(other.start[axis]));
        let end = [0, 1, 2].map(|axis| self.end[axis].max(other.end[axis]));
        Self { start, end, ..*self }
    }

    /// The positions of the cells that the region touches, in a grid of cells of `shape`.
    pub fn cells(&self, shape: [u32; 3]) -> impl Iterator<Item = [u32; 3]> + use<> {
        let first = [0, 1, 2].map(|a| self.start[a] / shape[a]);
        let [across, down, deep] =
            [0, 1, 2].map(|a| u64::from(self.end[a].div_ceil(shape[a]).saturating_sub(first[a])));
        (0..across * down * deep).map(move |index| {
            let steps = [index % across, index / across % down, index / across / down];
            [0, 1, 2].map(|a| first[a] + steps[a] as u32)
        })
    }

    /// The part of the region inside one cell of such a grid.
    pub fn within(&self, cell: [u32; 3], shape: [u32; 3]) -> Self {
        let start = [0, 1, 2].map(|a| self.start[a].max(cell[a] * shape[a]));
        let end = [0, 1, 2].map(|a| self.end[a].min((cell[a] + 1).saturating_mul(shape[a])));
        Self { start, end, ..*self }
    }

    /// The region grown to whole cells of `shape`, but not past `size`.
    pub fn aligned(&self, shape: [u32; 3], size: [u32; 3]) -> Self {
        let start = [0, 1, 2].map(|a| self.start[a] / shape[a] * shape[a]);
        let end =
            [0, 1, 2].map(|a| self.end[a].div_ceil(shape[a]).saturating_mul(shape[a]).min(size[a]));
        Self { start, end, ..*self }
    }
}
