//! Gaussian blur, in floating point.
//!
//! The image is filtered in blocks that fit the L1 cache. A block is loaded with a margin of the
//! kernel's radius. Both passes then treat its rows as one long row, so short rows cost nothing.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use tilecache_protocol::{Result, SampleType};

use super::convert::{load, store};
use super::weighted_sum::{LANES, weighted_sum};
use super::with_simd;
use crate::buffer::grow_aligned;
use crate::image::{Layout, Pixels, Rect};

/// The size of a block without its margin, unless the kernel is larger.
const BLOCK_ROW_SAMPLES: usize = 256;
const BLOCK_SAMPLES: usize = 3584;

/// The index that position `at` has when an axis of `len` pixels is mirrored about its end pixels.
/// `at` must be less than `len` beyond either end.
#[inline(always)]
pub fn reflect(at: isize, len: usize) -> usize {
    let at = at.unsigned_abs();
    at.min(2 * (len - 1) - at)
}

/// The weights of a Gaussian of `taps` pixels, without those at its ends that together could not
/// change a sample of this type by half a level.
fn gaussian(taps: usize, sigma: f64, sample_type: SampleType) -> Vec<f32> {
    let negligible = if sample_type == SampleType::U8 { 5e-4 } else { 1e-8 };
    let radius = (taps / 2).min((sigma * (-2.0 * f64::ln(negligible)).sqrt()) as usize) as isize;
    let heights = (-radius..=radius).map(|at| (-0.5 * (at as f64 / sigma).powi(2)).exp() as f32);
    let mut weights: Vec<f32> = heights.collect();
    let total: f32 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
    weights
}

/// Blurs with a Gaussian of `taps` pixels along x and y, mirroring the image at its edges. The
/// image must be larger than half the kernel. `floats` is working memory.
pub fn blur(
    source: Pixels,
    taps: [usize; 2],
    sigma: f64,
    floats: &mut Vec<f32>,
    out: &mut [u8],
) -> Result<()> {
    let kernels = taps.map(|taps| gaussian(taps, sigma, source.layout.sample_type));
    with_simd!(simd => blur_blocks(simd, source, &kernels, floats, out))
}

#[simd]
fn blur_blocks<S: Simd>(
    simd: S,
    source: Pixels,
    kernels: &[Vec<f32>; 2],
    floats: &mut Vec<f32>,
    out: &mut [u8],
) -> Result<()> {
    let (layout, [width, height]) = (source.layout, source.layout.size);
    let (pixel, radii) = (layout.pixel_samples(), [kernels[0].len() / 2, kernels[1].len() / 2]);
    let block_width = (BLOCK_ROW_SAMPLES / pixel).max(4 * kernels[0].len()).min(width);
    let pitch = ((block_width + 2 * radii[0]) * pixel).next_multiple_of(LANES);
    let block_height = (BLOCK_SAMPLES / pitch).max(kernels[1].len()).min(height);
    let across: Vec<_> = (0..).step_by(pixel).zip(kernels[0].iter().copied()).collect();
    let down: Vec<_> = (0..).step_by(pitch).zip(kernels[1].iter().copied()).collect();
    // The horizontal pass reads into a spare row, for sums that are not stored.
    let floats = grow_aligned(floats, (2 * (block_height + radii[1]) + 1).saturating_mul(pitch))?;
    let (block, between) = floats.split_at_mut((block_height + 2 * radii[1]) * pitch);

    for (plane, out) in out.chunks_exact_mut(height * layout.row_bytes()).enumerate() {
        for top in (0..height).step_by(block_height) {
            for left in (0..width).step_by(block_width) {
                let size = [block_width.min(width - left), block_height.min(height - top)];
                let rect = Rect { origin: [left, top], size };
                let rows = top as isize - radii[1] as isize..(top + size[1] + radii[1]) as isize;
                for (y, row) in rows.zip(block.chunks_exact_mut(pitch)) {
                    let bytes = source.row(plane, reflect(y, height));
                    load_with_margins(simd, bytes, layout, rect.range(0), radii[0], row);
                }
                weighted_sum(simd, block, &down, &mut between[..size[1] * pitch]);
                weighted_sum(simd, between, &across, &mut block[..size[1] * pitch]);
                for (y, row) in rect.range(1).zip(block.chunks_exact(pitch)) {
                    let out = &mut out[(y * width + left) * layout.pixel_bytes()..];
                    store(simd, layout.sample_type, &row[..size[0] * pixel], out);
                }
            }
        }
    }
    Ok(())
}

/// Converts `columns` of a row to floats, with `margin` more pixels on either side.
#[inline(always)]
fn load_with_margins<S: Simd>(
    simd: S,
    row: &[u8],
    layout: Layout,
    columns: Range<usize>,
    margin: usize,
    out: &mut [f32],
) {
    let pixel = layout.pixel_samples();
    let inside = columns.start.saturating_sub(margin)..layout.size[0].min(columns.end + margin);
    let (before, after) =
        (margin - (columns.start - inside.start), columns.end + margin - inside.end);
    let (first, last) = (before * pixel, (before + inside.len() - 1) * pixel);
    load(
        simd,
        layout.sample_type,
        &row[inside.start * layout.pixel_bytes()..],
        &mut out[first..last + pixel],
    );
    for sample in 0..pixel {
        for distance in 1..before + 1 {
            out[first + sample - distance * pixel] = out[first + sample + distance * pixel];
        }
        for distance in 1..after + 1 {
            out[last + sample + distance * pixel] = out[last + sample - distance * pixel];
        }
    }
}
