//! Chunk codecs. To add one, write a module with a `CODEC`, and give it a line in [`ALL`].

pub mod bare;
mod bytewise;
pub mod ccitt;
mod colour;
mod deflate;
pub mod gzip;
pub mod jpeg;
pub mod jpeg2000;
mod lzw;
mod packbits;
pub mod uncompressed;
mod webp;
pub mod zlib;
mod zstd;

pub use self::bytewise::wrong_size;
use crate::description::{Access, Cost};
use crate::error::{damaged, unsupported};
use crate::order::ByteOrder;
use crate::{Result, SampleType};

const ALL: &[&Codec] = &[
    &jpeg::CODEC,
    &jpeg2000::CODEC,
    &webp::CODEC,
    &uncompressed::CODEC,
    &lzw::CODEC,
    &deflate::CODEC,
    &zstd::CODEC,
    &packbits::CODEC,
    &ccitt::CODEC,
];

/// That of a codec which expands all of a chunk into a buffer.
const WHOLE: Cost = Cost { access: Access::Whole, stored: 1.0, working: 1.0, halved: None };

pub struct Codec {
    pub name: &'static str,
    /// The library that does the work, where it decides the pixels.
    library: Option<&'static str>,
    /// Its values of TIFF's Compression tag.
    pub codes: &'static [u64],
    pub cost: Cost,
    method: Method,
}

enum Method {
    /// Yields plain bytes. It fills the buffer as far as the stream goes, and says how far.
    Bytes(fn(&[u8], &mut [u8]) -> std::result::Result<usize, String>),
    /// Writes the pixels that are wanted.
    Image(fn(&Chunk, &mut State, &mut Strided) -> Result<()>),
}

impl Codec {
    pub fn is_bytewise(&self) -> bool {
        matches!(self.method, Method::Bytes(_))
    }

    /// Writes the pixels of `chunk.want`. It reports any damage that decoding all of it would.
    pub fn decode(&self, chunk: &Chunk, state: &mut State, out: &mut Strided) -> Result<()> {
        match self.method {
            Method::Bytes(expand) => bytewise::decode(expand, chunk, state, out),
            Method::Image(decode) => decode(chunk, state, out),
        }
        .map_err(|error| error.at(format_args!("cannot decode its {} data", self.name)))
    }
}

pub fn find(code: u64) -> Result<&'static Codec> {
    ALL.iter().copied().find(|codec| codec.codes.contains(&code)).ok_or_else(|| {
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

/// The names of the codecs in this build.
pub fn codecs() -> Vec<String> {
    let name = |codec: &&Codec| match codec.library {
        Some(library) => format!("{} ({library})", codec.name),
        None => codec.name.into(),
    };
    ALL.iter().map(name).collect()
}

/// What the container says of a stream's three components.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    /// They are the channels, unless the stream subsamples them: nobody does that to RGB.
    Plain,
    /// They need converting to RGB.
    YCbCr,
    /// So they do, unless the stream says that it gives RGB: by a colour transform, or by a marker.
    YCbCrOnce,
    /// The stream's own markers decide.
    Marked,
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
    pub colour: Colour,
    /// How often a scaled IDCT halves a JPEG, to give the pixels of its level.
    pub halvings: u32,
    pub ccitt: ccitt::Options,
}

impl Encoding {
    /// That of 8-bit RGB pixels.
    pub fn rgb(chunk: [u32; 2], colour: Colour) -> Self {
        let sample = SampleType::U8;
        let order = ByteOrder::Little;
        let ccitt = ccitt::Options::default();
        Self { chunk, samples: 3, sample, bits: 8, order, predictor: 1, colour, halvings: 0, ccitt }
    }

    pub fn pixel_bytes(&self) -> usize {
        self.samples * self.sample.bytes()
    }

    /// The size of a row before it is compressed. Samples may take less than whole bytes there.
    pub fn stored_row_bytes(&self) -> usize {
        (self.chunk[0] as usize * self.samples * self.bits as usize).div_ceil(8)
    }

    pub fn chunk_bytes(&self) -> usize {
        Window::of(self.chunk).area() * self.pixel_bytes()
    }
}

/// A rectangle in a chunk's pixels, ends excluded.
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

/// Who decodes a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Path {
    /// Our own decoder, and the library for what that declines.
    #[default]
    Usual,
    /// The same, as on a CPU without AVX2.
    Portable,
    /// The library alone, which is the reference.
    Library,
}

/// One stream to decode.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub bytes: &'a [u8],
    /// JPEG tables that the raster's streams share.
    pub tables: &'a [u8],
    pub encoding: &'a Encoding,
    /// The part of the chunk that is inside the image.
    pub visible: [u32; 2],
    pub want: Window,
    /// `want` counts pixels of half the resolution, whose samples are bytes.
    pub is_halved: bool,
    /// The stream was checked to its end before.
    pub sound: bool,
}

impl Chunk<'_> {
    /// The stream's own pixels under those that are wanted.
    fn under(&self) -> Window {
        let Window { left, top, right, bottom } = self.want;
        let [left, top, right, bottom] =
            [left, top, right, bottom].map(|edge| edge << u32::from(self.is_halved));
        Window { left, top, right, bottom }
    }

    /// Checks what a stream says of itself against the tags. At the image's edge, writers may
    /// leave the padding out.
    fn check_stream(&self, size: [u32; 2], samples: usize, bits: u32) -> Result<()> {
        let Encoding { chunk, sample, .. } = *self.encoding;
        let fits = (0..2).all(|axis| (self.visible[axis]..=chunk[axis]).contains(&size[axis]));
        if fits && samples == self.encoding.samples && bits.div_ceil(8) as usize == sample.bytes() {
            return Ok(());
        }
        Err(damaged!(
            "the stream's size disagrees with the tags: expected {} x {} pixels of {} {}-bit samples, found {} x {} of {samples} {bits}-bit",
            chunk[0],
            chunk[1],
            self.encoding.samples,
            self.encoding.bits,
            size[0],
            size[1]
        ))
    }
}

/// What codecs keep between chunks.
#[derive(Default)]
pub struct State {
    /// A chunk of which the target takes only part.
    whole: Vec<u8>,
    scratch: Vec<u8>,
    jpeg: jpeg::State,
    jpeg2000: jpeg2000::Decoder,
    /// Tests choose the path, and ask whether it ended at the library.
    path: Path,
    took_library: bool,
}

impl State {
    /// About the memory that it has.
    pub fn capacity(&self) -> usize {
        self.whole.capacity()
            + self.scratch.capacity()
            + self.jpeg.capacity()
            + self.jpeg2000.capacity()
    }
}

/// Equally spaced rows, which take the pixels of [`Chunk::want`].
pub struct Strided<'a> {
    pub bytes: &'a mut [u8],
    pub pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
}

impl<'a> Strided<'a> {
    pub fn packed(bytes: &'a mut [u8], row_bytes: usize) -> Self {
        Self { rows: bytes.len() / row_bytes, bytes, pitch: row_bytes, row_bytes }
    }

    #[inline(always)]
    pub fn each_row(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.bytes.chunks_mut(self.pitch).take(self.rows).map(|row| &mut row[..self.row_bytes])
    }

    /// Takes what `chunk` wants out of the packed pixels of a window around that.
    fn copy_from(&mut self, pixels: &[u8], around: &Window, chunk: &Chunk) {
        let pixel_bytes = self.row_bytes / chunk.want.width();
        let under = chunk.under();
        let pitch = around.width() * pixel_bytes;
        let left = (under.left - around.left) as usize * pixel_bytes;
        let pixels = &pixels[(under.top - around.top) as usize * pitch + left..];
        for (y, row) in self.each_row().enumerate() {
            if chunk.is_halved {
                let (upper, lower) = pixels[2 * y * pitch..].split_at(pitch);
                average(upper, lower, pixel_bytes, row);
            } else {
                row.copy_from_slice(&pixels[y * pitch..][..row.len()]);
            }
        }
    }
}

/// Halves two rows, for a stream that only a library decodes.
fn average(upper: &[u8], lower: &[u8], channels: usize, out: &mut [u8]) {
    let squares = upper.chunks(2 * channels).zip(lower.chunks(2 * channels));
    for (pixel, (upper, lower)) in out.chunks_exact_mut(channels).zip(squares) {
        for (at, sample) in pixel.iter_mut().enumerate() {
            let four = [upper[at], upper[at + channels], lower[at], lower[at + channels]];
            *sample = ((four.map(u16::from).iter().sum::<u16>() + 2) / 4) as u8;
        }
    }
}

/// The first `len` items of `buffer`, which never shrinks, so that it is not zeroed again and again.
pub fn sized<T: Default + Clone>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        *buffer = vec![T::default(); len];
    }
    &mut buffer[..len]
}
