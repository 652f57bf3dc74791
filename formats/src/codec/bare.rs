//! Gives tests and fuzzers a codec without a file around it.

pub use super::jpeg2000::encode::Jpeg2000;
use super::{Chunk, Colour, Encoding, Strided, Window, find};
pub use super::{Path, State};
use crate::Result;

/// A part of an 8-bit stream.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The codec's value of TIFF's Compression tag.
    pub compression: u64,
    /// The stream's size.
    pub size: [u32; 2],
    /// Its samples for each pixel.
    pub samples: usize,
    /// Left, top, right and bottom.
    pub window: [u32; 4],
    /// The window counts pixels of half the resolution.
    pub is_halved: bool,
    /// The stream was checked to its end before.
    pub sound: bool,
}

impl Part {
    /// Gives the packed pixels, and says whether that took the library.
    pub fn decode(&self, bytes: &[u8], path: Path, state: &mut State) -> Result<(Vec<u8>, bool)> {
        let Self { size, samples, window: [left, top, right, bottom], is_halved, sound, .. } =
            *self;
        let encoding = &Encoding { samples, ..Encoding::rgb(size, Colour::Marked) };
        let want = Window { left, top, right, bottom };
        let chunk = Chunk { bytes, tables: &[], encoding, visible: size, want, is_halved, sound };
        let mut pixels = vec![0; want.area() * samples];
        state.path = path;
        state.took_library = false;
        let mut out = Strided::packed(&mut pixels, want.width() * samples);
        find(self.compression)?.decode(&chunk, state, &mut out)?;
        Ok((pixels, state.took_library))
    }
}
