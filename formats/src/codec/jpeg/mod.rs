//! JPEG. A whole chunk goes straight to the library. For part of one, `walk` checks the stream
//! and finds the blocks that are needed, and `splice` makes a small JPEG of just those.
//!
//! The walk accepts only what is beyond doubt. Anything else is decoded whole, so the library
//! alone decides what is damage.

mod header;
mod huffman;
#[cfg_attr(not(feature = "turbojpeg"), path = "portable.rs")]
#[cfg_attr(feature = "turbojpeg", path = "turbo.rs")]
mod library;
mod splice;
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
use crate::{Result, Sample, Workspace};

pub const CODEC: Codec = Codec {
    name: "JPEG",
    library: Some(library::NAME),
    codes: &[7, 34892],
    method: Method::Cropping(decode),
};

/// Above this share of a chunk, walking and splicing cost more than they save.
const WORTH_SPLICING: f64 = 0.8;

#[derive(Default)]
pub struct State {
    library: library::Decoder,
    /// The stream that the library gets.
    stream: Vec<u8>,
    tables: huffman::Cache,
    walk: walk::Walk,
    bits: Vec<u8>,
}

fn decode(chunk: &Chunk, state: &mut super::State, out: &mut Vec<u8>) -> Result<Window> {
    let state = &mut state.jpeg;
    let header = Header::parse(chunk, &mut state.stream)?;
    chunk.check_stream(header.size, header.components().len(), header.precision)?;
    let pixel_bytes = chunk.encoding.pixel_bytes();
    let whole = Window::of(header.size);

    let window = header.blocks_around(&chunk.want);
    if (window.area() as f64) < WORTH_SPLICING * whole.area() as f64 {
        if splice::rewrite(&header, &window, chunk.sound, state).is_some()
            && state
                .library
                .decode(&state.stream, &header, &window, sized(out, window.area() * pixel_bytes))
                .is_ok()
        {
            return Ok(window);
        }
        Header::parse(chunk, &mut state.stream)?;
    }
    state.stream.extend_from_slice(header.scan);
    state.library.decode(&state.stream, &header, &whole, sized(out, whole.area() * pixel_bytes))?;
    Ok(whole)
}

/// Decodes `[left, top, right, bottom]` of a bare 8-bit stream into packed pixels. It gives
/// fuzzers and benchmarks the codec without a file around it.
pub fn decode_window(
    bytes: &[u8],
    size: [u32; 2],
    samples: usize,
    [left, top, right, bottom]: [u32; 4],
    sound: bool,
    work: &mut Workspace,
) -> Result<Vec<u8>> {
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
    let got = decode(&chunk, &mut work.codecs, &mut work.part.bytes)?;
    let rows = work
        .part
        .bytes
        .chunks(got.width() * samples)
        .skip((top - got.top) as usize)
        .take(want.height());
    Ok(rows
        .map(|row| &row[(left - got.left) as usize * samples..][..want.width() * samples])
        .collect::<Vec<_>>()
        .concat())
}
