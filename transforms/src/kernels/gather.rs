//! Copies whole pixels from other places: flips, padding and nearest-neighbour resizing.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::with_simd;
use crate::image::Pixels;

/// The source index of padding, which takes the fill value.
pub const OUTSIDE: usize = usize::MAX;

/// Builds each pixel of `out` from the source pixel that `columns` and `rows` name for it. An index
/// of `usize::MAX` gives `fill`, which has one pixel's samples.
pub fn gather(source: Pixels, columns: &[usize], rows: &[usize], fill: &[u8], out: &mut [u8]) {
    with_simd!(simd => gather_rows(simd, source, columns, rows, fill, out))
}

#[simd]
fn gather_rows<S: Simd>(
    simd: S,
    source: Pixels,
    columns: &[usize],
    rows: &[usize],
    fill: &[u8],
    out: &mut [u8],
) {
    let pixel = source.layout.pixel_bytes();
    let (run, is_reversed) = longest_run(columns);
    let reverser = Reverser::new(simd, pixel);
    let mut outs = out.chunks_exact_mut(columns.len() * pixel);
    for plane in 0..source.layout.planes() {
        let fill = fill.get(plane * pixel..(plane + 1) * pixel).unwrap_or_default();
        let mut previous: Option<(usize, &[u8])> = None;
        for (&y, out) in rows.iter().zip(&mut outs) {
            if let Some((_, same)) = previous.filter(|&(row, _)| row == y) {
                out.copy_from_slice(same);
            } else if y == OUTSIDE {
                pick(&[], columns, pixel, fill, out);
            } else {
                let row = source.row(plane, y);
                pick(row, &columns[..run.start], pixel, fill, out);
                if !run.is_empty() {
                    let first = columns[if is_reversed { run.end - 1 } else { run.start }];
                    let from = &row[first * pixel..][..run.len() * pixel];
                    let to = &mut out[run.start * pixel..run.end * pixel];
                    if is_reversed {
                        reverser.copy(simd, from, to)
                    } else {
                        to.copy_from_slice(from)
                    }
                }
                pick(row, &columns[run.end..], pixel, fill, &mut out[run.end * pixel..]);
            }
            previous = Some((y, out));
        }
    }
}

/// The longest part of `columns` that counts up or down by one, and whether it counts down.
fn longest_run(columns: &[usize]) -> (Range<usize>, bool) {
    let mut longest = (0..0, false);
    for (step, is_reversed) in [(1, false), (-1, true)] {
        let mut start = 0;
        for run in
            columns.chunk_by(|&a, &b| a.max(b) != OUTSIDE && a.wrapping_add_signed(step) == b)
        {
            if run.len() > longest.0.len() && run[0] != OUTSIDE {
                longest = (start..start + run.len(), is_reversed);
            }
            start += run.len();
        }
    }
    longest
}

/// Copies pixels one at a time. A column past the end of `row` gives `fill`.
#[inline(always)]
fn pick(row: &[u8], columns: &[usize], pixel: usize, fill: &[u8], out: &mut [u8]) {
    #[inline(always)]
    fn each(row: &[u8], columns: &[usize], pixel: usize, fill: &[u8], out: &mut [u8]) {
        let width = row.len() / pixel;
        for (&x, out) in columns.iter().zip(out.chunks_exact_mut(pixel)) {
            out.copy_from_slice(if x < width { &row[x * pixel..][..pixel] } else { fill });
        }
    }
    // A constant size turns each copy into a move or two, instead of a call.
    match pixel {
        _ if columns.is_empty() => {}
        1 => each(row, columns, 1, fill, out),
        2 => each(row, columns, 2, fill, out),
        3 => each(row, columns, 3, fill, out),
        4 => each(row, columns, 4, fill, out),
        _ => each(row, columns, pixel, fill, out),
    }
}

/// Reverses the order of a row's pixels, as many at a time as fit in a vector.
struct Reverser<S: Simd> {
    pixel: usize,
    /// The bytes of whole pixels in a vector.
    step: usize,
    /// Moves the last `step` bytes of a vector to its start, with their pixels reversed.
    shuffle: S::u8s,
}

impl<S: Simd> Reverser<S> {
    #[inline(always)]
    fn new(simd: S, pixel: usize) -> Self {
        let len = S::u8s::LEN;
        let index = |at: usize| {
            (len + at % pixel).saturating_sub((at / pixel + 1) * pixel).min(len - 1) as u8
        };
        Self { pixel, step: len / pixel * pixel, shuffle: S::u8s::from_fn(simd, index) }
    }

    #[inline(always)]
    fn copy(&self, simd: S, from: &[u8], to: &mut [u8]) {
        if self.step == 0 {
            let pixels = from.rchunks_exact(self.pixel).zip(to.chunks_exact_mut(self.pixel));
            return pixels.for_each(|(from, to)| to.copy_from_slice(from));
        }
        let (len, mut done) = (S::u8s::LEN, 0);
        while done + len <= to.len() {
            let pixels = S::u8s::from_slice(simd, &from[from.len() - done - len..][..len]);
            pixels.swizzle_dyn(self.shuffle).store_slice(&mut to[done..][..len]);
            done += self.step;
        }
        let (rest, mut padded) = (&from[..from.len() - done], S::u8s::splat(simd, 0));
        padded.as_mut_slice()[len - rest.len()..].copy_from_slice(rest);
        to[done..].copy_from_slice(&padded.swizzle_dyn(self.shuffle).as_slice()[..rest.len()]);
    }
}
