//! Deflate, in a zlib stream. libdeflate is faster than zlib-rs, but decodes only whole streams.

use libdeflater::{DecompressionError, Decompressor};

use super::Codec;

pub const CODEC: Codec = Codec::bytewise("deflate", &[8, 32946], decompress);

fn decompress(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    match Decompressor::new().zlib_decompress(stream, out) {
        Ok(written) => Ok(written),
        // The caller reports a stream that fills its spare byte.
        Err(DecompressionError::InsufficientSpace) => Ok(out.len()),
        Err(DecompressionError::BadData) => Err("the stream is truncated or corrupt".into()),
    }
}
