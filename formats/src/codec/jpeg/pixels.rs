//! Turns a JPEG's planes into pixels, matching libjpeg's fancy upsampling and colour conversion.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::header::Header;
use super::planes::Plane;
use crate::codec::colour::{Interleaver, ROW_PADDING};
use crate::codec::{EncodedChunk, StridedRows, scratch_slice};

/// A component's values for a vector of pixels: those in even columns, then those in odd ones.
type EvenOdd<S> = [<S as Simd>::i16s; 2];

/// Writes the pixels of `chunk.window`. The planes must cover [`Header::mcu_window`].
#[simd]
pub fn write<S: Simd>(
    simd: S,
    header: &Header,
    planes: &[Plane],
    chunk: &EncodedChunk,
    buffers: &mut [Vec<u8>; 3],
    out: &mut StridedRows,
) {
    let (left, width) = (chunk.window.left as usize, chunk.window.width());
    let is_subsampled = header.subsampled(chunk.is_halved)[0];
    let interleaver = Interleaver::new(simd);
    let mut channels = buffers.each_mut().map(|row| scratch_slice(row, width + 2 * ROW_PADDING));
    for (y, out) in (chunk.window.top as usize..).zip(out.each_row()) {
        let row = |component: usize| &planes[component].row_around(left, y)[1..];
        match planes {
            [_] => out.copy_from_slice(&row(0)[..width]),
            [_, _] => {
                for (pixel, (&grey, &alpha)) in
                    out.as_chunks_mut().0.iter_mut().zip(row(0).iter().zip(row(1)))
                {
                    *pixel = [grey, alpha];
                }
            }
            _ if !is_subsampled && !header.ycbcr => {
                interleaver.interleave([row(0), row(1), row(2)], out)
            }
            _ => {
                let first = left & !1;
                let luma = &planes[0].row_around(first, y)[1..];
                let chroma =
                    is_subsampled.then(|| Upsampler::new(header, chunk, planes, [first, y]));
                let stored = |component: usize| &planes[component].row_around(first, y)[1..];
                let [blue, red] = if is_subsampled { [luma; 2] } else { [stored(1), stored(2)] };
                for x in (0..left + width - first).step_by(S::u8s::LEN) {
                    let [blue, red] = match &chroma {
                        Some(chroma) => chroma.upsample(simd, x),
                        None => [split(simd, &blue[x..]), split(simd, &red[x..])],
                    };
                    let luma = split(simd, &luma[x..]);
                    let (mut even, mut odd) =
                        ([luma[0], blue[0], red[0]], [luma[1], blue[1], red[1]]);
                    if header.ycbcr {
                        (even, odd) = (to_rgb::<S>(even), to_rgb::<S>(odd));
                    }
                    for (at, channel) in channels.iter_mut().enumerate() {
                        (even[at] | odd[at] << 8)
                            .to_bytes()
                            .store_slice(&mut channel[x..][..S::u8s::LEN]);
                    }
                }
                let [red, green, blue] = &channels;
                interleaver
                    .interleave([&red[left % 2..], &green[left % 2..], &blue[left % 2..]], out);
            }
        }
    }
}

#[inline(always)]
fn split<S: Simd>(simd: S, samples: &[u8]) -> EvenOdd<S> {
    let pairs: S::u16s = S::u8s::from_slice(simd, &samples[..S::u8s::LEN]).bitcast();
    [(pairs & 0xFF).bitcast(), (pairs >> 8).bitcast()]
}

/// The weights 1.402, 0.34414, 0.71414 and 1.772 are each an integer plus a 16-bit fraction. Each
/// fraction is split into two bytes, so that every product fits in 16 bits.
#[inline(always)]
fn to_rgb<S: Simd>([luma, blue, red]: [S::i16s; 3]) -> [S::i16s; 3] {
    let (blue, red) = (blue - 128, red - 128);
    let mut rgb = [luma + red, luma - red, luma + blue + blue];
    for (value, [of_blue, of_red]) in
        rgb.iter_mut().zip([[0i16, 26345], [-22554, 18734], [-14942, 0]])
    {
        let (low_blue, low_red) = (i16::from(of_blue as i8), i16::from(of_red as i8));
        let low = blue * low_blue + red * low_red;
        let high = blue * ((of_blue - low_blue) >> 8) + red * ((of_red - low_red) >> 8);
        *value = (*value + ((high + (low >> 8) + 128) >> 8)).clamp(0, 255);
    }
    rgb
}

/// Upsamples the chroma of a row of pixels with a triangle filter. Along each subsampled axis, a
/// pixel is 3/4 of the nearest sample and 1/4 of the next nearest. Edge samples are replicated.
struct Upsampler<'a> {
    /// Each component's nearest and next nearest row, from the sample before the first pixel's.
    rows: [[&'a [u8]; 2]; 2],
    /// The column of the first pixel's sample, and the image's last column of samples.
    first: usize,
    last: usize,
    /// For even and odd pixels.
    rounding: [i16; 2],
}

impl<'a> Upsampler<'a> {
    /// `x` must be even.
    #[inline(always)]
    fn new(header: &Header, chunk: &EncodedChunk, planes: &'a [Plane], [x, y]: [usize; 2]) -> Self {
        let last =
            |axis: usize| (header.size[axis] as usize - 1) >> (1 + u32::from(chunk.is_halved));
        let (near, far, rounding) = match header.mcu_size()[1] {
            8 => (y, y, [4, 8]),
            _ if y % 2 == 0 => (y / 2, (y / 2).saturating_sub(1), [8, 7]),
            _ => (y / 2, (y / 2 + 1).min(last(1)), [8, 7]),
        };
        let rows = |plane: &'a Plane| [plane.row_around(x / 2, near), plane.row_around(x / 2, far)];
        Self { rows: [rows(&planes[1]), rows(&planes[2])], first: x / 2, last: last(0), rounding }
    }

    /// Both components, for a vector of pixels that starts `x` after the first.
    #[inline(always)]
    fn upsample<S: Simd>(&self, simd: S, x: usize) -> [EvenOdd<S>; 2] {
        let columns = S::i16s::from_fn(simd, |at| at as i16) + (self.first + x / 2) as i16;
        let (is_first, is_last) = (columns.simd_eq(0), columns.simd_eq(self.last as i16));
        let mut components = [[columns; 2]; 2];
        for (pixels, [near, far]) in components.iter_mut().zip(self.rows) {
            let (near, far) = (&near[x / 2..][..S::u8s::LEN + 2], &far[x / 2..][..S::u8s::LEN + 2]);
            let mut sums = [columns; 3];
            for (at, sum) in sums.iter_mut().enumerate() {
                let near = S::u8s::from_slice(simd, &near[at..at + S::u8s::LEN]).widen().0;
                let far = S::u8s::from_slice(simd, &far[at..at + S::u8s::LEN]).widen().0;
                *sum = (near * 3 + far).bitcast();
            }
            let [before, own, after] = sums;
            *pixels = [
                (own * 3 + is_first.select(own, before) + self.rounding[0]) >> 4,
                (own * 3 + is_last.select(own, after) + self.rounding[1]) >> 4,
            ];
        }
        components
    }
}
