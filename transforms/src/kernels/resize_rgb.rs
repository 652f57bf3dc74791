//! A streaming resize of 8-bit RGB in fixed point. Like Pillow, it resizes horizontally, rounds to
//! 8 bits, and then resizes vertically.

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, u8x64, u16x32, u32x16};
use fearless_simd_macros::simd;
use tilecache_protocol::Result;

use super::fixed_point::{pack, transpose_blocks};
use super::resize_rgb_rows::{Columns, PADDING, ROWS, weigh};
use super::weights::{Resize, Weights};
use super::with_simd;
use crate::buffer::{grow_aligned, grow_to};
use crate::image::Pixels;

const VECTOR_BYTES: usize = 64;

/// Resizes interleaved 8-bit RGB, whose rows may arrive in several parts. Reusing a resizer saves
/// its allocations, and its weights while the filters stay the same.
#[derive(Default)]
pub struct RgbResizer {
    resize: Resize,
    horizontal: Weights,
    vertical: Weights,
    columns: Columns,
    /// A ring buffer of the latest source rows after the horizontal pass.
    ring: Vec<u8>,
    /// Copies of source rows that are too close to their buffer's end to load whole blocks from.
    padded_rows: Vec<u8>,
    /// The source's first row in the filter's numbering, and the number of rows consumed since.
    top: usize,
    consumed: usize,
    /// The number of output rows written so far.
    written: usize,
}

impl RgbResizer {
    /// Prepares for the rows of [`Resize::source`].
    pub fn start(&mut self, resize: &Resize) -> Result<()> {
        with_simd!(simd => {
            self.horizontal.set(resize.filters[0])?;
            self.vertical.set(resize.filters[1])?;
            self.columns.set(simd, resize, &self.horizontal)
        })?;
        let top = resize.source().origin[1];
        (self.resize, self.top, self.consumed, self.written) = (*resize, top, 0, 0);
        Ok(())
    }

    /// Consumes the next source rows, and writes every row of `out` that they complete.
    pub fn add(&mut self, rows: Pixels, out: &mut [u8]) -> Result<()> {
        with_simd!(simd => add_rows(simd, self, rows, out))
    }
}

#[simd]
fn add_rows<S: Simd>(
    simd: S,
    resizer: &mut RgbResizer,
    rows: Pixels,
    out: &mut [u8],
) -> Result<()> {
    let RgbResizer { resize, horizontal, vertical, columns, .. } = resizer;
    let [width, height] = resize.window.size;
    let pitch = (3 * width + PADDING).next_multiple_of(VECTOR_BYTES);
    let ring_len = (vertical.taps + ROWS).next_power_of_two();
    let ring = grow_aligned(&mut resizer.ring, ring_len.saturating_mul(pitch))?;
    let loaded = rows.layout.row_bytes() + 3 * horizontal.taps + PADDING;
    let padded_rows = grow_to(&mut resizer.padded_rows, ROWS * loaded)?;

    for first in (0..rows.layout.size[1]).step_by(ROWS) {
        let count = ROWS.min(rows.layout.size[1] - first);
        let mut sources: [&[u8]; ROWS] = [&[]; ROWS];
        for (at, padded) in padded_rows.chunks_exact_mut(loaded).enumerate() {
            let row = rows.row_and_rest(0, first + at.min(count - 1));
            if row.len() < loaded {
                padded[..row.len()].copy_from_slice(row);
            }
            sources[at] = row.get(..loaded).unwrap_or(padded);
        }
        let targets = [0, 1, 2, 3].map(|at| ((resizer.consumed + at) & (ring_len - 1)) * pitch);
        let targets = ring.get_disjoint_mut(targets.map(|start| start..start + pitch));
        let targets = targets.expect("the ring has more rows than a pass");
        columns.resize(simd, sources, targets);
        resizer.consumed += count;

        while resizer.written < height {
            let pixel = resize.window.origin[1] + resizer.written;
            let span = &vertical.spans[pixel];
            if span.end > resizer.top + resizer.consumed {
                break;
            }
            let sources = RingRows { ring, pitch, ring_len, first: span.start - resizer.top };
            let weights = vertical.fixed[vertical.of_pixel(pixel)].as_chunks().0;
            let out = &mut out[resize.flipped(1, resizer.written) * 3 * width..][..3 * width];
            match *weights {
                [a] => sum_rows(simd, sources, &[a], vertical.bits, out),
                [a, b] => sum_rows(simd, sources, &[a, b], vertical.bits, out),
                _ => sum_rows(simd, sources, weights, vertical.bits, out),
            }
            resizer.written += 1;
        }
    }
    Ok(())
}

/// Consecutive rows of a ring buffer of `ring_len` rows, which is a power of two.
#[derive(Clone, Copy)]
struct RingRows<'a> {
    ring: &'a [u8],
    pitch: usize,
    ring_len: usize,
    first: usize,
}

impl RingRows<'_> {
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, row: usize, start: usize) -> u32x16<S> {
        let row =
            &self.ring[((self.first + row) & (self.ring_len - 1)) * self.pitch..][..self.pitch];
        u8x64::from_slice(simd, &row[start..][..VECTOR_BYTES]).bitcast()
    }
}

/// The vertical pass: computes one output row as a weighted sum of pairs of rows.
#[inline(always)]
fn sum_rows<S: Simd>(simd: S, rows: RingRows, weights: &[[i16; 2]], bits: u32, out: &mut [u8]) {
    for start in (0..out.len()).step_by(VECTOR_BYTES) {
        // The last vector overlaps the one before it, if the row is long enough.
        let start = start.min(out.len().saturating_sub(VECTOR_BYTES));
        // `sums[n]` is for byte n of each 32-bit lane.
        let mut sums = [i32x16::splat(simd, 1 << (bits - 1)); 4];
        for (pair, &weights) in weights.iter().enumerate() {
            let (upper, lower) =
                (rows.load(simd, 2 * pair, start), rows.load(simd, 2 * pair + 1, start));
            let low: u16x32<S> = (upper & 0xFFFF | lower << 16).bitcast();
            let high: u16x32<S> = (upper >> 16 | lower & 0xFFFF_0000).bitcast();
            sums[0] += weigh(simd, (low & 0xFF).to_bytes(), weights);
            sums[1] += weigh(simd, (low >> 8).to_bytes(), weights);
            sums[2] += weigh(simd, (high & 0xFF).to_bytes(), weights);
            sums[3] += weigh(simd, (high >> 8).to_bytes(), weights);
        }
        let bytes = transpose_blocks(simd, pack(simd, sums, bits));
        match out.get_mut(start..start + VECTOR_BYTES) {
            Some(out) => bytes.store_slice(out),
            None => out.copy_from_slice(&bytes.to_array()[..out.len()]),
        }
    }
}

#[cfg(test)]
mod tests {
    use fast_image_resize::images::{TypedImage, TypedImageRef};
    use fast_image_resize::pixels::U8x3;
    use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::{Content, Filter, Kernel, Layout, Rect, SampleType};

    fn reference(source: &[u8], from: [usize; 2], to: [usize; 2], filter: FilterType) -> Vec<u8> {
        let mut out = vec![0; to[0] * to[1] * 3];
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
        let source = TypedImageRef::<U8x3>::from_buffer(from[0] as u32, from[1] as u32, source);
        let target = TypedImage::<U8x3>::from_buffer(to[0] as u32, to[1] as u32, &mut out);
        let mut resizer = fast_image_resize::Resizer::new();
        resizer.resize_typed(&source.unwrap(), &mut target.unwrap(), &options).unwrap();
        out
    }

    proptest! {
        #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn resizing_in_bands_matches_fast_image_resize(
            from in prop_oneof![[1..150usize, 1..150usize], [1..9usize, 60..6000usize], [60..6000usize, 1..9usize]],
            to in [1..70usize, 1..70usize],
            band in 1..200usize,
            seed: u64,
            is_bicubic: bool,
        ) {
            let noise = |at: u64| ((at ^ seed).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40).pow(2) >> 20;
            let source: Vec<u8> = (0..(from[0] * from[1] * 3) as u64).map(|at| noise(at) as u8).collect();
            let between = [to[0], from[1]];
            let (kernel, filter) = if is_bicubic { (Kernel::Bicubic, FilterType::CatmullRom) } else { (Kernel::Bilinear, FilterType::Bilinear) };
            let expected = reference(&reference(&source, from, between, filter), between, to, filter);
            let mut found = vec![0; expected.len()];
            let mut resizer = RgbResizer::default();
            let filters = [0, 1].map(|axis| Filter::new(kernel, from[axis], to[axis]));
            resizer.start(&Resize { filters, window: Rect::whole(to), flips: [false; 2] }).unwrap();
            for rows in source.chunks(band * from[0] * 3) {
                let layout = Layout::new([from[0], rows.len() / 3 / from[0]], 3, SampleType::U8, Content::Rgb);
                resizer.add(Pixels::new(rows, layout).unwrap(), &mut found).unwrap();
            }
            prop_assert_eq!(found, expected);
        }
    }
}
