//! Zstandard.

use super::{Codec, Method, WHOLE};

pub const CODEC: Codec = Codec {
    name: "zstd",
    library: None,
    codes: &[50000, 34926],
    cost: WHOLE,
    method: Method::Bytes(expand),
};

fn expand(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    zstd::bulk::decompress_to_buffer(stream, out)
        .map_err(|error| format!("the stream is truncated or corrupt: {error}"))
}
