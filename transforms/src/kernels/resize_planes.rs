//! Resizes planar images of any sample type, in floating point.
//!
//! Each source row is resized horizontally into a ring buffer. An output row is a weighted sum of
//! the ring's rows.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16};
use fearless_simd_macros::simd;
use tilecache_protocol::{Result, SampleType};

use super::convert::{load, store};
use super::weighted_sum::{LANES, weighted_sum};
use super::weights::{Resize, Weights};
use super::with_simd;
use crate::buffer::{grow_aligned, grow_to};
use crate::image::Pixels;

/// The horizontal pass loads this many taps of a pixel at once.
const QUAD: usize = 4;

/// Resizes planes whose rows may arrive in several parts. Reusing a resizer saves its allocations,
/// and its weights while the filters stay the same.
#[derive(Default)]
pub struct PlaneResizer {
    resize: Resize,
    horizontal: Weights,
    vertical: Weights,
    /// For each output column, its first source column.
    column_starts: Vec<usize>,
    /// For each run of `LANES` columns and each quad of taps, that quad of each of the columns.
    column_weights: Vec<f32>,
    /// An output row, the ring buffer of each plane, and a source row.
    rows: Vec<f32>,
    /// The next source row to arrive, in the filter's numbering.
    next_row: usize,
    /// The number of output rows written so far.
    written: usize,
}

impl PlaneResizer {
    /// Prepares for the rows of [`Resize::source`].
    pub fn start(&mut self, resize: &Resize) -> Result<()> {
        let [left, top] = resize.source().origin;
        (self.resize, self.next_row, self.written) = (*resize, top, 0);
        with_simd!(simd => set_weights(simd, self, left))
    }

    /// Consumes the next rows of each plane, and writes every row of `out` that they complete.
    pub fn add(&mut self, rows: Pixels, out: &mut [u8]) -> Result<()> {
        with_simd!(simd => add_rows(simd, self, rows, out))
    }
}

#[simd]
fn set_weights<S: Simd>(_: S, resizer: &mut PlaneResizer, left: usize) -> Result<()> {
    let PlaneResizer { resize, horizontal, vertical, column_starts, column_weights, .. } = resizer;
    horizontal.set(resize.filters[0])?;
    vertical.set(resize.filters[1])?;
    let width = resize.window.size[0];
    let (pitch, quads) = (width.next_multiple_of(LANES), horizontal.taps.div_ceil(QUAD));
    let starts = grow_to(column_starts, pitch)?;
    let weights = grow_aligned(column_weights, pitch * quads * QUAD)?;
    weights.fill(0.0);
    for (at, start) in starts.iter_mut().enumerate() {
        let pixel = resize.window.origin[0] + resize.flipped(0, at.min(width - 1));
        *start = horizontal.spans[pixel].start - left;
        for (tap, &weight) in horizontal.exact[horizontal.of_pixel(pixel)].iter().enumerate() {
            let quad = (at / LANES * quads + tap / QUAD) * LANES + at % LANES;
            weights[quad * QUAD + tap % QUAD] = weight as f32;
        }
    }
    Ok(())
}

#[simd]
fn add_rows<S: Simd>(
    simd: S,
    resizer: &mut PlaneResizer,
    source: Pixels,
    out: &mut [u8],
) -> Result<()> {
    let PlaneResizer { resize, horizontal, vertical, column_starts, column_weights, rows, .. } =
        resizer;
    let [width, height] = resize.window.size;
    let (pitch, quads) = (width.next_multiple_of(LANES), horizontal.taps.div_ceil(QUAD));
    let starts = &column_starts[..pitch];
    let weights = grow_aligned(column_weights, pitch * quads * QUAD)?;

    let (sample_type, ring_len) = (source.layout.sample_type, vertical.taps.next_power_of_two());
    let ring_floats = source.layout.channels * ring_len * pitch;
    let rows = grow_aligned(rows, pitch + ring_floats + source.layout.size[0] + quads * QUAD)?;
    let (sums, rows) = rows.split_at_mut(pitch);
    let (rings, loaded) = rows.split_at_mut(ring_floats);
    let offset_of = |row: usize| (row & (ring_len - 1)) * pitch;
    let (row_bytes, mut terms) = (width * sample_type.bytes(), Vec::new());
    let (top, first) = (resizer.next_row, resizer.written);
    let end = top + source.layout.size[1];
    let planes = out.chunks_exact_mut(height * row_bytes).zip(rings.chunks_mut(ring_len * pitch));
    for (plane, (out, ring)) in planes.enumerate() {
        let mut next = top;
        for (y, pixel) in resize.window.range(1).enumerate().skip(first) {
            let span = vertical.spans[pixel].clone();
            for row in next.max(span.start)..span.end.min(end) {
                load(simd, sample_type, source.row(plane, row - top), loaded);
                resize_row(simd, loaded, starts, weights, sample_type, &mut ring[offset_of(row)..]);
            }
            if span.end > end {
                break;
            }
            next = next.max(span.end);
            let own = &vertical.exact[vertical.of_pixel(pixel)];
            terms.clear();
            terms.extend(span.zip(own).map(|(row, &weight)| (offset_of(row), weight as f32)));
            weighted_sum(simd, ring, &terms, sums);
            store(simd, sample_type, &sums[..width], &mut out[resize.flipped(1, y) * row_bytes..]);
            resizer.written = y + 1;
        }
    }
    resizer.next_row = end;
    Ok(())
}

#[simd]
fn resize_row<S: Simd>(
    simd: S,
    row: &[f32],
    starts: &[usize],
    weights: &[f32],
    sample_type: SampleType,
    out: &mut [f32],
) {
    let starts = starts.as_chunks::<LANES>().0;
    let runs = starts.iter().zip(weights.chunks_exact(weights.len() / starts.len()));
    for ((starts, weights), out) in runs.zip(out.chunks_exact_mut(LANES)) {
        // Each vector has four partial sums for each of four columns.
        let mut sums = [f32x16::splat(simd, 0.0); QUAD];
        for (quad, weights) in weights.as_chunks::<{ QUAD * LANES }>().0.iter().enumerate() {
            let row = &row[QUAD * quad..];
            // No start exceeds `last`. Saying so lets the compiler drop the bounds checks.
            let last = row.len().checked_sub(QUAD).expect("the row is padded");
            for (at, sum) in sums.iter_mut().enumerate() {
                let mut taps = [f32x4::splat(simd, 0.0); QUAD];
                for (taps, &start) in taps.iter_mut().zip(&starts[QUAD * at..]) {
                    *taps = f32x4::from_slice(simd, &row[start.min(last)..][..QUAD]);
                }
                let taps = taps[0].combine(taps[1]).combine(taps[2].combine(taps[3]));
                let weights = f32x16::from_slice(simd, &weights[LANES * at..][..LANES]);
                // A NaN or an infinity beyond a pixel's filter would survive a weight of zero.
                let taps = weights.simd_eq(0.0).select(weights, taps);
                *sum = taps.mul_add(weights, *sum);
            }
        }
        let total = add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3]));
        // 8-bit RGB saturates between the passes, which matters where a bicubic filter rings.
        if sample_type == SampleType::U8 { total.clamp(0.0, 255.0) } else { total }
            .store_slice(out);
    }
}

/// Adds each pair of neighbouring lanes, of `first` and then of `second`.
#[inline(always)]
fn add_pairs<S: Simd>(first: f32x16<S>, second: f32x16<S>) -> f32x16<S> {
    let (even, odd) = first.deinterleave(second);
    even + odd
}
