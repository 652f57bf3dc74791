//! Deflate, in a zlib stream.

use super::zlib::{Wrapper, ZStream};
use super::{BUFFERED_COST, Codec, DecodeFn};

pub const CODEC: Codec = Codec {
    name: "deflate",
    library: None,
    codes: &[8, 32946],
    cost: BUFFERED_COST,
    method: DecodeFn::Bytes(decompress),
};

fn decompress(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    let step = ZStream::new(Wrapper::Zlib).inflate(stream, out);
    let step = step.map_err(|cause| format!("the stream is corrupt: {cause}"))?;
    let has_more_than_fits = step.written == out.len() && step.read < stream.len();
    if !step.has_ended && !has_more_than_fits {
        return Err("the stream is truncated or corrupt".into());
    }
    Ok(step.written)
}
