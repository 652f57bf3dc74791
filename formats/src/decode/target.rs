//! The memory that a decode writes.

use crate::Region;
use crate::codec::{self, Strided};

/// Where a region's pixels go: interleaved samples, x fastest.
pub struct Target<'a> {
    bytes: &'a mut [u8],
    pub(crate) region: Region,
    pub(super) pixel_bytes: usize,
}

impl<'a> Target<'a> {
    /// The start of `bytes`, which has room for the region.
    pub fn new(bytes: &'a mut [u8], region: Region, pixel_bytes: usize) -> Self {
        assert!(bytes.len() >= region.pixels() * pixel_bytes);
        Self { bytes, region, pixel_bytes }
    }

    pub(crate) fn plane(&self) -> usize {
        self.region.plane
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.region.pixels() * self.pixel_bytes]
    }

    /// The rows of a flat part of the region.
    pub(super) fn window(&mut self, part: &Region) -> Strided<'_> {
        let [width, height, _] = part.shape();
        Strided {
            bytes: &mut self.bytes[self.region.offset_of(part.start, self.pixel_bytes)..],
            pitch: self.region.shape()[0] * self.pixel_bytes,
            row_bytes: width * self.pixel_bytes,
            rows: height,
        }
    }
}

/// A decoder's state and buffers. Reuse it, and decodes allocate nothing.
#[derive(Default)]
pub struct Workspace {
    /// Samples on their way into the target.
    pub(super) part: Vec<u8>,
    /// A stream that its file has in pieces.
    pub(super) joined: Vec<u8>,
    pub(super) codecs: codec::State,
}

impl Workspace {
    /// Frees the buffers if they have grown past `bytes` together.
    pub fn trim(&mut self, bytes: usize) {
        if self.part.capacity() + self.joined.capacity() + self.codecs.capacity() > bytes {
            *self = Self::default();
        }
    }
}
