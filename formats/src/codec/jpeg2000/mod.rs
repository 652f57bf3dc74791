//! JPEG 2000, as a bare codestream or in JP2 boxes. Only the area that is wanted is decoded.
//!
//! `plain` decodes the streams that scanners write, to OpenJPEG's pixels: `markers` and `packets`
//! find the code blocks, `block` decodes those that are needed, and `wavelet` makes samples of them.
//! Anything else goes to OpenJPEG, which alone decides what is damage.

mod block;
mod contexts;
pub mod encode;
mod markers;
mod mq;
mod openjpeg;
mod packets;
mod plain;
mod tags;
#[cfg(test)]
mod tests;
mod wavelet;

use self::markers::{CODING_STYLE, START_OF_TILE_PART};
pub use self::plain::Decoder;
use super::{Chunk, Codec, Colour, Method, Path, State, Strided, Window, colour, sized};
use crate::description::{Access, Cost};
use crate::error::{damaged, unsupported};
use crate::{Halving, Result};

pub const CODEC: Codec = Codec {
    name: "JPEG 2000",
    library: Some("OpenJPEG"),
    codes: &[33003, 33004, 33005, 34712],
    // Four bytes for each sample, and the subbands or the coded blocks.
    cost: Cost {
        access: Access::Cropped,
        stored: 0.25,
        working: 6.0,
        halved: Some(Halving::Cosited),
    },
    method: Method::Image(decode),
};

/// Start of codestream, then the SIZ marker.
pub const START: [u8; 4] = [0xFF, 0x4F, 0xFF, 0x51];
const CAPABILITIES: u8 = 0x50;
/// Bits of the SIZ segment's capabilities, and of a code block's style.
const EXTENSIONS: u8 = 0xC0;
const HIGH_THROUGHPUT: u8 = 0x40;
/// JP2's number for full-range YCbCr.
const SYCC: u8 = 18;
const MOST_INNER_TILES: u64 = 4096;

/// The body of the first box of this name, in a row of JP2 boxes, and all that follows it.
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
    let stream = if bytes.starts_with(&START) { bytes } else { find_box(bytes, b"jp2c")? };
    stream.starts_with(&START).then_some(stream)
}

/// Whether JP2 boxes say that the components are YCbCr. The TIFF tags say all else that they could.
fn is_boxed_as_ycbcr(bytes: &[u8]) -> bool {
    let colour = find_box(bytes, b"jp2h").and_then(|header| find_box(header, b"colr"));
    matches!(colour, Some([1, _, _, 0, 0, 0, SYCC, ..]))
}

/// What the main header's coding style says.
fn has_colour_transform(stream: &[u8]) -> Option<bool> {
    let mut rest = &stream[2..];
    loop {
        let &[0xFF, marker, high, low, ..] = rest else { return None };
        if marker == CODING_STYLE {
            return Some(*rest.get(8)? != 0);
        }
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?;
    }
}

/// Follows the main header and the chain of tile-parts, and says whether the stream is of the plain
/// kind of Part 1. `None` if a tile is missing from the chain: OpenJPEG would give zeros for it.
fn survey(stream: &[u8], tiles: u64) -> Option<bool> {
    let mut rest = &stream[2..];
    let mut seen = vec![false; tiles as usize];
    let mut plain = stream[6] & EXTENSIONS == 0;
    while let &[0xFF, marker @ ..0xD9, a, b, ..] = rest {
        let mut length = 2 + usize::from(u16::from_be_bytes([a, b]));
        match marker {
            CAPABILITIES => plain = false,
            CODING_STYLE => plain &= rest.get(12)? & HIGH_THROUGHPUT == 0,
            START_OF_TILE_PART => {
                let &[_, _, _, _, high, low, ref size @ ..] = rest.first_chunk::<10>()?;
                *seen.get_mut(usize::from(u16::from_be_bytes([high, low])))? = true;
                // The last part need not give its size.
                length = Some(u32::from_be_bytes(*size) as usize)
                    .filter(|&size| size > 0)
                    .unwrap_or(rest.len());
            }
            _ => {}
        }
        rest = rest.get(length..)?;
    }
    seen.iter().all(|&seen| seen).then_some(plain)
}

/// Checks the SIZ segment before OpenJPEG allocates by it. Returns the image's size, the largest
/// subsampling factor, and the number of inner tiles.
fn check_header(stream: &[u8], chunk: &Chunk) -> Result<([u32; 2], u32, u64)> {
    let cut = || damaged!("the stream is truncated in its header");
    let fixed = stream.get(..42).ok_or_else(cut)?;
    let [width, height, left, top, tile_width, tile_height] =
        std::array::from_fn(|i| u32::from_be_bytes(fixed[8..].as_chunks().0[i]));
    let count = usize::from(u16::from_be_bytes([fixed[40], fixed[41]]));
    let components = stream.get(42..42 + 3 * count).ok_or_else(cut)?.as_chunks::<3>().0;
    let bits =
        components.iter().map(|component| u32::from(component[0] & 0x7F) + 1).max().unwrap_or(0);
    chunk.check_stream([width, height], count, if bits > 16 { 32 } else { bits })?;
    let tiles = u64::from(width.div_ceil(tile_width.max(1)))
        * u64::from(height.div_ceil(tile_height.max(1)));
    if (left, top) != (0, 0) || tiles > MOST_INNER_TILES {
        return Err(unsupported!(
            "streams with an offset or over {MOST_INNER_TILES} inner tiles are not supported"
        ));
    }
    let factor = components.iter().flat_map(|component| &component[1..]).max();
    Ok(([width, height], factor.map_or(1, |&factor| factor.max(1).into()), tiles))
}

fn decode(chunk: &Chunk, state: &mut State, target: &mut Strided) -> Result<()> {
    let stream =
        codestream(chunk.bytes).ok_or_else(|| damaged!("the stream has no valid header"))?;
    let (size, factor, tiles) = check_header(stream, chunk)?;
    let encoding = chunk.encoding;
    let is_said_ycbcr = match encoding.colour {
        Colour::YCbCr => true,
        Colour::YCbCrOnce => has_colour_transform(stream) == Some(false),
        Colour::Plain | Colour::Marked => false,
    };
    let ycbcr = is_said_ycbcr || factor > 1 || is_boxed_as_ycbcr(chunk.bytes);
    let ycbcr = ycbcr && encoding.samples == 3;
    let decoded = match state.path {
        Path::Usual => state.jpeg2000.decode(stream, chunk, target),
        Path::Portable => state.jpeg2000.decode_portably(stream, chunk, target),
        Path::Library => None,
    };
    if decoded.is_some() {
        target.each_row().filter(|_| ycbcr).for_each(colour::ycbcr_to_rgb);
        return Ok(());
    }

    state.took_library = true;
    let plain =
        survey(stream, tiles).ok_or_else(|| damaged!("the stream is truncated or corrupt"))?;
    // Asked for an area, OpenJPEG leaves high-throughput blocks grey. It also skips the inner tiles
    // outside, and would miss their damage. Factors of up to 2 all divide the largest.
    let crops = plain && factor <= 2 && (tiles == 1 || chunk.sound);
    let want = if crops { chunk.under() } else { Window::of(size) };
    // Start on a chroma sample, so that the first pixel has one.
    let window =
        Window { left: want.left / factor * factor, top: want.top / factor * factor, ..want };
    let image = openjpeg::decode(stream, (window != Window::of(size)).then_some(window))?;

    let out = sized(&mut state.whole, window.area() * encoding.pixel_bytes());
    for channel in 0..encoding.samples {
        let component = image
            .component(channel, &window)
            .ok_or_else(|| damaged!("component {channel} is missing"))?;
        match encoding.sample.bytes() {
            1 => interleave(&component, &window, channel, encoding.samples, out, |v| [v as u8]),
            2 => interleave(&component, &window, channel, encoding.samples, out, |v| {
                (v as u16).to_ne_bytes()
            }),
            _ => interleave(&component, &window, channel, encoding.samples, out, i32::to_ne_bytes),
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

/// Writes one channel of `out`. Subsampled values are repeated, not interpolated, as in OpenSlide.
fn interleave<const N: usize>(
    component: &openjpeg::Component,
    window: &Window,
    channel: usize,
    channels: usize,
    out: &mut [u8],
    narrow: impl Fn(i32) -> [u8; N],
) {
    let [across, down] = component.step;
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
