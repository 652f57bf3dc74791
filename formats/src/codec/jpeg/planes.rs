//! Turns a JPEG's component planes into pixels, matching libjpeg's fancy upsampling and colour
//! conversion. The loops are written for the compiler to vectorise.

use super::header::Header;
use crate::codec::colour::interleave;
use crate::codec::{EncodedChunk, StridedRows, scratch_slice};

/// One component's samples, starting at the top left of the first decoded MCU.
#[derive(Default)]
pub struct Plane {
    pub samples: Vec<u8>,
    pub pitch: usize,
    /// The samples along one side of a block: 8, or 4 at half resolution.
    pub block_side: usize,
    /// The position of the first sample in the whole component.
    pub origin: [usize; 2],
}

impl Plane {
    #[inline(always)]
    fn row(&self, y: usize, left: usize, right: usize) -> &[u8] {
        &self.samples[(y - self.origin[1]) * self.pitch + left - self.origin[0]..][..right - left]
    }
}

#[derive(Default)]
pub struct RowBuffers {
    sums: Vec<u16>,
    chroma: [Vec<u8>; 2],
    colours: [Vec<u8>; 3],
}

/// Writes the pixels of `chunk.window`. The planes must cover [`Header::mcu_window`].
#[inline(always)]
pub fn to_pixels(
    header: &Header,
    planes: &[Plane],
    chunk: &EncodedChunk,
    rows: &mut RowBuffers,
    out: &mut StridedRows,
) {
    let window = &chunk.window;
    let left = window.left as usize;
    let right = window.right as usize;
    for (y, out) in (window.top as usize..).zip(out.each_row()) {
        let first = planes[0].row(y, left, right);
        if let [_, alpha] = planes {
            let pairs = first.iter().zip(alpha.row(y, left, right));
            for (pixel, (&grey, &alpha)) in out.as_chunks_mut().0.iter_mut().zip(pairs) {
                *pixel = [grey, alpha];
            }
            continue;
        }
        let [_, second, third] = planes else {
            out.copy_from_slice(first);
            continue;
        };
        let RowBuffers { sums, chroma: [blue, red], colours } = rows;
        let (second, third) = if header.subsampled(chunk.is_halved) == [false; 2] {
            (second.row(y, left, right), third.row(y, left, right))
        } else {
            (
                upsample(header, second, y, chunk, sums, blue),
                upsample(header, third, y, chunk, sums, red),
            )
        };
        if header.ycbcr {
            let [red, green, blue] = colours;
            let count = first.len();
            let red = scratch_slice(red, count);
            let green = scratch_slice(green, count);
            let blue = scratch_slice(blue, count);
            let second = &second[..count];
            let third = &third[..count];
            for x in 0..count {
                (red[x], green[x], blue[x]) = to_rgb(first[x], second[x], third[x]);
            }
            interleave(red, green, blue, out);
        } else {
            interleave(first, second, third, out);
        }
    }
}

/// The weights 1.402, 0.34414, 0.71414 and 1.772 are each an integer plus a 16-bit fraction.
#[inline(always)]
fn to_rgb(luma: u8, blue: u8, red: u8) -> (u8, u8, u8) {
    let luma = i16::from(luma);
    let blue = i16::from(blue) - 128;
    let red = i16::from(red) - 128;
    let high = |value: i16, weight: i16| ((i32::from(value) * i32::from(weight)) >> 16) as i16;
    let green = (i32::from(blue) * -22554 + i32::from(red) * 18734 + 32768) >> 16;
    (
        (luma + red + ((high(2 * red, 26345) + 1) >> 1)).clamp(0, 255) as u8,
        (luma - red + green as i16).clamp(0, 255) as u8,
        (luma + 2 * blue + ((high(2 * blue, -14942) + 1) >> 1)).clamp(0, 255) as u8,
    )
}

/// Upsamples the chroma for pixel row `y` with a triangle filter. Along each subsampled axis, a
/// pixel is 3/4 of the nearest sample and 1/4 of the next nearest. Edge samples are replicated.
#[inline(always)]
fn upsample<'a>(
    header: &Header,
    plane: &Plane,
    y: usize,
    chunk: &EncodedChunk,
    sums: &mut Vec<u16>,
    out: &'a mut Vec<u8>,
) -> &'a [u8] {
    let window = &chunk.window;
    let [last_x, last_y] =
        header.size.map(|side| (side as usize - 1) / (2 << u32::from(chunk.is_halved)));
    let neighbour = |at: usize, last: usize| match at % 2 {
        0 => (at / 2).saturating_sub(1),
        _ => (at / 2 + 1).min(last),
    };
    let (near, far, rounding) = match header.mcu_size()[1] {
        8 => (y, y, [4, 8]),
        _ => (y / 2, neighbour(y, last_y), [8, 7]),
    };
    let left = window.left as usize;
    let last = window.right as usize - 1;
    let (start, end) =
        (neighbour(left, last_x).min(left / 2), neighbour(last, last_x).max(last / 2) + 1);
    // The extra sum at each end replicates the image's edge, or feeds a pixel outside the window.
    let count = end - start;
    sums.resize(count + 2, 0);
    let columns = plane.row(near, start, end).iter().zip(plane.row(far, start, end));
    for (sum, (&near, &far)) in sums[1..].iter_mut().zip(columns) {
        *sum = 3 * u16::from(near) + u16::from(far);
    }
    (sums[0], sums[count + 1]) = (sums[1], sums[count]);
    let out = scratch_slice(out, 2 * count);
    let neighbours = sums.iter().zip(&sums[1..]).zip(&sums[2..]);
    for (two, ((&before, &own), &after)) in out.as_chunks_mut().0.iter_mut().zip(neighbours) {
        *two = [
            ((3 * own + before + rounding[0]) >> 4) as u8,
            ((3 * own + after + rounding[1]) >> 4) as u8,
        ];
    }
    &out[left - 2 * start..][..window.width()]
}
