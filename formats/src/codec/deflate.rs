//! Deflate, in a zlib stream.

use super::Codec;
use super::zlib::{Wrapper, ZStream};

pub const CODEC: Codec = Codec::bytewise("deflate", &[8, 32946], decompress);

fn decompress(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    let step = ZStream::new(Wrapper::Zlib).inflate(stream, out);
    let step = step.map_err(|cause| format!("the stream is corrupt: {cause}"))?;
    let has_more_than_fits = step.written == out.len() && step.read < stream.len();
    if !step.has_ended && !has_more_than_fits {
        return Err("the stream is truncated or corrupt".into());
    }
    Ok(step.written)
}
