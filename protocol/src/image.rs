//! The descriptions of images that the daemon sends to clients.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Rect, Result, SLOT_BYTES};

/// Whether an image is read in two dimensions or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageKind {
    /// A pyramid of 2D levels.
    Slide,
    /// A 3D scan. Its axes (i, j, k) map to the tile axes (z, y, x), so that tile rows run along k,
    /// as the rows of the caller's array do. Each channel is stored as a separate plane.
    Volume,
}

/// The numeric type of a sample, which is one channel of one pixel.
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
    /// The size of one sample in bytes.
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

/// A level of a pyramid. Shapes are (x, y, z) in the level's own pixels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// The level's size in pixels.
    pub size: [u32; 3],
    /// The shape of a chunk, the unit that the file stores and a codec decodes.
    pub chunk: [u32; 3],
    /// The shape of a tile, the unit that an arena slot holds. Tiles are aligned with chunks.
    pub tile: [u32; 3],
    /// The distance in pixels between the seams of the scanner's own tiles. In files that OpenSlide
    /// reads, one chunk may span several scanner tiles.
    pub seams: [u32; 2],
    /// Level-0 pixels per pixel of this level.
    pub downsample: f64,
}

impl Level {
    /// Whether no side is zero, tile sides fit in 16 bits, and the downsample is a positive number.
    pub fn is_consistent(&self) -> bool {
        let shapes = [self.size, self.chunk, self.tile];
        shapes.as_flattened().iter().chain(&self.seams).all(|&side| side > 0)
            && self.tile.iter().all(|&side| side <= u16::MAX.into())
            && self.downsample.is_normal()
            && self.downsample > 0.0
    }

    /// The level's geometry when decoded at half resolution. Its chunks must have even sides.
    pub fn halved(&self) -> Self {
        let halve = |[x, y, z]: [u32; 3]| [x / 2, y / 2, z].map(|side| side.max(1));
        Self {
            size: halve(self.size),
            chunk: halve(self.chunk),
            tile: half_resolution_tile(self.tile, self.chunk),
            seams: self.seams.map(|side| side.div_ceil(2)),
            downsample: 2.0 * self.downsample,
        }
    }

    /// The number of tiles along each axis.
    pub fn tiles(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.size[axis].div_ceil(self.tile[axis]))
    }

    /// The shape of the tile at `position`, clipped to the level. Empty outside the level.
    #[inline]
    pub fn tile_shape(&self, position: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let start = position[axis].saturating_mul(self.tile[axis]);
            self.size[axis].saturating_sub(start).min(self.tile[axis])
        })
    }

    /// The rectangle that covers all of the tile at `position`, clipped to the level.
    pub fn tile_rect(&self, position: [u32; 3]) -> Rect {
        Rect::new([0; 3], self.tile_shape(position).map(|side| side as u16))
    }

    /// The bit in a slot's [missing-chunk mask](crate::slot::SlotContents::missing_chunks) for the
    /// chunk that contains pixel (`x`, `y`) of a tile. A tile holds at most 64 chunks.
    pub fn chunk_bit(&self, x: u32, y: u32) -> u64 {
        let chunks_per_row = self.tile[0].div_ceil(self.chunk[0]);
        1 << ((y / self.chunk[1] * chunks_per_row + x / self.chunk[0]) % 64)
    }
}

/// The tile shape of a half-resolution level, given the full-resolution shapes. Each side keeps its
/// length, so that slots stay full, if the tile still aligns with the smaller chunks and holds at
/// most 64 of them. Otherwise the side is halved.
pub fn half_resolution_tile(tile: [u32; 3], chunk: [u32; 3]) -> [u32; 3] {
    let fits_chunk_limit =
        tile[0].div_ceil(chunk[0]).saturating_mul(tile[1].div_ceil(chunk[1])) <= 16;
    let side = |axis: usize| {
        let half = (chunk[axis] / 2).max(1);
        let is_aligned = half.is_multiple_of(tile[axis])
            || (fits_chunk_limit && tile[axis].is_multiple_of(half));
        if is_aligned { tile[axis] } else { tile[axis] / 2 }
    };
    [side(0), side(1), tile[2]]
}

/// Identifies a version of a file, in a way that also works for a copy on another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The file's size in bytes.
    pub size: u64,
    /// The file's modification time, in nanoseconds since the Unix epoch.
    pub modified: i64,
    /// A hash of the file's first bytes.
    pub header: u64,
}

impl Fingerprint {
    /// Whether a handle of one version may read the other. The mtime is ignored, to allow `touch`.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        self.size == other.size && self.header == other.header
    }
}

/// Selects an image in a file, and the rules by which its levels are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Selection {
    /// The image with this number.
    Image(u32),
    /// The image as OpenSlide presents it. A file that is not a slide gives a `NotFound` error.
    OpenSlide,
    /// The first image, by the rules of version 1 saved handles: padded levels are not cropped, and
    /// each page of a stack is a plane.
    Version1,
    /// The image with this number, converted to sRGB if it has an ICC profile.
    Srgb(u32),
    /// The RGB image with this number, read as one channel of labels. Reading a pixel that is
    /// neither grey nor pure red is an error.
    Labels(u32),
}

impl Selection {
    /// The first image, which in most files is the only one.
    pub const FIRST: Self = Self::Image(0);

    /// The selected image's number, or an error if a file of `count` images has no such image.
    pub fn image_number(self, count: usize) -> Result<usize> {
        let number = match self {
            Self::Image(number) | Self::Srgb(number) | Self::Labels(number) => number as usize,
            Self::OpenSlide | Self::Version1 => 0,
        };
        if number >= count {
            let last = count.saturating_sub(1);
            let message = format!("there is no image {number}: the images are 0 to {last}");
            return Err(Error::invalid(message));
        }
        Ok(number)
    }
}

/// An image's number within its file, and a summary of the file's images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageNumbers {
    /// The number of this image, counted from 0.
    pub own: u32,
    /// The number of images in the file.
    pub count: u32,
    /// The number of the image with the most pixels. A tie goes to the lowest number.
    pub largest: u32,
}

impl ImageNumbers {
    /// The numbers for a file that has a single image.
    pub const ONLY: Self = Self { own: 0, count: 1, largest: 0 };

    /// The numbers for image `own`, given the pixel count of each image in the file.
    pub fn new(own: usize, pixels: &[u128]) -> Self {
        let max_pixels = pixels.iter().max();
        let largest = pixels.iter().position(|count| Some(count) == max_pixels).unwrap_or(0);
        Self { own: own as u32, count: pixels.len() as u32, largest: largest as u32 }
    }
}

/// Where a half-resolution pixel is sited among the 2 x 2 full-resolution pixels that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Halving {
    /// At the centre of the 2 x 2 pixels, as with JPEG's scaled IDCT.
    Centred,
    /// On the top left one of the 2 x 2 pixels, as with JPEG 2000's wavelet.
    Cosited,
}

/// The rectangle of a slide that was scanned, in level-0 pixels: OpenSlide's `bounds` properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScannedArea {
    /// The top left corner of the scanned area.
    pub origin: [i64; 2],
    /// The width and height of the scanned area.
    pub size: [u32; 2],
}

/// Where an image says that it lies on a slide: from the slide's top left corner, at one scale.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alignment {
    /// The slide's width and height in level-0 pixels.
    pub slide_size: [u32; 2],
    /// The slide's level-0 pixels per pixel of the image, along x and y. Each level doubles it.
    pub downsample: [f64; 2],
}

/// How OpenSlide renders a read whose position falls between the pixels of a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subpixel {
    /// The scanner's tiles abut on whole pixels, so the level's pixels can be interpolated.
    Interpolated,
    /// Likewise, but with 7-bit weights for a read that lies inside one of the scanner's tiles.
    InterpolatedInFixedPoint,
    /// Tiles overlap or lie at fractional positions, so only the daemon can paint the read.
    Painted,
}

/// The programs that crop a slide to its [`ScannedArea`], and so measure annotations from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cropping {
    /// Whether QuPath, up to version 0.7, does.
    pub by_qupath: bool,
    /// Whether HALO does.
    pub by_halo: bool,
}

impl Cropping {
    /// The cropping of most formats.
    pub const USUAL: Self = Self { by_qupath: true, by_halo: false };
}

/// What a handle stores about an image in addition to the public [`ImageInfo`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageDetails {
    /// The image's number within its file.
    pub numbers: ImageNumbers,
    /// Whether the file's other images are further scanned regions, which look like other slides.
    pub has_other_regions: bool,
    /// How reads between the pixels of a level are rendered.
    pub subpixel: Subpixel,
    /// A bit for each level whose pixels depend on where a read starts, even at a whole pixel. To
    /// match OpenSlide there, the daemon must paint each read.
    pub painted_levels: u64,
    /// Which programs crop the slide to `scanned_area`.
    pub cropping: Cropping,
    /// Why the image is read through OpenSlide. `None` if it is read natively.
    pub openslide_reason: Option<String>,
    /// For each level, the pixel siting of its half-resolution decode ([`Level::halved`]). A level
    /// with `None`, or past the end of the list, cannot be decoded at half resolution.
    pub halvings: Vec<Option<Halving>>,
    /// The scanned rectangle, if only part of the slide was scanned.
    pub scanned_area: Option<ScannedArea>,
    /// The position on its slide that a stitched file records.
    pub alignment: Option<Alignment>,
    /// The name of each channel, or no names at all. An unnamed channel has an empty one.
    pub channel_names: Vec<String>,
    /// Damage that may have hidden a lower level or the mpp. Each message names the file.
    pub warnings: Vec<Error>,
}

impl Default for ImageDetails {
    /// The details of the only image in an undamaged file, with chunks on a regular grid.
    fn default() -> Self {
        Self {
            numbers: ImageNumbers::ONLY,
            has_other_regions: false,
            subpixel: Subpixel::Interpolated,
            painted_levels: 0,
            cropping: Cropping::USUAL,
            openslide_reason: None,
            halvings: Vec::new(),
            scanned_area: None,
            alignment: None,
            channel_names: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// How a slide's samples map to colours. Only RGBA reads apply this mapping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Colouring {
    /// The first channel is a grey level.
    Grey,
    /// The first channel is an index into this RGB palette.
    Palette(Vec<[u8; 3]>),
    /// The first three channels are red, green and blue.
    Rgb,
    /// The first four channels are red, green, blue and alpha.
    Rgba {
        /// Whether the colours are premultiplied by alpha.
        premultiplied: bool,
    },
    /// tilecache knows no mapping from these samples to colours.
    Unknown,
}

impl Colouring {
    /// Whether the first three channels are red, green and blue.
    pub fn is_colour(&self) -> bool {
        matches!(self, Self::Rgb | Self::Rgba { .. })
    }

    /// Whether samples name colours, so that a value between two of them means nothing. That holds
    /// for a palette unless it is a ramp, such as inverted grey or a dye's colour.
    pub fn is_categorical(&self) -> bool {
        let Self::Palette(colours) = self else { return false };
        let ramp = |at: usize| colours.iter().map(move |colour| colour[at]);
        !(0..3).all(|at| ramp(at).is_sorted() || ramp(at).rev().is_sorted())
    }
}

/// The geometry of a slide or a volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageInfo {
    /// Whether the image is a slide or a volume.
    pub kind: ImageKind,
    /// The format's name, such as `aperio` or `nifti`.
    pub format: String,
    /// The type of each sample.
    pub sample_type: SampleType,
    /// Samples per pixel, as reads return them.
    pub channels: u32,
    /// If the file stores its channels apart, the number of consecutive ones that it stores
    /// together: usually one. Each such group has tiles of its own, and the last is padded.
    #[serde(default)]
    pub channel_group: Option<u32>,
    /// Whether tiles hold an alpha sample, which marks the scanned area, after the samples that
    /// reads return.
    pub opacity: bool,
    /// How the samples map to colours.
    pub colouring: Colouring,
    /// The number of planes: a slide's Z or T positions, or a volume's channels.
    pub planes: u32,
    /// The levels, largest first. Those of a volume all have the same voxels: level 0 in bricks, and
    /// any other in tiles that are one slice thick.
    pub levels: Vec<Level>,
    /// Micrometres per level-0 pixel, in x and y.
    pub mpp: Option<[f64; 2]>,
    /// A volume's affine transform from voxel indices (i, j, k, 1) to world coordinates.
    pub affine: Option<Box<[[f64; 4]; 4]>>,
}

impl ImageInfo {
    /// The size in bytes of a pixel as reads return it.
    #[inline]
    pub fn pixel_bytes(&self) -> usize {
        self.channels as usize * self.sample_type.bytes()
    }

    /// The number of channels that a tile interleaves.
    #[inline]
    pub fn tile_channels(&self) -> u32 {
        self.channel_group.unwrap_or(self.channels)
    }

    /// The size in bytes of a tile's pixel, without any alpha sample.
    #[inline]
    pub fn tile_pixel_bytes(&self) -> usize {
        self.tile_channels() as usize * self.sample_type.bytes()
    }

    /// The size in bytes of a pixel in a slot, including any alpha sample.
    #[inline]
    pub fn stored_pixel_bytes(&self) -> usize {
        self.tile_pixel_bytes() + usize::from(self.opacity)
    }

    /// The number of groups into which the channels are divided.
    #[inline]
    pub fn channel_groups(&self) -> u32 {
        self.channel_group.map_or(1, |group| self.channels.div_ceil(group))
    }

    /// The number of tile planes: one for each group of channels in each plane.
    #[inline]
    pub fn tile_planes(&self) -> u32 {
        self.planes * self.channel_groups()
    }

    /// The tile plane of `plane`'s first group of channels. Those of its other groups follow.
    #[inline]
    pub fn tile_plane(&self, plane: u32) -> u32 {
        plane * self.channel_groups()
    }

    /// The plane and the channels that a tile plane holds.
    pub fn tile_plane_contents(&self, tile_plane: u32) -> (u32, Range<u32>) {
        let first = tile_plane % self.channel_groups() * self.tile_channels();
        (tile_plane / self.channel_groups(), first..self.channels.min(first + self.tile_channels()))
    }

    /// The number of the extra tile plane that holds the alpha of `tile_plane`'s translucent tiles.
    /// Every byte of a pixel in that plane is the alpha value.
    pub fn opacity_plane(&self, tile_plane: u32) -> u32 {
        self.tile_planes() + tile_plane
    }

    /// Whether pixels are 8-bit red, green and blue, and not three grey channels.
    pub fn is_rgb(&self) -> bool {
        self.channels == 3 && self.sample_type == SampleType::U8 && self.colouring == Colouring::Rgb
    }

    /// Whether the geometry is safe for tile arithmetic: nothing is empty, and tiles fit a slot.
    pub fn is_consistent(&self) -> bool {
        let is_valid = |level: &Level| {
            let pixels: u128 = level.tile.iter().map(|&side| u128::from(side)).product();
            level.is_consistent()
                && pixels * self.stored_pixel_bytes() as u128 <= SLOT_BYTES as u128
        };
        self.channels > 0
            && self.channel_group.is_none_or(|group| {
                (1..self.channels).contains(&group) && !self.colouring.is_colour()
            })
            && (1..=1 << 30).contains(&(u64::from(self.planes) * u64::from(self.channel_groups())))
            && (self.is_rgb() || !self.opacity)
            && !self.levels.is_empty()
            && self.levels.iter().all(is_valid)
    }
}

/// An RGB(A) pixel's label: its red sample's bytes, if green and blue are both zero or equal red.
pub fn pixel_label(pixel: &[u8], sample_bytes: usize) -> Option<&[u8]> {
    let [red, green, blue] = [0, 1, 2].map(|at| &pixel[at * sample_bytes..][..sample_bytes]);
    (green == blue && (green == red || green.iter().all(|&byte| byte == 0))).then_some(red)
}

/// An image's textual metadata. It can be large, so handles do not store it.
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
