//! Separable filters in floating point, for any sample type: Gaussian blur, and resizing.
//!
//! Each source row is filtered horizontally into a ring buffer. An output row is a weighted sum of
//! the ring's rows.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16};
use tilecache_protocol::{Result, SampleType};

use super::convert::{load, store};
use super::weights::{Resize, Weights};
use super::with_simd;
use crate::buffer::{grow_aligned, grow_to};
use crate::image::{Layout, Pixels};

const LANES: usize = 16;
/// Weighted sums are computed for two vectors at a time, which hides the latency of their additions.
const RUN: usize = 2 * LANES;
/// A resize loads this many taps of a pixel at once.
const QUAD: usize = 4;

/// The buffers of the separable filters, for reuse.
#[derive(Default)]
pub struct Buffers {
    ring: RowRing,
    /// A source row with its padding.
    row: Vec<f32>,
    horizontal: Weights,
    vertical: Weights,
    /// For each output column of a resize, its first source column and its weights.
    column_starts: Vec<usize>,
    column_weights: Vec<f32>,
}

#[derive(Default)]
struct RowRing {
    values: Vec<f32>,
    /// The terms of one output row: each is a row's offset in `values`, and its weight.
    terms: Vec<(usize, f32)>,
}

/// Sets `out[n]` to the sum of `weight * values[offset + n]` over the terms.
#[inline(always)]
fn weighted_sum<S: Simd>(simd: S, values: &[f32], terms: &[(usize, f32)], out: &mut [f32]) {
    for (at, out) in out.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let values = &values[at * RUN..];
        let (mut first, mut second) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
        for &(offset, weight) in terms {
            let run = &values[offset..offset + RUN];
            first = f32x16::from_slice(simd, &run[..LANES]).mul_add(weight, first);
            second = f32x16::from_slice(simd, &run[LANES..]).mul_add(weight, second);
        }
        first.store_slice(&mut out[..LANES]);
        second.store_slice(&mut out[LANES..]);
    }
}

/// One separable filter.
trait Separable {
    /// The greatest number of consecutive source rows that an output row needs.
    fn reach(&self) -> usize;
    /// The source rows and weights of the nth output row to be computed. No later one needs fewer
    /// rows to have been read. Returns that row's place in the output.
    fn terms(&self, n: usize, terms: &mut Vec<(usize, f32)>) -> usize;
    fn filter_row<S: Simd>(&mut self, simd: S, source: &[u8], out: &mut [f32]);
}

#[inline(always)]
fn run<S: Simd>(
    simd: S,
    mut filter: impl Separable,
    source: Pixels,
    size: [usize; 2],
    ring: &mut RowRing,
    out: &mut [u8],
) -> Result<()> {
    let layout = Layout { size, ..source.layout };
    let pitch = (size[0] * layout.pixel_samples()).next_multiple_of(RUN);
    let ring_len = filter.reach().next_power_of_two();
    let values = grow_aligned(&mut ring.values, (ring_len + 1).saturating_mul(pitch))?;
    let (sums, rows) = values.split_at_mut(pitch);
    for (plane, out) in out.chunks_exact_mut(size[1] * layout.row_bytes()).enumerate() {
        let mut filtered = 0;
        for n in 0..size[1] {
            ring.terms.clear();
            let y = filter.terms(n, &mut ring.terms);
            for (row, _) in &mut ring.terms {
                while filtered <= *row {
                    let target = &mut rows[(filtered & (ring_len - 1)) * pitch..][..pitch];
                    filter.filter_row(simd, source.row(plane, filtered), target);
                    filtered += 1;
                }
                *row = (*row & (ring_len - 1)) * pitch;
            }
            weighted_sum(simd, rows, &ring.terms, sums);
            store(
                simd,
                layout.sample_type,
                sums,
                &mut out[y * layout.row_bytes()..][..layout.row_bytes()],
            );
        }
    }
    Ok(())
}

/// The index that position `at` has when an axis of `len` pixels is mirrored about its end pixels.
/// `at` must be less than `len` beyond either end.
#[inline(always)]
pub fn reflect(at: isize, len: usize) -> usize {
    let at = at.unsigned_abs();
    at.min(2 * (len - 1) - at)
}

/// The weights of a Gaussian of `taps` pixels, without those at its ends that are too small to
/// change a sample of this type.
fn gaussian(taps: usize, sigma: f64, sample_type: SampleType) -> Vec<f32> {
    let negligible = if sample_type == SampleType::U8 { 1e-4 } else { 1e-8 };
    let radius = (taps / 2).min((sigma * (-2.0 * f64::ln(negligible)).sqrt()) as usize) as isize;
    let heights = (-radius..=radius).map(|at| (-0.5 * (at as f64 / sigma).powi(2)).exp() as f32);
    let mut weights: Vec<f32> = heights.collect();
    let total: f32 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
    weights
}

struct Blur<'a> {
    layout: Layout,
    /// The horizontal weights, each with its offset in `row`.
    horizontal: Vec<(usize, f32)>,
    vertical: Vec<f32>,
    row: &'a mut [f32],
}

impl Separable for Blur<'_> {
    #[inline(always)]
    fn reach(&self) -> usize {
        self.vertical.len()
    }

    #[inline(always)]
    fn terms(&self, n: usize, terms: &mut Vec<(usize, f32)>) -> usize {
        let first = n as isize - (self.vertical.len() / 2) as isize;
        let term = |(at, &weight)| (reflect(first + at as isize, self.layout.size[1]), weight);
        terms.extend(self.vertical.iter().enumerate().map(term));
        n
    }

    #[inline(always)]
    fn filter_row<S: Simd>(&mut self, simd: S, source: &[u8], out: &mut [f32]) {
        let (pixel, radius) = (self.layout.pixel_samples(), self.horizontal.len() / 2);
        let (first, last) = (radius * pixel, (radius + self.layout.size[0] - 1) * pixel);
        load(simd, self.layout.sample_type, source, &mut self.row[first..]);
        for sample in 0..pixel {
            for distance in (1..=radius).map(|pixels| pixels * pixel) {
                self.row[first + sample - distance] = self.row[first + sample + distance];
                self.row[last + sample + distance] = self.row[last + sample - distance];
            }
        }
        weighted_sum(simd, self.row, &self.horizontal, out);
    }
}

/// Blurs with a Gaussian of `taps` pixels along x and y, mirroring the image at its edges. The
/// image must be larger than half the kernel.
pub fn blur(
    source: Pixels,
    taps: [usize; 2],
    sigma: f64,
    buffers: &mut Buffers,
    out: &mut [u8],
) -> Result<()> {
    let (layout, pixel) = (source.layout, source.layout.pixel_samples());
    let [horizontal, vertical] = taps.map(|taps| gaussian(taps, sigma, layout.sample_type));
    let row = grow_aligned(&mut buffers.row, (layout.size[0] + horizontal.len()) * pixel + RUN)?;
    let horizontal = (0..).step_by(pixel).zip(horizontal).collect();
    let filter = Blur { layout, horizontal, vertical, row };
    with_simd!(simd => run(simd, filter, source, layout.size, &mut buffers.ring, out))
}

struct Resampler<'a> {
    resize: &'a Resize,
    sample_type: SampleType,
    column_starts: &'a [usize],
    /// For each run of `LANES` columns and each quad of taps, that quad of each of the columns.
    column_weights: &'a [f32],
    quads: usize,
    vertical: &'a Weights,
    /// The source's first row in the vertical filter's numbering.
    top: usize,
    row: &'a mut [f32],
}

impl Separable for Resampler<'_> {
    #[inline(always)]
    fn reach(&self) -> usize {
        self.vertical.taps
    }

    #[inline(always)]
    fn terms(&self, n: usize, terms: &mut Vec<(usize, f32)>) -> usize {
        let pixel = self.resize.window.origin[1] + n;
        let weights = &self.vertical.exact[self.vertical.of_pixel(pixel)];
        let rows = self.vertical.spans[pixel].clone().zip(weights);
        terms.extend(rows.map(|(row, &weight)| (row - self.top, weight as f32)));
        self.resize.flipped(1, n)
    }

    #[inline(always)]
    fn filter_row<S: Simd>(&mut self, simd: S, source: &[u8], out: &mut [f32]) {
        load(simd, self.sample_type, source, self.row);
        let starts = self.column_starts.as_chunks::<LANES>().0.iter();
        let runs = starts.zip(self.column_weights.chunks_exact(self.quads * QUAD * LANES));
        for ((starts, weights), out) in runs.zip(out.chunks_exact_mut(LANES)) {
            // Each vector has four partial sums for each of four columns.
            let mut sums = [f32x16::splat(simd, 0.0); QUAD];
            for (quad, weights) in weights.as_chunks::<{ QUAD * LANES }>().0.iter().enumerate() {
                let row = &self.row[QUAD * quad..];
                for (at, sum) in sums.iter_mut().enumerate() {
                    let mut taps = [f32x4::splat(simd, 0.0); QUAD];
                    for (taps, &start) in taps.iter_mut().zip(&starts[QUAD * at..]) {
                        *taps = f32x4::from_slice(simd, &row[start..start + QUAD]);
                    }
                    let taps = taps[0].combine(taps[1]).combine(taps[2].combine(taps[3]));
                    *sum = taps
                        .mul_add(f32x16::from_slice(simd, &weights[LANES * at..][..LANES]), *sum);
                }
            }
            let total = add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3]));
            // 8-bit RGB saturates between the passes, which matters where a bicubic filter rings.
            let is_8_bit = self.sample_type == SampleType::U8;
            if is_8_bit { total.clamp(0.0, 255.0) } else { total }.store_slice(out);
        }
    }
}

/// Adds each pair of neighbouring lanes, of `first` and then of `second`.
#[inline(always)]
fn add_pairs<S: Simd>(first: f32x16<S>, second: f32x16<S>) -> f32x16<S> {
    let (even, odd) = first.deinterleave(second);
    even + odd
}

/// Resizes planar pixels, which must be those of [`Resize::source`].
pub fn resize(
    source: Pixels,
    resize: &Resize,
    buffers: &mut Buffers,
    out: &mut [u8],
) -> Result<()> {
    let Buffers { ring, row, horizontal, vertical, column_starts, column_weights } = buffers;
    with_simd!(_ => horizontal.set(resize.filters[0]).and(vertical.set(resize.filters[1])))?;
    let ([left, top], width) = (resize.source().origin, resize.window.size[0]);
    let quads = horizontal.taps.div_ceil(QUAD);
    let column_starts = grow_to(column_starts, width.next_multiple_of(LANES))?;
    let column_weights = grow_aligned(column_weights, column_starts.len() * quads * QUAD)?;
    column_weights.fill(0.0);
    for (at, start) in column_starts.iter_mut().enumerate() {
        let pixel = resize.window.origin[0] + resize.flipped(0, at.min(width - 1));
        *start = horizontal.spans[pixel].start - left;
        for (tap, &weight) in horizontal.exact[horizontal.of_pixel(pixel)].iter().enumerate() {
            let quad = (at / LANES * quads + tap / QUAD) * LANES + at % LANES;
            column_weights[quad * QUAD + tap % QUAD] = weight as f32;
        }
    }
    let row = grow_aligned(row, source.layout.size[0] + quads * QUAD)?;
    // The padding is multiplied by zero, so it must not be an earlier image's infinity.
    row.fill(0.0);
    let sample_type = source.layout.sample_type;
    let filter =
        Resampler { resize, sample_type, column_starts, column_weights, quads, vertical, top, row };
    with_simd!(simd => run(simd, filter, source, resize.window.size, ring, out))
}
