//! Decodes a PNG mask row by row into run-length form, so that only its runs take memory.

use std::io::{BufRead, Seek};

use png::{ColorType, Decoder, Limits};
use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{Error, ErrorKind, Result, SampleType};

use super::runs::RunLengthImage;

const MAX_PIXELS: u64 = 1 << 34;
const MAX_RUNS: usize = 1 << 27;
/// The size limit of an interlaced PNG, which has to be decoded in one piece.
const MAX_INTERLACED_BYTES: usize = 1 << 30;
/// The size limit of the PNG decoder's own buffers, which hold a few rows.
const MAX_DECODER_BYTES: usize = 256 << 20;

pub struct Png {
    pub size: [u32; 2],
    /// 1 or 3 channels: alpha is dropped, and a palette image gives its indexes.
    pub channels: u32,
    pub sample_type: SampleType,
    pub runs: RunLengthImage,
}

fn too_large(what: &str, limit: impl std::fmt::Display) -> Error {
    let message = format!("it has over {limit} {what}: save it as a tiled TIFF");
    Error::new(ErrorKind::Unsupported, message)
}

pub fn read_png(file: impl BufRead + Seek) -> Result<Png> {
    let damaged =
        |cause| Error::new(ErrorKind::Damaged, format!("it cannot be read as a PNG mask: {cause}"));
    let mut decoder = Decoder::new_with_limits(file, Limits { bytes: MAX_DECODER_BYTES });
    decoder.set_ignore_text_chunk(true);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let png::Info { width, height, color_type, bit_depth, interlaced, .. } = *reader.info();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(too_large("pixels", MAX_PIXELS));
    }
    let bits = bit_depth as usize;
    let channels = if color_type.samples() >= 3 { 3 } else { 1 };
    let sample_type = if bits == 16 { SampleType::U16 } else { SampleType::U8 };
    let mut runs = RunLengthImage::new(channels * sample_type.bytes());
    let mut row = Vec::new();
    let mut push = |stored: &[u8]| {
        let is_plain = bits == 8 && color_type.samples() == channels;
        if !is_plain {
            unpack(stored, width as usize, bits, color_type, channels, &mut row);
        }
        runs.push_row(if is_plain { stored } else { &row })?;
        if runs.ends.len() > MAX_RUNS {
            return Err(too_large("runs of equal pixels", MAX_RUNS));
        }
        Ok(())
    };
    if interlaced {
        let bytes = reader.output_buffer_size().filter(|&bytes| bytes <= MAX_INTERLACED_BYTES);
        let bytes = bytes.ok_or_else(|| too_large("interlaced bytes", MAX_INTERLACED_BYTES))?;
        ensure_room(bytes)?;
        let mut whole = vec![0; bytes];
        let row_bytes = reader.next_frame(&mut whole).map_err(damaged)?.line_size;
        whole.chunks_exact(row_bytes).try_for_each(push)?;
    } else {
        while let Some(stored) = reader.next_row().map_err(damaged)? {
            push(stored.data())?;
        }
    }
    Ok(Png { size: [width, height], channels: channels as u32, sample_type, runs: runs.finish() })
}

/// Replaces `row` with the first `channels` samples of each pixel, as `u8` or native-endian `u16`.
fn unpack(
    stored: &[u8],
    width: usize,
    bits: usize,
    colour: ColorType,
    channels: usize,
    row: &mut Vec<u8>,
) {
    row.clear();
    if bits < 8 {
        let max = (1 << bits) - 1;
        // Pillow scales 2- and 4-bit grey to 8 bits, and users choose labels by what it shows.
        let scale = if colour == ColorType::Grayscale && bits > 1 { 255 / max } else { 1 };
        let sample = |x: usize| stored[x * bits / 8] >> (8 - bits - x * bits % 8) & max;
        row.extend((0..width).map(|x| sample(x) * scale));
        return;
    }
    let to_native = |sample: &[u8; 2]| u16::from_be_bytes(*sample).to_ne_bytes();
    for pixel in stored.chunks_exact(colour.samples() * bits / 8) {
        match bits {
            8 => row.extend(&pixel[..channels]),
            _ => row.extend(pixel.as_chunks().0[..channels].iter().flat_map(to_native)),
        }
    }
}
