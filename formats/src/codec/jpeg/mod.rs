//! JPEG. The library decodes only whole chunks, so `partial` decodes the streams that scanners
//! write, to the same pixels: `walk` goes through the scan, `bits` reads or skips each block, `idct`
//! transforms those that are needed, and `planes` makes pixels of them.
//!
//! It accepts only what is beyond doubt. Anything else goes to the library, which alone decides
//! what is damage.

mod bits;
mod header;
mod huffman;
mod idct;
#[cfg_attr(not(feature = "turbojpeg"), path = "portable.rs")]
#[cfg_attr(feature = "turbojpeg", path = "turbo.rs")]
mod library;
mod partial;
mod planes;
#[cfg(all(test, feature = "turbojpeg"))]
mod tests;
mod walk;

#[cfg(not(any(feature = "turbojpeg", feature = "jpeg-decoder")))]
compile_error!(
    "enable the feature `turbojpeg`, or `jpeg-decoder` for a slower and less exact build"
);

use self::header::Header;
use super::{Chunk, Codec, Colour, Encoding, Method, Window, sized};
use crate::container::ByteOrder;
use crate::error::{damaged, unsupported};
use crate::{Result, Sample, Workspace};

pub const CODEC: Codec = Codec {
    name: "JPEG",
    library: Some(library::NAME),
    codes: &[7, 34892],
    method: Method::Cropping(decode),
};

#[derive(Default)]
pub struct State {
    partial: partial::Decoder,
    library: library::Decoder,
    /// The stream that the library gets.
    stream: Vec<u8>,
}

impl State {
    /// Frees the buffers if a large chunk left one of over `bytes` behind.
    pub fn trim(&mut self, bytes: usize) {
        if self.stream.capacity().max(self.partial.largest_buffer()) > bytes {
            *self = Self::default();
        }
    }
}

fn decode(chunk: &Chunk, state: &mut super::State, out: &mut Vec<u8>) -> Result<Window> {
    decode_by(chunk, &mut state.jpeg, out, partial::Decoder::decode)
}

fn decode_by(
    chunk: &Chunk,
    state: &mut State,
    out: &mut Vec<u8>,
    partly: impl FnOnce(&mut partial::Decoder, &Header, &Chunk, &mut Vec<u8>) -> Option<()>,
) -> Result<Window> {
    let header = Header::parse(chunk, &mut state.stream)?;
    chunk.check_stream(header.size, header.components().len(), header.precision)?;
    if partly(&mut state.partial, &header, chunk, out).is_some() {
        return Ok(chunk.want);
    }
    if !header.suits_library() {
        return Err(match header.is_plain() {
            true => damaged!("the stream is truncated or corrupt"),
            false => unsupported!("two components are supported only in 8-bit baseline streams"),
        });
    }
    let whole = Window::of(header.size);
    state.stream.extend_from_slice(header.scan);
    state.library.decode(
        &state.stream,
        &header,
        sized(out, whole.area() * chunk.encoding.pixel_bytes()),
    )?;
    Ok(whole)
}

/// Who decodes for [`decode_window`].
#[derive(Clone, Copy, Debug)]
pub enum Path {
    /// The library alone, which is the reference.
    Library,
    /// Whoever would for a file.
    Usual,
    /// Whoever would for a file, on a CPU without AVX2.
    Portable,
}

/// Decodes `[left, top, right, bottom]` of a bare 8-bit stream into packed pixels, and says whether
/// that took the library. It gives tests and fuzzers the codec without a file around it.
pub fn decode_window(
    bytes: &[u8],
    size: [u32; 2],
    samples: usize,
    [left, top, right, bottom]: [u32; 4],
    sound: bool,
    path: Path,
    work: &mut Workspace,
) -> Result<(Vec<u8>, bool)> {
    let encoding = Encoding {
        chunk: size,
        samples,
        sample: Sample::U8,
        bits: 8,
        order: ByteOrder::Big,
        predictor: 1,
        colour: Colour::Marked,
    };
    let want = Window { left, top, right, bottom };
    let chunk = Chunk { bytes, tables: &[], encoding: &encoding, visible: size, want, sound };
    let mut by_library = true;
    let got = decode_by(
        &chunk,
        &mut work.codecs.jpeg,
        &mut work.part.bytes,
        |partial, header, chunk, out| {
            match path {
                Path::Library => None,
                Path::Usual => partial.decode(header, chunk, out),
                Path::Portable => partial.decode_with(header, chunk, out, idct::portable),
            }
            .inspect(|()| by_library = false)
        },
    )?;
    let rows = work
        .part
        .bytes
        .chunks(got.width() * samples)
        .skip((top - got.top) as usize)
        .take(want.height());
    let rows =
        rows.map(|row| &row[(left - got.left) as usize * samples..][..want.width() * samples]);
    Ok((rows.collect::<Vec<_>>().concat(), by_library))
}
