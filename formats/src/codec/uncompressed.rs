//! Uncompressed samples.

use super::Codec;
use crate::description::{Access, ReadCost};

pub const CODEC: Codec = Codec {
    cost: ReadCost { access: Access::Direct, stored_ratio: 1.0, working_ratio: 0.0, halving: None },
    ..Codec::bytewise("uncompressed", &[1], decompress)
};

fn decompress(stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    // Aperio pads its uncompressed tiles, so extra bytes do not indicate damage.
    let count = stream.len().min(out.len() - 1);
    out[..count].copy_from_slice(&stream[..count]);
    Ok(count)
}
