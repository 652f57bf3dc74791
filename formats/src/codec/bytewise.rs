//! Turns the decompressed bytes of a TIFF chunk into samples: byte order, predictors, packed bits.

use super::{
    CodecState, ColourHint, EncodedChunk, Encoding, StridedRows, Window, colour, scratch_slice,
};
use crate::byte_order::ByteOrder;
use crate::error::{damaged, unsupported};
use crate::{Error, Result};

/// Decompresses a stream into the buffer, and returns the number of bytes written.
pub type Decompress = fn(&[u8], &mut [u8]) -> std::result::Result<usize, String>;

pub fn decode(
    codec: Decompress,
    chunk: &EncodedChunk,
    state: &mut CodecState,
    out: &mut StridedRows,
) -> Result<()> {
    let encoding = chunk.encoding;
    let Encoding { bits, predictor, .. } = *encoding;
    let packed = !bits.is_multiple_of(8);
    if predictor > if packed { 1 } else { 3 } {
        return Err(unsupported!("predictor {predictor} on {bits}-bit samples is not supported"));
    }
    let stored_row = encoding.stored_row_bytes();
    let needed = stored_row * encoding.chunk[1] as usize + 1;

    // A strip can be huge, so decompress straight into the target if the whole chunk is requested.
    let is_whole_chunk = chunk.window == Window::of(encoding.chunk) && out.pitch == out.row_bytes;
    if is_whole_chunk && !packed && out.bytes.len() >= needed {
        let after = out.bytes[needed - 1];
        decompress_chunk(codec, chunk, &mut out.bytes[..needed])?;
        out.bytes[needed - 1] = after;
        out.each_row().for_each(|row| to_samples(row, encoding, &mut state.scratch));
        return Ok(());
    }

    let stored = scratch_slice(&mut state.whole, needed);
    decompress_chunk(codec, chunk, stored)?;
    let left = chunk.window.left as usize * encoding.pixel_bytes();
    let rows = stored.chunks_exact_mut(stored_row).skip(chunk.window.top as usize);
    for (stored, target) in rows.zip(out.each_row()) {
        let row = if packed {
            let row = scratch_slice(&mut state.scratch, left + target.len());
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
fn decompress_chunk(codec: Decompress, chunk: &EncodedChunk, stored: &mut [u8]) -> Result<()> {
    let max_bytes = stored.len() - 1;
    let min_bytes = chunk.encoding.stored_row_bytes() * chunk.visible[1] as usize;
    match codec(chunk.bytes, stored).map_err(|cause| damaged!("{cause}"))? {
        found if found > max_bytes => Err(size_mismatch(max_bytes, "more")),
        found if found < min_bytes => Err(size_mismatch(min_bytes, found)),
        _ => Ok(()),
    }
}

pub fn size_mismatch(expected: usize, found: impl std::fmt::Display) -> Error {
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
        undo_differencing(row, encoding.sample.bytes(), encoding.samples);
    }
    if encoding.colour == ColourHint::YCbCr {
        colour::ycbcr_to_rgb(row);
    }
}

/// Undoes horizontal differencing: adds to each `size`-byte sample the one `stride` samples before.
fn undo_differencing(row: &mut [u8], size: usize, stride: usize) {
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
    undo_differencing(row, 1, encoding.samples);
    let size = encoding.sample.bytes();
    let planes = scratch_slice(scratch, row.len());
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
    let mut bit_count = 0;
    for sample in row.chunks_exact_mut(encoding.sample.bytes()) {
        while bit_count < encoding.bits {
            buffer = buffer << 8 | u32::from(bytes.next().copied().unwrap_or(0));
            bit_count += 8;
        }
        bit_count -= encoding.bits;
        let value = (buffer >> bit_count & ((1 << encoding.bits) - 1)) as u16;
        match sample {
            [byte] => *byte = value as u8,
            _ => sample.copy_from_slice(&value.to_ne_bytes()),
        }
    }
}
