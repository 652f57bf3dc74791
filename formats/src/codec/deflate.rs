//! Deflate, in a zlib stream.

use miniz_oxide::inflate::{TINFLStatus, decompress_slice_iter_to_slice};

use super::{Codec, Method, WHOLE};

pub const CODEC: Codec = Codec {
    name: "deflate",
    library: None,
    codes: &[8, 32946],
    cost: WHOLE,
    method: Method::Bytes(expand),
};

fn expand(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    match decompress_slice_iter_to_slice(out, std::iter::once(stream), true, false) {
        Ok(written) => Ok(written),
        Err(TINFLStatus::HasMoreOutput) => Ok(out.len()),
        Err(TINFLStatus::Adler32Mismatch) => {
            Err("the checksum is wrong: the stream is corrupt".into())
        }
        Err(_) => Err("the stream is truncated or corrupt".into()),
    }
}
