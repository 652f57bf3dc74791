//! Chunk codecs. To add one, write a module with a `CODEC`, and give it a line in [`ALL`].

mod bytewise;
mod colour;
mod deflate;
pub mod jpeg;
mod jpeg2000;
mod lzw;
mod packbits;
mod uncompressed;
mod webp;
mod zstd;

use crate::container::ByteOrder;
use crate::error::{damaged, unsupported};
use crate::{Result, Sample};

const ALL: &[&Codec] = &[
    &jpeg::CODEC,
    &jpeg2000::CODEC,
    &webp::CODEC,
    &uncompressed::CODEC,
    &lzw::CODEC,
    &deflate::CODEC,
    &zstd::CODEC,
    &packbits::CODEC,
];

pub struct Codec {
    pub name: &'static str,
    /// The library that does the work, where it decides the pixels.
    library: Option<&'static str>,
    /// Its values of TIFF's Compression tag.
    pub codes: &'static [u64],
    method: Method,
}

type DecodeImage = fn(&Chunk, &mut State, &mut Vec<u8>) -> Result<Window>;

enum Method {
    /// Yields plain bytes. It fills the buffer as far as the stream goes, and says how far.
    Bytes(fn(&[u8], &mut [u8]) -> std::result::Result<usize, String>),
    /// Yields all of an image.
    Whole(DecodeImage),
    /// Yields part of an image for less than the cost of all.
    Cropping(DecodeImage),
}

impl Codec {
    pub fn is_bytewise(&self) -> bool {
        matches!(self.method, Method::Bytes(_))
    }

    pub fn crops(&self) -> bool {
        matches!(self.method, Method::Cropping(_))
    }

    /// Packs a window that covers `chunk.want` into the start of `out`, and returns that window.
    /// It reports any damage that decoding the whole chunk would.
    pub fn decode(&self, chunk: &Chunk, state: &mut State, out: &mut Vec<u8>) -> Result<Window> {
        match self.method {
            Method::Bytes(expand) => bytewise::decode(expand, chunk, &mut state.scratch, out),
            Method::Whole(decode) | Method::Cropping(decode) => decode(chunk, state, out),
        }
        .map_err(|error| error.at(format_args!("cannot decode its {} data", self.name)))
    }
}

pub fn find(code: u64) -> Result<&'static Codec> {
    ALL.iter().copied().find(|codec| codec.codes.contains(&code)).ok_or_else(|| {
        let name = match code {
            2..=4 => " (CCITT fax)",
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
    /// The stream's own markers decide.
    Marked,
}

/// How a raster's chunks are stored.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub chunk: [u32; 2],
    /// Samples per pixel in one stream.
    pub samples: usize,
    pub sample: Sample,
    pub bits: u32,
    pub order: ByteOrder,
    pub predictor: u64,
    pub colour: Colour,
}

impl Encoding {
    pub fn pixel_bytes(&self) -> usize {
        self.samples * self.sample.bytes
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
    fn of([width, height]: [u32; 2]) -> Self {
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

/// One stream to decode.
pub struct Chunk<'a> {
    pub bytes: &'a [u8],
    /// JPEG tables that the raster's streams share.
    pub tables: &'a [u8],
    pub encoding: &'a Encoding,
    /// The part of the chunk that is inside the image.
    pub visible: [u32; 2],
    pub want: Window,
    /// The stream was checked to its end before.
    pub sound: bool,
}

impl Chunk<'_> {
    /// Checks what a stream says of itself against the tags. At the image's edge, writers may
    /// leave the padding out.
    fn check_stream(&self, size: [u32; 2], samples: usize, bits: u32) -> Result<()> {
        let Encoding { chunk, sample, .. } = *self.encoding;
        let fits = (0..2).all(|axis| (self.visible[axis]..=chunk[axis]).contains(&size[axis]));
        if fits && samples == self.encoding.samples && bits.div_ceil(8) as usize == sample.bytes {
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
    pub scratch: Vec<u8>,
    pub jpeg: jpeg::State,
}

/// The first `len` bytes of `buffer`, which never shrinks, so that it is not zeroed again and again.
pub fn sized(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}
