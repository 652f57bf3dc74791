//! Turns the plain bytes of a TIFF chunk into samples: byte order, predictors and packed bits.

use super::{Chunk, Colour, Encoding, Window, colour, sized};
use crate::Result;
use crate::container::ByteOrder;
use crate::error::{damaged, unsupported};

pub fn decode(
    expand: fn(&[u8], &mut [u8]) -> std::result::Result<usize, String>,
    chunk: &Chunk,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<Window> {
    let encoding = chunk.encoding;
    let window = Window::of([encoding.chunk[0], chunk.visible[1]]);
    let row_samples = window.width() * encoding.samples;
    let stored_row = (row_samples * encoding.bits as usize).div_ceil(8);
    let packed = !encoding.bits.is_multiple_of(8);

    // A byte to spare lets a codec reach its checksum, and shows a stream that is too long.
    let (least, most) = (stored_row * window.height(), stored_row * encoding.chunk[1] as usize);
    let stored = sized(if packed { &mut *scratch } else { &mut *out }, most + 1);
    let found = expand(chunk.bytes, stored).map_err(|cause| damaged!("{cause}"))?;
    if found < least || found > most {
        let (expected, found) =
            if found > most { (most, "more".into()) } else { (least, found.to_string()) };
        return Err(damaged!(
            "the stream's size disagrees with the tags, or it is truncated: expected {expected} bytes, found {found}"
        ));
    }

    let row_bytes = window.width() * encoding.pixel_bytes();
    let pixels = sized(out, row_bytes * window.height());
    for (number, row) in pixels.chunks_exact_mut(row_bytes).enumerate() {
        match (encoding.predictor, packed) {
            (0 | 1, true) => unpack(&scratch[number * stored_row..], encoding, row),
            (0 | 1, false) => encoding.order.to_native(row, encoding.sample.bytes),
            (2, false) => {
                encoding.order.to_native(row, encoding.sample.bytes);
                accumulate(row, encoding.sample.bytes, encoding.samples);
            }
            (3, false) => undo_float_predictor(row, encoding, scratch),
            (other, _) => {
                return Err(unsupported!(
                    "predictor {other} on {}-bit samples is not supported",
                    encoding.bits
                ));
            }
        }
    }
    if encoding.colour == Colour::YCbCr {
        colour::ycbcr_to_rgb(pixels);
    }
    Ok(window)
}

/// Adds to each sample of `size` bytes the one `stride` samples before it.
fn accumulate(row: &mut [u8], size: usize, stride: usize) {
    macro_rules! sum {
        ($type:ty) => {{
            let samples = row.as_chunks_mut().0;
            for at in stride..samples.len() {
                let sum = <$type>::from_ne_bytes(samples[at])
                    .wrapping_add(<$type>::from_ne_bytes(samples[at - stride]));
                samples[at] = sum.to_ne_bytes();
            }
        }};
    }
    match size {
        1 => sum!(u8),
        2 => sum!(u16),
        4 => sum!(u32),
        _ => sum!(u64),
    }
}

/// The row holds differences of bytes: every sample's highest byte first, then every second one.
fn undo_float_predictor(row: &mut [u8], encoding: &Encoding, scratch: &mut Vec<u8>) {
    accumulate(row, 1, encoding.samples);
    let (size, planes) = (encoding.sample.bytes, sized(scratch, row.len()));
    planes.copy_from_slice(row);
    for (byte, plane) in planes.chunks_exact(row.len() / size).enumerate() {
        row.chunks_exact_mut(size).zip(plane).for_each(|(sample, &value)| sample[byte] = value);
    }
    ByteOrder::Big.to_native(row, size);
}

/// Widens samples of 1 to 15 bits, highest bit first, without scaling them.
fn unpack(stored: &[u8], encoding: &Encoding, row: &mut [u8]) {
    let (mut bytes, mut buffer, mut held) = (stored.iter(), 0u32, 0);
    for sample in row.chunks_exact_mut(encoding.sample.bytes) {
        while held < encoding.bits {
            buffer = buffer << 8 | u32::from(bytes.next().copied().unwrap_or(0));
            held += 8;
        }
        held -= encoding.bits;
        let value = (buffer >> held & ((1 << encoding.bits) - 1)) as u16;
        match sample {
            [byte] => *byte = value as u8,
            _ => sample.copy_from_slice(&value.to_ne_bytes()),
        }
    }
}
