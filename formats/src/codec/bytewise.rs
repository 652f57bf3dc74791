//! Turns the decompressed bytes of a TIFF chunk into samples: byte order, predictors, packed bits.

use super::{Chunk, Colour, Encoding, State, Strided, Window, colour, sized};
use crate::error::{damaged, unsupported};
use crate::order::ByteOrder;
use crate::{Error, Result};

type Expand = fn(&[u8], &mut [u8]) -> std::result::Result<usize, String>;

pub fn decode(expand: Expand, chunk: &Chunk, state: &mut State, out: &mut Strided) -> Result<()> {
    let encoding = chunk.encoding;
    let packed = !encoding.bits.is_multiple_of(8);
    if encoding.predictor > if packed { 1 } else { 3 } {
        return Err(unsupported!(
            "predictor {} on {}-bit samples is not supported",
            encoding.predictor,
            encoding.bits
        ));
    }
    let stored_row = encoding.stored_row_bytes();
    let needed = stored_row * encoding.chunk[1] as usize + 1;

    // A strip can be huge, so decompress straight into the target if the whole chunk is requested.
    let is_all = chunk.want == Window::of(encoding.chunk) && out.pitch == out.row_bytes;
    if is_all && !packed && out.bytes.len() >= needed {
        let after = out.bytes[needed - 1];
        expand_all(expand, chunk, &mut out.bytes[..needed])?;
        out.bytes[needed - 1] = after;
        out.each_row().for_each(|row| to_samples(row, encoding, &mut state.scratch));
        return Ok(());
    }

    let stored = sized(&mut state.whole, needed);
    expand_all(expand, chunk, stored)?;
    let left = chunk.want.left as usize * encoding.pixel_bytes();
    let rows = stored.chunks_exact_mut(stored_row).skip(chunk.want.top as usize);
    for (stored, target) in rows.zip(out.each_row()) {
        let row = if packed {
            let row = sized(&mut state.scratch, left + target.len());
            unpack(stored, encoding, row);
            row
        } else {
            to_samples(stored, encoding, &mut state.scratch);
            stored
        };
        target.copy_from_slice(&row[left..left + target.len()]);
    }
    Ok(())
}

/// Decompresses a chunk and checks its size. `stored` has one spare byte, which lets a codec reach
/// its checksum and reveals a stream that is too long.
fn expand_all(expand: Expand, chunk: &Chunk, stored: &mut [u8]) -> Result<()> {
    let most = stored.len() - 1;
    let least = chunk.encoding.stored_row_bytes() * chunk.visible[1] as usize;
    match expand(chunk.bytes, stored).map_err(|cause| damaged!("{cause}"))? {
        found if found > most => Err(wrong_size(most, "more")),
        found if found < least => Err(wrong_size(least, found)),
        _ => Ok(()),
    }
}

// RENAME: size_mismatch
pub fn wrong_size(expected: usize, found: impl std::fmt::Display) -> Error {
    damaged!(
        "the stream's size disagrees with the tags, or it is truncated: expected {expected} bytes, found {found}"
    )
}

/// Converts a stored row of byte-aligned samples to native samples, in place.
fn to_samples(row: &mut [u8], encoding: &Encoding, scratch: &mut Vec<u8>) {
    match encoding.predictor {
        3 => undo_float_predictor(row, encoding, scratch),
        _ => encoding.order.to_native(row, encoding.sample.bytes()),
    }
    if encoding.predictor == 2 {
        accumulate(row, encoding.sample.bytes(), encoding.samples);
    }
    if encoding.colour == Colour::YCbCr {
        colour::ycbcr_to_rgb(row);
    }
}

/// Undoes horizontal differencing: adds to each `size`-byte sample the one `stride` samples before.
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

/// Undoes TIFF predictor 3. The row holds differenced byte planes, most significant first.
fn undo_float_predictor(row: &mut [u8], encoding: &Encoding, scratch: &mut Vec<u8>) {
    accumulate(row, 1, encoding.samples);
    let size = encoding.sample.bytes();
    let planes = sized(scratch, row.len());
    planes.copy_from_slice(row);
    for (byte, plane) in planes.chunks_exact(row.len() / size).enumerate() {
        row.chunks_exact_mut(size).zip(plane).for_each(|(sample, &value)| sample[byte] = value);
    }
    ByteOrder::Big.to_native(row, size);
}

/// Widens packed samples of 1 to 15 bits (most significant bit first), without scaling them.
fn unpack(stored: &[u8], encoding: &Encoding, row: &mut [u8]) {
    let mut bytes = stored.iter();
    let mut buffer = 0u32;
    let mut held = 0;
    for sample in row.chunks_exact_mut(encoding.sample.bytes()) {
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
