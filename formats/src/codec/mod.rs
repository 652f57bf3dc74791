//! Chunk codecs. To add one, write a module with a `CODEC` constant, and list it in [`CODECS`].

mod blosc;
mod bytewise;
pub mod ccitt;
pub mod chain;
mod colour;
mod deflate;
pub mod gzip;
pub mod interleave;
pub mod jpeg;
pub mod jpeg2000;
mod lzw;
mod packbits;
pub mod picture;
pub mod test_support;
pub mod uncompressed;
mod webp;
pub mod zlib;
mod zstd;

use fearless_simd::Level;

pub use self::bytewise::size_mismatch;
use crate::byte_order::ByteOrder;
use crate::description::{Access, ReadCost};
use crate::error::{damaged, unsupported};
use crate::{Result, SampleType};

const CODECS: &[&Codec] = &[
    &jpeg::CODEC,
    &jpeg2000::CODEC,
    &webp::CODEC,
    &uncompressed::CODEC,
    &lzw::CODEC,
    &deflate::CODEC,
    &zstd::CODEC,
    &packbits::CODEC,
    &ccitt::CODEC,
    &picture::PNG,
    &picture::BMP,
];

/// The read cost of a codec that decompresses a whole chunk into a buffer.
const BUFFERED_COST: ReadCost =
    ReadCost { access: Access::Whole, stored_ratio: 1.0, working_ratio: 1.0, halving: None };

pub struct Codec {
    pub name: &'static str,
    /// The decoding library's name, for codecs whose pixel values depend on the library.
    library: Option<&'static str>,
    /// The values of TIFF's Compression tag that select this codec.
    pub codes: &'static [u64],
    pub cost: ReadCost,
    method: DecodeFn,
}

enum DecodeFn {
    Bytes(bytewise::Decompress),
    /// Decodes the pixels of [`EncodedChunk::window`].
    Image(fn(&EncodedChunk, &mut CodecState, &mut StridedRows) -> Result<()>),
}

impl Codec {
    /// A general-purpose compressor, which knows nothing of pixels.
    const fn bytewise(name: &'static str, codes: &'static [u64], f: bytewise::Decompress) -> Self {
        Self { name, library: None, codes, cost: BUFFERED_COST, method: DecodeFn::Bytes(f) }
    }

    pub fn is_bytewise(&self) -> bool {
        matches!(self.method, DecodeFn::Bytes(_))
    }

    /// Decodes `chunk.window` into `out`. Also reports damage outside it, unless already verified.
    pub fn decode(
        &self,
        chunk: &EncodedChunk,
        state: &mut CodecState,
        out: &mut StridedRows,
    ) -> Result<()> {
        match self.method {
            DecodeFn::Bytes(decompress) => bytewise::decode(decompress, chunk, state, out),
            DecodeFn::Image(decode) => decode(chunk, state, out),
        }
        .map_err(|error| error.at(format_args!("cannot decode its {} data", self.name)))
    }
}

pub fn find(code: u64) -> Result<&'static Codec> {
    CODECS.iter().copied().find(|codec| codec.codes.contains(&code)).ok_or_else(|| {
        let name = match code {
            6 => " (old-style JPEG)",
            22610 | 34934 => " (JPEG XR)",
            34887 => " (LERC)",
            34925 => " (LZMA)",
            50002 | 52546 => " (JPEG XL)",
            _ => "",
        };
        unsupported!("TIFF compression {code}{name} is not supported")
    })
}

/// The name of the instruction set that the decoders and the transforms use on this CPU.
pub fn simd_level() -> &'static str {
    match Level::new() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "AVX-512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "AVX2",
        #[cfg(target_arch = "x86_64")]
        Level::Sse4_2(_) => "SSE4.2",
        #[cfg(target_arch = "aarch64")]
        Level::Neon(_) => "NEON",
        _ => "baseline",
    }
}

/// The names of the codecs in this build.
pub fn codecs() -> Vec<String> {
    let name = |codec: &&Codec| match codec.library {
        Some(library) => format!("{} ({library})", codec.name),
        None => codec.name.into(),
    };
    CODECS.iter().map(name).collect()
}

/// What the container says about the colour space of a stream's three components.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColourHint {
    /// The components are the channels, unless the stream subsamples them, which implies YCbCr.
    AsStored,
    /// The components are YCbCr, and must be converted to RGB.
    YCbCr,
    /// YCbCr, unless a JPEG marker or a JPEG 2000 colour transform shows that the stream gives RGB.
    YCbCrUnlessRgb,
    /// The stream's own markers determine the colour space.
    FromMarkers,
}

/// How a raster's chunks are stored.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    pub chunk: [u32; 2],
    /// Samples per pixel in one stream.
    pub samples: usize,
    pub sample: SampleType,
    pub bits: u32,
    pub order: ByteOrder,
    pub predictor: u64,
    pub colour: ColourHint,
    /// The number of times that a scaled IDCT halves a JPEG to give the level's pixels (for NDPI).
    pub halvings: u32,
    pub ccitt: ccitt::Options,
}

impl Encoding {
    pub fn rgb(chunk: [u32; 2], colour: ColourHint) -> Self {
        let sample = SampleType::U8;
        let order = ByteOrder::Little;
        let ccitt = ccitt::Options::default();
        Self { chunk, samples: 3, sample, bits: 8, order, predictor: 1, colour, halvings: 0, ccitt }
    }

    pub fn pixel_bytes(&self) -> usize {
        self.samples * self.sample.bytes()
    }

    /// The bytes in a row before compression, where samples may be bit-packed.
    pub fn stored_row_bytes(&self) -> usize {
        (self.chunk[0] as usize * self.samples * self.bits as usize).div_ceil(8)
    }

    /// The size of the part of chunk `cell` that is inside an image of `size`.
    pub fn visible_size(&self, size: [u32; 2], cell: [u32; 3]) -> [u32; 2] {
        [0, 1].map(|axis| self.chunk[axis].min(size[axis] - cell[axis] * self.chunk[axis]))
    }

    pub fn chunk_bytes(&self) -> usize {
        Window::of(self.chunk).area() * self.pixel_bytes()
    }
}

/// A rectangle in a chunk's pixel coordinates. `right` and `bottom` are exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub left: u32,
    pub top: u32,
    pub right: u32,
    pub bottom: u32,
}

impl Window {
    pub fn of([width, height]: [u32; 2]) -> Self {
        Self { left: 0, top: 0, right: width, bottom: height }
    }

    fn width(&self) -> usize {
        (self.right - self.left) as usize
    }

    fn height(&self) -> usize {
        (self.bottom - self.top) as usize
    }

    fn area(&self) -> usize {
        self.width() * self.height()
    }
}

/// Selects the JPEG or JPEG 2000 implementation, so that tests can compare them.
#[derive(Clone, Copy, Debug)]
pub enum DecodePath {
    /// The built-in partial decoder at a SIMD level, and the library for streams that it declines.
    Partial(Level),
    /// Decodes with the library alone, which gives the reference pixels.
    Library,
}

impl Default for DecodePath {
    fn default() -> Self {
        Self::Partial(Level::new())
    }
}

/// A compressed stream, and the window to decode from it.
#[derive(Clone, Copy)]
pub struct EncodedChunk<'a> {
    pub bytes: &'a [u8],
    /// The JPEG tables that all streams of the raster share.
    pub tables: &'a [u8],
    pub encoding: &'a Encoding,
    /// The width and height of the part of the chunk that is inside the image.
    pub visible: [u32; 2],
    pub window: Window,
    /// Whether to decode at half resolution (8-bit only). `window` is then in half-size pixels.
    pub is_halved: bool,
    /// Whether the stream has been decoded to its end before, so that decoding may stop early.
    pub is_verified: bool,
}

impl<'a> EncodedChunk<'a> {
    /// All of a stream that has its own tables, at full resolution.
    pub fn whole(bytes: &'a [u8], encoding: &'a Encoding) -> Self {
        let (visible, window) = (encoding.chunk, Window::of(encoding.chunk));
        Self { bytes, tables: &[], encoding, visible, window, is_halved: false, is_verified: false }
    }

    /// The requested window in the stream's full-resolution pixels.
    fn source_window(&self) -> Window {
        let Window { left, top, right, bottom } = self.window;
        let [left, top, right, bottom] =
            [left, top, right, bottom].map(|edge| edge << u32::from(self.is_halved));
        Window { left, top, right, bottom }
    }

    /// Checks a stream's header against the tags. A chunk at the image's edge may omit its padding.
    fn check_stream(&self, size: [u32; 2], samples: usize, bits: u32) -> Result<()> {
        let Encoding { chunk, sample, .. } = *self.encoding;
        let fits = (0..2).all(|axis| (self.visible[axis]..=chunk[axis]).contains(&size[axis]));
        if fits && samples == self.encoding.samples && bits.div_ceil(8) as usize == sample.bytes() {
            return Ok(());
        }
        let ([width, height], [found_width, found_height]) = (chunk, size);
        Err(damaged!(
            "the stream's size disagrees with the tags: expected {width} x {height} pixels of {} {}-bit samples, found {found_width} x {found_height} of {samples} {bits}-bit",
            self.encoding.samples,
            self.encoding.bits
        ))
    }
}

/// The buffers and decoders that codecs reuse from chunk to chunk.
#[derive(Default)]
pub struct CodecState {
    /// A whole decoded chunk, from which the requested window is copied.
    whole: Vec<u8>,
    scratch: Vec<u8>,
    jpeg: jpeg::JpegState,
    jpeg2000: jpeg2000::Decoder,
    zstd: Option<::zstd::zstd_safe::DCtx<'static>>,
    /// The implementation to use. Only tests and fuzzers change it.
    path: DecodePath,
    /// Whether a decode fell back to the library. Only tests and fuzzers read it.
    used_library: bool,
}

impl CodecState {
    /// The approximate bytes that the buffers have allocated.
    pub fn capacity(&self) -> usize {
        let decoders = self.jpeg.capacity()
            + self.jpeg2000.capacity()
            + self.zstd.as_ref().map_or(0, |zstd| zstd.sizeof());
        self.whole.capacity() + self.scratch.capacity() + decoders
    }
}

/// Output rows, `pitch` bytes apart, that receive the pixels of [`EncodedChunk::window`].
pub struct StridedRows<'a> {
    pub bytes: &'a mut [u8],
    pub pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
}

impl<'a> StridedRows<'a> {
    pub fn packed(bytes: &'a mut [u8], row_bytes: usize) -> Self {
        Self { rows: bytes.len() / row_bytes, bytes, pitch: row_bytes, row_bytes }
    }

    #[inline(always)]
    pub fn each_row(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.bytes.chunks_mut(self.pitch).take(self.rows).map(|row| &mut row[..self.row_bytes])
    }

    /// Copies `chunk.window` from the packed `pixels` of `around`, downscaled if `is_halved`.
    fn copy_from(&mut self, pixels: &[u8], around: &Window, chunk: &EncodedChunk) {
        let pixel_bytes = self.row_bytes / chunk.window.width();
        let source = chunk.source_window();
        let pitch = around.width() * pixel_bytes;
        let left = (source.left - around.left) as usize * pixel_bytes;
        let pixels = &pixels[(source.top - around.top) as usize * pitch + left..];
        for (y, row) in self.each_row().enumerate() {
            if chunk.is_halved {
                let (upper, lower) = pixels[2 * y * pitch..].split_at(pitch);
                downscale_rows(upper, lower, pixel_bytes, row);
            } else {
                row.copy_from_slice(&pixels[y * pitch..][..row.len()]);
            }
        }
    }
}

/// Averages each 2 x 2 square of two rows, to halve a stream that the library decoded at full size.
fn downscale_rows(upper: &[u8], lower: &[u8], channels: usize, out: &mut [u8]) {
    let squares = upper.chunks(2 * channels).zip(lower.chunks(2 * channels));
    for (pixel, (upper, lower)) in out.chunks_exact_mut(channels).zip(squares) {
        for (at, sample) in pixel.iter_mut().enumerate() {
            let four = [upper[at], upper[at + channels], lower[at], lower[at + channels]];
            *sample = ((four.map(u16::from).iter().sum::<u16>() + 2) / 4) as u8;
        }
    }
}

/// `len` items of `buffer`, with stale contents. Never shrinking it avoids zeroing it on each use.
pub fn scratch_slice<T: Default + Clone>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        *buffer = vec![T::default(); len];
    }
    &mut buffer[..len]
}
