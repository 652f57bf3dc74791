//! What the daemon tells a client about a file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Rect, Result, SLOT_BYTES};

/// Whether a file is read in two dimensions or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageKind {
    /// A pyramid of 2D levels.
    Slide,
    /// A 3D scan. Its axes (i, j, k) are the tile axes (z, y, x), so that tile rows run along k
    /// as the caller's array does, and each of its channels is a plane.
    Volume,
}

/// The number type of one channel of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum SampleType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl SampleType {
    /// The size of a sample.
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::U8 => "uint8",
            Self::I8 => "int8",
            Self::U16 => "uint16",
            Self::I16 => "int16",
            Self::U32 => "uint32",
            Self::I32 => "int32",
            Self::U64 => "uint64",
            Self::I64 => "int64",
            Self::F32 => "float32",
            Self::F64 => "float64",
        }
    }
}

/// One level of a pyramid. Shapes are (x, y, z) in the level's own pixels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// The level's size.
    pub size: [u32; 3],
    /// The shape of what the file stores.
    pub chunk: [u32; 3],
    /// The shape of what a slot holds. It lines up with the chunks.
    pub tile: [u32; 3],
    /// The spacing of the scanner's tiles. In files that OpenSlide reads, a chunk may hold several.
    pub seams: [u32; 2],
    /// Level-0 pixels per pixel of this level.
    pub downsample: f64,
}

impl Level {
    /// Whether no side is zero, and the downsample is a positive number.
    pub fn is_consistent(&self) -> bool {
        let shapes = [self.size, self.chunk, self.tile];
        shapes.as_flattened().iter().chain(&self.seams).all(|&side| side > 0)
            && self.tile.iter().all(|&side| side <= u16::MAX.into())
            && self.downsample.is_normal()
            && self.downsample > 0.0
    }

    /// What the codec makes of a level with even chunks, at half the resolution.
    pub fn halved(&self) -> Self {
        let halve = |[x, y, z]: [u32; 3]| [x / 2, y / 2, z].map(|side| side.max(1));
        Self {
            size: halve(self.size),
            chunk: halve(self.chunk),
            tile: halved_tile(self.tile, self.chunk),
            seams: self.seams.map(|side| side.div_ceil(2)),
            downsample: 2.0 * self.downsample,
        }
    }

    /// The number of tiles along each axis.
    pub fn tiles(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.size[axis].div_ceil(self.tile[axis]))
    }

    /// The shape of a tile, cut at the level's edge. It is empty outside the level.
    #[inline]
    pub fn tile_shape(&self, position: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let start = position[axis].saturating_mul(self.tile[axis]);
            self.size[axis].saturating_sub(start).min(self.tile[axis])
        })
    }

    /// The rectangle of a whole tile.
    pub fn tile_rect(&self, position: [u32; 3]) -> Rect {
        let [width, height, _] = self.tile_shape(position);
        Rect { left: 0, top: 0, right: width as u16, bottom: height as u16 }
    }

    /// The bit of [`SlotContents::missing`](crate::slot::SlotContents::missing) for the chunk
    /// under a tile's pixel. A tile holds at most 64 chunks.
    pub fn chunk_bit(&self, x: u32, y: u32) -> u64 {
        let across = self.tile[0].div_ceil(self.chunk[0]);
        1 << ((y / self.chunk[1] * across + x / self.chunk[0]) % 64)
    }
}

/// A halved level keeps its tiles' shape, so that slots stay full, as long as that lines up with its
/// chunks and takes at most 64 of them.
pub fn halved_tile(tile: [u32; 3], chunk: [u32; 3]) -> [u32; 3] {
    let has_room = tile[0].div_ceil(chunk[0]).saturating_mul(tile[1].div_ceil(chunk[1])) <= 16;
    let side = |axis: usize| {
        let half = (chunk[axis] / 2).max(1);
        let lines_up =
            half.is_multiple_of(tile[axis]) || (has_room && tile[axis].is_multiple_of(half));
        if lines_up { tile[axis] } else { tile[axis] / 2 }
    };
    [side(0), side(1), tile[2]]
}

/// Tells versions of a file apart, on any host that has a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The size in bytes.
    pub size: u64,
    /// The modification time in nanoseconds.
    pub modified: i64,
    /// A hash of the first bytes.
    pub header: u64,
}

impl Fingerprint {
    /// Whether a handle of one version may go on with the other. `touch` makes no other file.
    pub fn is_like(&self, other: &Self) -> bool {
        self.size == other.size && self.header == other.header
    }
}

/// Which image of a file is meant, and by whose rules its levels are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Selection {
    /// The image of this number.
    Image(u32),
    /// What OpenSlide makes of the file. If it is no slide at all, the error is `NotFound`.
    OpenSlide,
    /// The first image as handles of version 1 know it: padded levels are whole, and each page of
    /// a stack is a plane.
    Legacy,
    /// The image of this number, converted to sRGB if it has an ICC profile.
    Srgb(u32),
    /// The image of this number, whose RGB pixels are labels, as one channel. A pixel that is
    /// neither grey nor pure red is an error to read.
    Labels(u32),
}

impl Selection {
    /// The first image, which most files have alone.
    pub const FIRST: Self = Self::Image(0);

    /// The image's number, if a file of `count` images has it.
    pub fn among(self, count: usize) -> Result<usize> {
        let number = match self {
            Self::Image(number) | Self::Srgb(number) | Self::Labels(number) => number as usize,
            Self::OpenSlide | Self::Legacy => 0,
        };
        if number >= count {
            let last = count.saturating_sub(1);
            let message = format!("there is no image {number}: the images are 0 to {last}");
            return Err(Error::invalid(message));
        }
        Ok(number)
    }
}

/// An image's place among those of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageNumbers {
    /// Its own number.
    pub own: u32,
    /// How many the file has.
    pub count: u32,
    /// The first of those with the most pixels.
    pub largest: u32,
}

impl ImageNumbers {
    /// Those of a file's only image.
    pub const ONLY: Self = Self { own: 0, count: 1, largest: 0 };

    /// `pixels` has the number of pixels of each image.
    pub fn new(own: usize, pixels: &[u128]) -> Self {
        let most = pixels.iter().max();
        let largest = pixels.iter().position(|count| Some(count) == most).unwrap_or(0);
        Self { own: own as u32, count: pixels.len() as u32, largest: largest as u32 }
    }
}

/// Where a pixel of half the resolution lies among the four that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Halving {
    /// In their middle, as that of a scaled IDCT does.
    Centred,
    /// On the first, as that of a wavelet does.
    Cosited,
}

/// The rectangle of a slide that was scanned, in level-0 pixels: OpenSlide's `bounds` properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScannedArea {
    /// The top left corner.
    pub origin: [i64; 2],
    /// Width and height.
    pub size: [u32; 2],
}

/// What a handle knows beside [`ImageInfo`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    /// Its place among the file's images.
    pub numbers: ImageNumbers,
    /// Whether the scanner's tiles lie side by side on whole pixels, and OpenSlide interpolates
    /// between those. Only then do a level's pixels tell what it paints at a fractional position.
    pub regular: bool,
    /// For the first levels: how each is read [`Level::halved`], if it can be.
    pub halvings: Vec<Option<Halving>>,
    /// Set if only a part of the slide was scanned.
    pub scanned_area: Option<ScannedArea>,
    /// Damage that may have cost the image a lower level or its mpp. Each message names the file.
    pub warnings: Vec<Error>,
}

impl Default for Details {
    /// The details of a sound file's only image, whose chunks lie side by side.
    fn default() -> Self {
        Self {
            numbers: ImageNumbers::ONLY,
            regular: true,
            halvings: Vec::new(),
            scanned_area: None,
            warnings: Vec::new(),
        }
    }
}

/// How a slide's samples are shown as colours. Only RGBA reads apply it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
    /// There is no way that tilecache knows.
    Unknown,
}

/// The geometry of a slide or a volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageInfo {
    /// Slide or volume.
    pub kind: ImageKind,
    /// The format's name, such as `aperio` or `nifti`.
    pub format: String,
    /// The type of each sample.
    pub sample_type: SampleType,
    /// Samples per pixel, as reads return them.
    pub channels: u32,
    /// Whether tiles hold one more sample than reads return: the scanned area's opacity. They do
    /// in the files that OpenSlide reads for us.
    pub opacity: bool,
    /// How the samples are shown.
    pub colouring: Colouring,
    /// The number of planes.
    pub planes: u32,
    /// The levels, largest first.
    pub levels: Vec<Level>,
    /// Micrometres per level-0 pixel, in x and y.
    pub mpp: Option<[f64; 2]>,
    /// A volume's map from (i, j, k, 1) to world coordinates.
    pub affine: Option<Box<[[f64; 4]; 4]>>,
}

impl ImageInfo {
    /// The size of a pixel as reads return it.
    #[inline]
    pub fn pixel_bytes(&self) -> usize {
        self.channels as usize * self.sample_type.bytes()
    }

    /// The size of a pixel in a slot.
    #[inline]
    pub fn stored_pixel_bytes(&self) -> usize {
        self.pixel_bytes() + usize::from(self.opacity)
    }

    /// The plane that has the opacity of `plane`'s translucent tiles, in every byte of its pixels.
    pub fn opacity_plane(&self, plane: u32) -> u32 {
        self.planes + plane
    }

    /// Whether pixels are three 8-bit samples.
    pub fn is_rgb(&self) -> bool {
        self.channels == 3 && self.sample_type == SampleType::U8
    }

    /// Whether tile arithmetic can rely on this geometry.
    pub fn is_consistent(&self) -> bool {
        let sound = |level: &Level| {
            let pixels: u128 = level.tile.iter().map(|&side| u128::from(side)).product();
            level.is_consistent()
                && pixels * self.stored_pixel_bytes() as u128 <= SLOT_BYTES as u128
        };
        self.channels > 0
            && self.planes > 0
            && (self.is_rgb() || !self.opacity)
            && !self.levels.is_empty()
            && self.levels.iter().all(sound)
    }
}

/// The label in the bytes of an RGB or RGBA pixel: its red sample, if green and blue repeat it or
/// are both zero. `None` for any other colour.
pub fn label_in(pixel: &[u8], sample_bytes: usize) -> Option<&[u8]> {
    let [red, green, blue] = [0, 1, 2].map(|at| &pixel[at * sample_bytes..][..sample_bytes]);
    (green == blue && (green == red || green.iter().all(|&byte| byte == 0))).then_some(red)
}

/// A file's descriptive text. It can be large, so handles do not carry it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    /// Properties, under OpenSlide's names.
    pub properties: BTreeMap<String, String>,
    /// The names of the associated images.
    pub associated: Vec<String>,
}

/// A label, macro or thumbnail image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssociatedImage {
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
    /// Samples per pixel.
    pub channels: u32,
    /// The type of each sample.
    pub sample_type: SampleType,
    /// Rows of interleaved samples.
    pub pixels: Vec<u8>,
}
