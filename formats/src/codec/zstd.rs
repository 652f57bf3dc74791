//! Zstandard.

use super::Codec;

pub const CODEC: Codec = Codec::bytewise("zstd", &[50000, 34926], decompress);

fn decompress(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    zstd::bulk::decompress_to_buffer(stream, out)
        .map_err(|error| format!("the stream is truncated or corrupt: {error}"))
}
