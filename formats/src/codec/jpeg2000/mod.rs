//! JPEG 2000, as a raw codestream or in JP2 boxes. Only the requested window is decoded.
//!
//! `partial` decodes the codestreams that scanners write, with the same pixels as OpenJPEG.
//! `markers` and `packets` locate the code blocks, `code_block` decodes the needed ones, `wavelet`
//! turns their coefficients into samples, and `pixels` interleaves those. Any other codestream goes
//! to OpenJPEG, which alone decides whether it is damaged.

mod code_block;
mod contexts;
pub mod encode;
mod markers;
mod mq;
mod neighbours;
mod openjpeg;
mod packets;
mod partial;
mod passes;
mod pixels;
mod tag_tree;
#[cfg(test)]
mod tests;
mod wavelet;

use self::markers::{COD, SOT};
pub use self::partial::Decoder;
use super::{
    Codec, CodecState, ColourHint, DecodeFn, DecodePath, EncodedChunk, StridedRows, Window, colour,
    scratch_slice,
};
use crate::description::{Access, ReadCost};
use crate::error::{damaged, unsupported};
use crate::{Halving, Result};

/// The longest side of a code block that the partial decoder handles.
const MAX_BLOCK_SIDE: usize = 64;
/// The bit of a decoded coefficient that makes it negative. The others are twice its magnitude.
const SIGN_BIT: u32 = 1 << 31;

pub const CODEC: Codec = Codec {
    name: "JPEG 2000",
    library: Some("OpenJPEG"),
    codes: &[33003, 33004, 33005, 34712],
    // Working memory: four bytes per sample, plus the subbands or the compressed code blocks.
    cost: ReadCost {
        access: Access::Cropped,
        stored_ratio: 0.25,
        working_ratio: 6.0,
        halving: Some(Halving::Cosited),
    },
    method: DecodeFn::Image(decode),
};

/// The SOC and SIZ markers, with which every codestream starts.
pub const CODESTREAM_START: [u8; 4] = [0xFF, 0x4F, 0xFF, 0x51];
const CAP: u8 = 0x50;
/// The bits in the high byte of Rsiz that signal Part 2 extensions and HTJ2K.
const RSIZ_EXTENSIONS: u8 = 0xC0;
/// The bit in the COD segment's code block style that signals HTJ2K.
const HIGH_THROUGHPUT: u8 = 0x40;
/// The enumerated colour space for full-range YCbCr in a JP2 `colr` box.
const SYCC: u8 = 18;
/// The 9/7 wavelet, in a COD segment.
const IRREVERSIBLE: u8 = 0;
const MAX_TILES: u64 = 4096;

/// Finds the first JP2 box of type `name`, and returns everything from the start of its body.
fn find_box<'a>(mut bytes: &'a [u8], name: &[u8; 4]) -> Option<&'a [u8]> {
    loop {
        let (length, rest) = bytes.split_first_chunk()?;
        bytes = match (u32::from_be_bytes(*length), rest.starts_with(name)) {
            (1, true) => return bytes.get(16..),
            (_, true) => return bytes.get(8..),
            (length @ 8.., false) => bytes.get(length as usize..)?,
            _ => return None,
        };
    }
}

fn codestream(bytes: &[u8]) -> Option<&[u8]> {
    let stream =
        if bytes.starts_with(&CODESTREAM_START) { bytes } else { find_box(bytes, b"jp2c")? };
    stream.starts_with(&CODESTREAM_START).then_some(stream)
}

/// Whether the JP2 boxes declare YCbCr. TIFF tags supply everything else that the boxes hold.
fn jp2_declares_ycbcr(bytes: &[u8]) -> bool {
    let colour = find_box(bytes, b"jp2h").and_then(|header| find_box(header, b"colr"));
    matches!(colour, Some([1, _, _, 0, 0, 0, SYCC, ..]))
}

/// The fixed part of the main header's COD segment, from its marker on.
fn coding_style(stream: &[u8]) -> Option<&[u8; 14]> {
    let mut rest = &stream[2..];
    loop {
        let &[0xFF, marker, high, low, ..] = rest else { return None };
        if marker == COD {
            return rest.first_chunk();
        }
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?;
    }
}

/// Whether the main header enables the multiple component transform.
fn has_colour_transform(stream: &[u8]) -> Option<bool> {
    Some(coding_style(stream)?[8] != 0)
}

/// The area that OpenJPEG must decode for the pixels of `want` to be those of the whole image.
/// `factor` is the largest subsampling factor.
fn decode_area(stream: &[u8], want: Window, size: [u32; 2], factor: u32) -> Window {
    // OpenJPEG widens an area by 3 samples of each subband, but the 9/7 wavelet reaches up to 4.
    let margin = match coding_style(stream) {
        Some(&[.., levels, _, _, _, IRREVERSIBLE]) => factor << levels.min(20),
        _ => 0,
    };
    // The area is aligned to a chroma sample, so that its first pixel has one.
    let start = |edge: u32| edge.saturating_sub(margin) / factor * factor;
    Window {
        left: start(want.left),
        top: start(want.top),
        right: size[0].min(want.right + margin),
        bottom: size[1].min(want.bottom + margin),
    }
}

/// Scans the main header and tile-parts, and returns whether the codestream uses only Part 1.
/// `None` if it is malformed or lacks a tile, which OpenJPEG would silently fill with zeros.
fn scan_tile_parts(stream: &[u8], tiles: u64) -> Option<bool> {
    let mut rest = &stream[2..];
    let mut seen = vec![false; tiles as usize];
    let mut is_part_1 = stream[6] & RSIZ_EXTENSIONS == 0;
    while let &[0xFF, marker @ ..0xD9, a, b, ..] = rest {
        let mut length = 2 + usize::from(u16::from_be_bytes([a, b]));
        match marker {
            CAP => is_part_1 = false,
            COD => is_part_1 &= rest.get(12)? & HIGH_THROUGHPUT == 0,
            SOT => {
                let &[_, _, _, _, high, low, ref size @ ..] = rest.first_chunk::<10>()?;
                *seen.get_mut(usize::from(u16::from_be_bytes([high, low])))? = true;
                // The last tile-part may give a length (Psot) of zero.
                let size = u32::from_be_bytes(*size) as usize;
                length = if size > 0 { size } else { rest.len() };
            }
            _ => {}
        }
        rest = rest.get(length..)?;
    }
    seen.iter().all(|&seen| seen).then_some(is_part_1)
}

/// Validates the SIZ segment before OpenJPEG allocates memory from it. Returns the image size, the
/// largest subsampling factor, and the number of JPEG 2000 tiles.
fn check_header(stream: &[u8], chunk: &EncodedChunk) -> Result<([u32; 2], u32, u64)> {
    let truncated = || damaged!("the stream is truncated in its header");
    let fixed = stream.get(..42).ok_or_else(truncated)?;
    let [width, height, left, top, tile_width, tile_height] =
        std::array::from_fn(|i| u32::from_be_bytes(fixed[8..].as_chunks().0[i]));
    let count = usize::from(u16::from_be_bytes([fixed[40], fixed[41]]));
    let components = stream.get(42..42 + 3 * count).ok_or_else(truncated)?.as_chunks::<3>().0;
    let bits =
        components.iter().map(|component| u32::from(component[0] & 0x7F) + 1).max().unwrap_or(0);
    chunk.check_stream([width, height], count, if bits > 16 { 32 } else { bits })?;
    let tiles = u64::from(width.div_ceil(tile_width.max(1)))
        * u64::from(height.div_ceil(tile_height.max(1)));
    if (left, top) != (0, 0) || tiles > MAX_TILES {
        return Err(unsupported!(
            "streams with an offset or over {MAX_TILES} inner tiles are not supported"
        ));
    }
    let factor = components.iter().flat_map(|component| &component[1..]).max();
    Ok(([width, height], factor.map_or(1, |&factor| factor.max(1).into()), tiles))
}

fn decode(chunk: &EncodedChunk, state: &mut CodecState, target: &mut StridedRows) -> Result<()> {
    let stream =
        codestream(chunk.bytes).ok_or_else(|| damaged!("the stream has no valid header"))?;
    let (size, factor, tiles) = check_header(stream, chunk)?;
    let encoding = chunk.encoding;
    let is_declared_ycbcr = match encoding.colour {
        ColourHint::YCbCr => true,
        ColourHint::YCbCrUnlessRgb => has_colour_transform(stream) == Some(false),
        ColourHint::AsStored | ColourHint::FromMarkers => false,
    };
    let ycbcr = is_declared_ycbcr || factor > 1 || jp2_declares_ycbcr(chunk.bytes);
    let ycbcr = ycbcr && encoding.samples == 3;
    let decoded = match state.path {
        DecodePath::Partial(level) => state.jpeg2000.decode(level, stream, chunk, ycbcr, target),
        DecodePath::Library => None,
    };
    if decoded.is_some() {
        return Ok(());
    }

    state.used_library = true;
    let is_part_1 = scan_tile_parts(stream, tiles)
        .ok_or_else(|| damaged!("the stream is truncated or corrupt"))?;
    // Decode only the window where that is safe. Given a decode area, OpenJPEG leaves HTJ2K code
    // blocks grey, and misses damage in the tiles that it skips. With subsampling of at most 2,
    // every component's factor divides the largest.
    let crops = is_part_1 && factor <= 2 && (tiles == 1 || chunk.is_verified);
    let window = match crops {
        true => decode_area(stream, chunk.source_window(), size, factor),
        false => Window::of(size),
    };
    let image = openjpeg::decode(stream, (window != Window::of(size)).then_some(window))?;

    let out = scratch_slice(&mut state.whole, window.area() * encoding.pixel_bytes());
    for channel in 0..encoding.samples {
        let missing = || damaged!("component {channel} is missing");
        let plane = image.component(channel, &window).ok_or_else(missing)?;
        let channels = encoding.samples;
        match encoding.sample.bytes() {
            1 => interleave(&plane, &window, channel, channels, out, |v| [v as u8]),
            2 => interleave(&plane, &window, channel, channels, out, |v| (v as u16).to_ne_bytes()),
            _ => interleave(&plane, &window, channel, channels, out, i32::to_ne_bytes),
        }
    }
    if ycbcr {
        if encoding.sample.bytes() != 1 {
            return Err(unsupported!("YCbCr of more than 8 bits is not supported"));
        }
        colour::ycbcr_to_rgb(out);
    }
    target.copy_from(out, &window, chunk);
    Ok(())
}

/// Writes one channel of `out`. As in OpenSlide, subsampled values are repeated, not interpolated.
fn interleave<const N: usize>(
    component: &openjpeg::Component,
    window: &Window,
    channel: usize,
    channels: usize,
    out: &mut [u8],
    narrow: impl Fn(i32) -> [u8; N],
) {
    let [across, down] = component.subsampling;
    for (y, row) in
        out.as_chunks_mut::<N>().0.chunks_exact_mut(window.width() * channels).enumerate()
    {
        let values = &component.values[y / down * component.width..][..component.width];
        if across == 1 {
            row.chunks_exact_mut(channels)
                .zip(values)
                .for_each(|(pixel, &value)| pixel[channel] = narrow(value));
        } else {
            for (pixels, &value) in row.chunks_mut(channels * across).zip(values) {
                pixels.chunks_exact_mut(channels).for_each(|pixel| pixel[channel] = narrow(value));
            }
        }
    }
}
