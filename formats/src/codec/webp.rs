//! WebP, lossy and lossless.

use image_webp::WebPDecoder;

use super::{
    BUFFERED_COST, Codec, CodecState, DecodeFn, EncodedChunk, StridedRows, Window, scratch_slice,
};
use crate::Result;
use crate::description::ReadCost;
use crate::error::damaged;

pub const CODEC: Codec = Codec {
    name: "WebP",
    library: None,
    codes: &[50001, 34927],
    cost: ReadCost { working_ratio: 4.0, ..BUFFERED_COST },
    method: DecodeFn::Image(decode),
};

fn decode(chunk: &EncodedChunk, state: &mut CodecState, out: &mut StridedRows) -> Result<()> {
    let corrupt = |error| damaged!("the stream is truncated or corrupt: {error}");
    let mut decoder = WebPDecoder::new(std::io::Cursor::new(chunk.bytes)).map_err(corrupt)?;
    let size = decoder.dimensions().into();
    // Encoders drop an alpha channel that is fully opaque.
    let (stored, channels) =
        (3 + usize::from(decoder.has_alpha()), chunk.encoding.samples.clamp(3, 4));
    chunk.check_stream(size, channels, 8)?;
    let window = Window::of(size);
    let pixels = scratch_slice(&mut state.whole, window.area() * channels);
    if stored == channels {
        decoder.read_image(pixels).map_err(corrupt)?;
    } else {
        let decoded = scratch_slice(&mut state.scratch, window.area() * stored);
        decoder.read_image(decoded).map_err(corrupt)?;
        for (from, to) in decoded.chunks_exact(stored).zip(pixels.chunks_exact_mut(channels)) {
            to.copy_from_slice(&[from[0], from[1], from[2], 255][..channels]);
        }
    }
    out.copy_from(pixels, &window, chunk);
    Ok(())
}
