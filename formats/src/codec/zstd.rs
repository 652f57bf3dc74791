//! Zstandard.

use super::{BUFFERED_COST, Codec, DecodeFn};

pub const CODEC: Codec = Codec {
    name: "zstd",
    library: None,
    codes: &[50000, 34926],
    cost: BUFFERED_COST,
    method: DecodeFn::Bytes(decompress),
};

fn decompress(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    zstd::bulk::decompress_to_buffer(stream, out)
        .map_err(|error| format!("the stream is truncated or corrupt: {error}"))
}
