//! The output buffer and scratch memory of a decode.

use crate::Region;
use crate::codec::{self, StridedRows};

/// The output buffer for a region's pixels: interleaved samples, with x varying fastest.
pub struct Target<'a> {
    bytes: &'a mut [u8],
    pub(crate) region: Region,
    pub(super) pixel_bytes: usize,
}

impl<'a> Target<'a> {
    /// Uses the start of `bytes` as the output. Panics if the region does not fit.
    pub fn new(bytes: &'a mut [u8], region: Region, pixel_bytes: usize) -> Self {
        assert!(bytes.len() >= region.pixels() * pixel_bytes);
        Self { bytes, region, pixel_bytes }
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.region.pixels() * self.pixel_bytes]
    }

    /// The output rows for `part`, a sub-region with a depth of one.
    pub(super) fn window(&mut self, part: &Region) -> StridedRows<'_> {
        let [width, height, _] = part.shape();
        StridedRows {
            bytes: &mut self.bytes[self.region.offset_of(part.start, self.pixel_bytes)..],
            pitch: self.region.shape()[0] * self.pixel_bytes,
            row_bytes: width * self.pixel_bytes,
            rows: height,
        }
    }
}

/// Decoder state and scratch buffers. Reuse a workspace to avoid allocating for each decode.
#[derive(Default)]
pub struct Workspace {
    /// Samples that must be interleaved or transposed before they go into the target.
    pub(super) samples: Vec<u8>,
    /// A stream assembled from DICOM fragments, or from a JPEG header and a restart interval.
    pub(super) joined: Vec<u8>,
    pub(super) codecs: codec::CodecState,
}

impl Workspace {
    /// Frees all the buffers if their total capacity exceeds `bytes`.
    pub fn trim(&mut self, bytes: usize) {
        if self.samples.capacity() + self.joined.capacity() + self.codecs.capacity() > bytes {
            *self = Self::default();
        }
    }
}
