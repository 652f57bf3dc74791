//! A streaming bilinear resize of 8-bit RGB. Like Pillow, it resizes horizontally, rounds to 8
//! bits, and then resizes vertically.

use tilecache_protocol::Result;

#[cfg(target_arch = "x86_64")]
use super::avx2;
use super::buffer::grow_to;
use super::weights::{TriangleFilter, Weights};

/// Rows per horizontal pass: few enough to still be in the CPU cache for the vertical pass.
const ROWS_PER_PASS: usize = 32;

#[derive(Default)]
pub struct Resizer {
    horizontal: Weights,
    vertical: Weights,
    /// Source rows `first..end` after the horizontal pass, which the vertical pass still needs.
    intermediate: Vec<u8>,
    first: usize,
    end: usize,
    /// The number of output rows written so far.
    written: usize,
}

impl Resizer {
    pub fn start(&mut self, [horizontal, vertical]: [TriangleFilter; 2]) -> Result<()> {
        self.first = 0;
        self.end = 0;
        self.written = 0;
        self.horizontal.set(horizontal)?;
        self.vertical.set(vertical)
    }

    /// Consumes the next source rows, and writes every row of `out` that they complete.
    pub fn add(&mut self, mut rows: &[u8], out: &mut [u8]) -> Result<()> {
        let source_bytes = 3 * self.horizontal.filter.from;
        let row_bytes = 3 * self.horizontal.filter.to;
        // The AVX2 loop stores up to 16 bytes past the end of a row.
        let pitch = row_bytes + 16;
        while !rows.is_empty() {
            let count = ROWS_PER_PASS.min(rows.len() / source_bytes);
            let old = (self.end - self.first) * pitch;
            let intermediate = grow_to(&mut self.intermediate, old + count * pitch)?;
            resize_rows(rows, &self.horizontal, &mut intermediate[old..], pitch);
            rows = &rows[count * source_bytes..];
            self.end += count;

            let vertical = &self.vertical;
            while let Some(span) = vertical.spans.get(self.written).filter(|s| s.end <= self.end) {
                let sources = &intermediate[(span.start - self.first) * pitch..];
                let out = &mut out[self.written * row_bytes..][..row_bytes];
                sum_rows(sources, pitch, vertical.of_pixel(self.written), vertical.bits, out);
                self.written += 1;
            }
            let next = self.vertical.spans.get(self.written);
            let needed = next.map_or(self.end, |span| span.start.min(self.end));
            if needed > self.first {
                intermediate.copy_within((needed - self.first) * pitch.., 0);
                self.first = needed;
            }
        }
        Ok(())
    }
}

/// Fills `out` with the first rows of `source`, resized horizontally.
fn resize_rows(source: &[u8], weights: &Weights, out: &mut [u8], pitch: usize) {
    #[cfg(target_arch = "x86_64")]
    let done = avx2::resize_rows(source, weights, out, pitch);
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    let rows = source.as_chunks::<3>().0.chunks(weights.filter.from);
    for (row, out) in rows.zip(out.chunks_mut(pitch)).skip(done) {
        for (at, (span, out)) in weights.spans.iter().zip(out.as_chunks_mut().0).enumerate() {
            let mut sums = [1 << (weights.bits - 1); 3];
            for (pixel, &weight) in row[span.clone()].iter().zip(weights.of_pixel(at)) {
                sums = [0, 1, 2].map(|at| sums[at] + i32::from(pixel[at]) * i32::from(weight));
            }
            *out = sums.map(|sum| (sum >> weights.bits).min(255) as u8);
        }
    }
}

/// Computes one output row as the weighted sum of the first `weights.len()` rows.
fn sum_rows(rows: &[u8], pitch: usize, weights: &[i16], bits: u32, out: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    let done = avx2::sum_rows(rows, pitch, weights, bits, out);
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    for (start, out) in (done..).step_by(64).zip(out[done..].chunks_mut(64)) {
        let mut sums = [1 << (bits - 1); 64];
        for (row, &weight) in rows.chunks(pitch).zip(weights) {
            for (sum, &sample) in sums.iter_mut().zip(&row[start..][..out.len()]) {
                *sum += i32::from(weight) * i32::from(sample);
            }
        }
        for (sample, sum) in out.iter_mut().zip(sums) {
            *sample = (sum >> bits).min(255) as u8;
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
    use crate::geometry::region::Sampling;

    fn reference(source: &[u8], from: [usize; 2], to: [usize; 2]) -> Vec<u8> {
        let mut out = vec![0; to[0] * to[1] * 3];
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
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
        ) {
            let noise = |at: u64| ((at ^ seed).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40).pow(2) >> 20;
            let source: Vec<u8> = (0..(from[0] * from[1] * 3) as u64).map(|at| noise(at) as u8).collect();
            let between = [to[0], from[1]];
            let expected = reference(&reference(&source, from, between), between, to);
            let mut found = vec![0; expected.len()];
            let mut resizer = Resizer::default();
            let step = [0, 1].map(|axis| from[axis] as f64 / to[axis] as f64);
            resizer.start(TriangleFilter::for_axes(from, to, Sampling { start: [0.0; 2], step })).unwrap();
            for rows in source.chunks(band * from[0] * 3) {
                resizer.add(rows, &mut found).unwrap();
            }
            prop_assert_eq!(found, expected);
        }
    }
}
