//! How an image lies in memory, and borrowed views of one.

use std::ops::Range;

use tilecache_protocol::{Result, SampleType};

use crate::buffer::check_buffer;

/// What an image's samples mean, which decides the steps that apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Red, green and blue, in three channels. Every step applies.
    Rgb,
    /// Intensities in any number of channels. Colour steps are an error.
    Intensities,
    /// Labels, which follow the geometry by nearest neighbour. Other steps leave them alone.
    Mask,
}

/// The shape and type of an image whose samples are contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The width and height in pixels.
    pub size: [usize; 2],
    /// The number of samples in a pixel.
    pub channels: usize,
    /// The type of each sample.
    pub sample_type: SampleType,
    /// Whether the order is (channels, height, width), rather than (height, width, channels).
    pub channels_first: bool,
    /// What the samples mean.
    pub content: Content,
}

impl Layout {
    /// A layout with the channels last.
    pub fn new(
        size: [usize; 2],
        channels: usize,
        sample_type: SampleType,
        content: Content,
    ) -> Self {
        Self { size, channels, sample_type, channels_first: false, content }
    }

    /// The size of the whole image in bytes, or `usize::MAX` if that overflows.
    pub fn bytes(&self) -> usize {
        let factors = [self.size[0], self.size[1], self.channels];
        factors.into_iter().fold(self.sample_type.bytes(), usize::saturating_mul)
    }

    pub(crate) fn planes(&self) -> usize {
        if self.channels_first { self.channels } else { 1 }
    }

    /// The number of samples that a pixel has in one plane.
    pub(crate) fn pixel_samples(&self) -> usize {
        if self.channels_first { 1 } else { self.channels }
    }

    pub(crate) fn pixel_bytes(&self) -> usize {
        self.pixel_samples() * self.sample_type.bytes()
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.size[0] * self.pixel_bytes()
    }
}

/// A rectangle of pixels. Axis 0 is x, and axis 1 is y.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    /// The top left pixel.
    pub origin: [usize; 2],
    /// The width and height.
    pub size: [usize; 2],
}

impl Rect {
    /// All of an image of `size`.
    pub fn whole(size: [usize; 2]) -> Self {
        Self { origin: [0; 2], size }
    }

    /// The rectangle of these columns and rows.
    pub fn from_ranges([x, y]: [Range<usize>; 2]) -> Self {
        Self { origin: [x.start, y.start], size: [x.len(), y.len()] }
    }

    /// The columns or the rows of the rectangle.
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.origin[axis]..self.origin[axis] + self.size[axis]
    }

    /// The smallest rectangle that contains both.
    pub(crate) fn union(self, other: Self) -> Self {
        Self::from_ranges([0, 1].map(|axis| {
            let (own, other) = (self.range(axis), other.range(axis));
            own.start.min(other.start)..own.end.max(other.end)
        }))
    }
}

/// A borrowed image, or a rectangle of one.
#[derive(Clone, Copy)]
pub struct Pixels<'a> {
    bytes: &'a [u8],
    pub(crate) layout: Layout,
    /// The distances in bytes from one row to the next, and from one plane to the next.
    row_pitch: usize,
    plane_pitch: usize,
}

impl<'a> Pixels<'a> {
    /// The image at the start of `bytes`.
    pub fn new(bytes: &'a [u8], layout: Layout) -> Result<Self> {
        check_buffer(bytes.len(), layout.bytes())?;
        let row_pitch = layout.row_bytes();
        Ok(Self { bytes, layout, row_pitch, plane_pitch: row_pitch * layout.size[1] })
    }

    /// The part in `rect`, which must lie inside the image. Nothing is copied.
    pub fn crop(self, rect: Rect) -> Self {
        let start = rect.origin[1] * self.row_pitch + rect.origin[0] * self.layout.pixel_bytes();
        let layout = Layout { size: rect.size, ..self.layout };
        Self { bytes: &self.bytes[start..], layout, ..self }
    }

    /// The same pixels as one long row, if their rows are contiguous. Short rows slow SIMD down.
    pub(crate) fn with_rows_joined(self) -> Self {
        let [width, height] = self.layout.size;
        let is_contiguous = self.row_pitch == self.layout.row_bytes();
        let size = if is_contiguous { [width * height, 1] } else { [width, height] };
        Self { layout: Layout { size, ..self.layout }, ..self }
    }

    #[inline(always)]
    pub(crate) fn row(&self, plane: usize, y: usize) -> &'a [u8] {
        &self.row_and_rest(plane, y)[..self.layout.row_bytes()]
    }

    /// A row and all the bytes after it, for loops that load a little past a row's end.
    #[inline(always)]
    pub(crate) fn row_and_rest(&self, plane: usize, y: usize) -> &'a [u8] {
        &self.bytes[plane * self.plane_pitch + y * self.row_pitch..]
    }
}
