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
use super::{Chunk, Codec, Colour, Encoding, Method, Strided, Window, sized};
use crate::description::{Access, Cost};
use crate::error::{damaged, unsupported};
use crate::order::ByteOrder;
use crate::{Result, SampleType};

pub const CODEC: Codec = Codec {
    name: "JPEG",
    library: Some(library::NAME),
    codes: &[7, 34892],
    cost: Cost { access: Access::Cropped, stored: 0.25, working: 1.0 },
    method: Method::Image(decode),
};

#[derive(Default)]
pub struct State {
    partial: partial::Decoder,
    library: library::Decoder,
    /// The stream that the library gets.
    stream: Vec<u8>,
}

impl State {
    pub fn capacity(&self) -> usize {
        self.stream.capacity() + self.partial.capacity()
    }
}

fn decode(chunk: &Chunk, state: &mut super::State, out: &mut Strided) -> Result<()> {
    decode_by(chunk, state, out, partial::Decoder::decode)
}

fn decode_by(
    chunk: &Chunk,
    super::State { jpeg: state, whole, .. }: &mut super::State,
    out: &mut Strided,
    partly: impl FnOnce(&mut partial::Decoder, &Header, &Chunk, &mut Strided) -> Option<()>,
) -> Result<()> {
    let header = Header::parse(chunk, &mut state.stream)?;
    chunk.check_stream(header.size, header.components().len(), header.precision)?;
    if partly(&mut state.partial, &header, chunk, out).is_some() {
        return Ok(());
    }
    if !header.suits_library() {
        return Err(match header.is_plain() {
            true => damaged!("the stream is truncated or corrupt"),
            false => unsupported!("two components are supported only in 8-bit baseline streams"),
        });
    }
    let window = Window::of(header.size);
    let pixels = sized(whole, window.area() * chunk.encoding.pixel_bytes());
    state.stream.extend_from_slice(header.scan);
    state.library.decode(&state.stream, &header, pixels)?;
    out.copy_from(pixels, &window, &chunk.want);
    Ok(())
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

/// What [`decode_window`] keeps between calls.
#[derive(Default)]
pub struct Buffers(super::State);

/// Decodes `[left, top, right, bottom]` of a bare 8-bit stream into packed pixels, and says whether
/// that took the library. It gives tests and fuzzers the codec without a file around it.
pub fn decode_window(
    bytes: &[u8],
    size: [u32; 2],
    samples: usize,
    [left, top, right, bottom]: [u32; 4],
    sound: bool,
    path: Path,
    state: &mut Buffers,
) -> Result<(Vec<u8>, bool)> {
    let encoding = Encoding {
        chunk: size,
        samples,
        sample: SampleType::U8,
        bits: 8,
        order: ByteOrder::Big,
        predictor: 1,
        colour: Colour::Marked,
    };
    let want = Window { left, top, right, bottom };
    let chunk = Chunk { bytes, tables: &[], encoding: &encoding, visible: size, want, sound };
    let mut by_library = true;
    let mut pixels = vec![0; want.area() * samples];
    let mut out = Strided::packed(&mut pixels, want.width() * samples);
    decode_by(&chunk, &mut state.0, &mut out, |partial, header, chunk, out| {
        match path {
            Path::Library => None,
            Path::Usual => partial.decode(header, chunk, out),
            Path::Portable => partial.decode_with(header, chunk, out, idct::portable),
        }
        .inspect(|()| by_library = false)
    })?;
    Ok((pixels, by_library))
}
