//! Lets tests and fuzzers call a codec directly, without a file.

use fearless_simd::Level;

pub use super::jpeg2000::encode::Jpeg2000Params;
pub use super::{CodecState, DecodePath};
use super::{ColourHint, EncodedChunk, Encoding, StridedRows, Window, find};
use crate::Result;

/// The parameters for decoding a window of an 8-bit stream.
#[derive(Clone, Copy, Debug)]
pub struct WindowDecode {
    /// The codec's value of TIFF's Compression tag.
    pub compression: u64,
    /// The stream's width and height in pixels.
    pub size: [u32; 2],
    /// Samples per pixel.
    pub samples: usize,
    /// The window's left, top, right and bottom edges. Right and bottom are exclusive.
    pub window: [u32; 4],
    /// Whether to decode at half resolution, with `window` in half-resolution pixels.
    pub is_halved: bool,
    /// Whether the stream is already verified, so that decoding may stop early.
    pub is_verified: bool,
}

impl WindowDecode {
    /// Returns the window's packed pixels, and whether the library decoded them.
    pub fn decode(
        &self,
        bytes: &[u8],
        path: DecodePath,
        state: &mut CodecState,
    ) -> Result<(Vec<u8>, bool)> {
        let Self { size, samples, is_halved, is_verified, .. } = *self;
        let [left, top, right, bottom] = self.window;
        let window = Window { left, top, right, bottom };
        let encoding = &Encoding { samples, ..Encoding::rgb(size, ColourHint::FromMarkers) };
        let whole = EncodedChunk::whole(bytes, encoding);
        let chunk = EncodedChunk { window, is_halved, is_verified, ..whole };
        let mut pixels = vec![0; window.area() * samples];
        state.path = path;
        state.used_library = false;
        let mut out = StridedRows::packed(&mut pixels, window.width() * samples);
        find(self.compression)?.decode(&chunk, state, &mut out)?;
        Ok((pixels, state.used_library))
    }
}

impl DecodePath {
    /// The partial decoder at each SIMD level that this CPU has.
    pub fn every_partial() -> impl Iterator<Item = Self> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let lower = [
            best.as_avx512().and(best.as_avx2()).map(Level::Avx2),
            best.as_avx2().and(best.as_sse4_2()).map(Level::Sse4_2),
            best.as_sse4_2().and(best.as_sse2()).map(Level::Sse2),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let lower = [None];
        lower.into_iter().flatten().chain([best]).map(Self::Partial)
    }
}
