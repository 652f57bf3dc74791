//! JPEG. The library decodes only whole chunks, so `partial` decodes a window of the streams that
//! scanners write, with identical pixels. A `cursor` moves through the scan. It has a `walk` skip
//! the MCUs outside the window, and `entropy` decode the others into a `batch`. `idct` transforms
//! each batch into `planes`, and `pixels` upsamples those and converts their colour.
//!
//! The partial decoder declines any stream that is unusual or may be invalid. Such a stream goes to
//! the library, which alone decides whether it is damaged.

mod batch;
mod cursor;
mod entropy;
mod header;
mod huffman;
mod idct;
mod lanes;
#[cfg_attr(not(feature = "turbojpeg"), path = "pure_rust.rs")]
#[cfg_attr(feature = "turbojpeg", path = "turbo.rs")]
mod library;
mod lookup;
mod partial;
mod pixels;
mod planes;
mod scan;
mod stride;
mod summary;
#[cfg(all(test, feature = "turbojpeg"))]
mod tests;
mod walk;

#[cfg(not(any(feature = "turbojpeg", feature = "jpeg-decoder")))]
compile_error!(
    "enable the feature `turbojpeg`, or `jpeg-decoder` for a slower and less exact build"
);

use self::header::Header;
pub use self::summary::JpegSummary;
use super::{
    Codec, CodecState, DecodeFn, DecodePath, EncodedChunk, StridedRows, Window, scratch_slice,
};
use crate::description::{Access, ReadCost};
use crate::error::{damaged, unsupported};
use crate::{Halving, Result};

pub const CODEC: Codec = Codec {
    name: "JPEG",
    library: Some(library::NAME),
    codes: &[7, 34892],
    cost: ReadCost {
        access: Access::Cropped,
        stored_ratio: 0.25,
        working_ratio: 1.0,
        halving: Some(Halving::Centred),
    },
    method: DecodeFn::Image(decode),
};

#[derive(Default)]
pub struct JpegState {
    partial: partial::Decoder,
    library: library::Decoder,
    /// The rewritten header followed by the scan, as passed to the library.
    stream: Vec<u8>,
}

impl JpegState {
    pub fn capacity(&self) -> usize {
        self.stream.capacity() + self.partial.capacity()
    }
}

fn decode(chunk: &EncodedChunk, shared: &mut CodecState, out: &mut StridedRows) -> Result<()> {
    let state = &mut shared.jpeg;
    let header = Header::parse(chunk, &mut state.stream)?;
    chunk.check_stream(header.size, header.components().len(), header.precision)?;
    let halvings = chunk.encoding.halvings;
    let scaled = &EncodedChunk { is_halved: chunk.is_halved || halvings == 1, ..*chunk };
    let decoded = match shared.path {
        _ if halvings > 1 => None,
        DecodePath::Partial(level) => state.partial.decode(level, &header, scaled, out),
        DecodePath::Library => None,
    };
    if decoded.is_some() {
        return Ok(());
    }
    if !header.suits_library() {
        return Err(match header.suits_partial_decoder() {
            true => damaged!("the stream is truncated or corrupt"),
            false => unsupported!("two components are supported only in 8-bit baseline streams"),
        });
    }
    shared.used_library = true;
    let bytes = Window::of(header.size).area() * chunk.encoding.pixel_bytes();
    let pixels = scratch_slice(&mut shared.whole, bytes);
    state.stream.extend_from_slice(header.scan);
    state.library.decode(&state.stream, &header, halvings, pixels)?;
    let window = Window::of(header.size.map(|side| side.div_ceil(1 << halvings)));
    out.copy_from(pixels, &window, chunk);
    Ok(())
}
