//! LZW, in both the TIFF 6 form and the old form that early libtiff wrote.

use weezl::decode::Configuration;
use weezl::{BitOrder, LzwStatus};

use super::Codec;

pub const CODEC: Codec = Codec::bytewise("LZW", &[5], decompress);

fn decompress(mut stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    // A stream starts with the clear code (256), which reveals its bit order.
    let configuration = match stream {
        [0, second, ..] if second & 1 == 1 => Configuration::new(BitOrder::Lsb, 8),
        _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
    };
    // Some writers omit the end-of-information code, so stop at the last pixel.
    let (mut decoder, mut written, expected) =
        (configuration.with_yield_on_full_buffer(true).build(), 0, out.len() - 1);
    while written < expected {
        let step = decoder.decode_bytes(stream, &mut out[written..expected]);
        (stream, written) = (&stream[step.consumed_in..], written + step.consumed_out);
        if !matches!(step.status.map_err(|error| error.to_string())?, LzwStatus::Ok) {
            break;
        }
    }
    Ok(written)
}
