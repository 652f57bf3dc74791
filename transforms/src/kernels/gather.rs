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
    let reverser = if is_reversed { Some(Reverser::new(simd, pixel)) } else { None };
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
                    match &reverser {
                        Some(reverser) => reverser.copy(simd, from, to),
                        None => to.copy_from_slice(from),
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
    /// The bytes of the whole pixels in a vector.
    step: usize,
    /// Moves the whole pixels at the end of a vector to its start, in reverse.
    shuffle: S::u8s,
    /// Makes the last vector of a row from the source's first vector, and the one a pixel later.
    last_shuffle: S::u8s,
}

impl<S: Simd> Reverser<S> {
    #[inline(always)]
    fn new(simd: S, pixel: usize) -> Self {
        let len = S::u8s::LEN;
        let (mut shuffle, mut last_shuffle) = (S::u8s::splat(simd, 0), S::u8s::splat(simd, 0));
        let places = (0..).flat_map(|number| (0..pixel).map(move |byte| (number, byte)));
        for (at, (number, byte)) in (0..len).zip(places) {
            shuffle[at] = (len + byte).saturating_sub((number + 1) * pixel) as u8;
            let from = (number + 1) * pixel - 1 - byte;
            last_shuffle[len - 1 - at] = (if from < len { from } else { len + from - pixel }) as u8;
        }
        Self { pixel, step: len / pixel * pixel, shuffle, last_shuffle }
    }

    #[inline(always)]
    fn copy(&self, simd: S, from: &[u8], to: &mut [u8]) {
        let (len, pixel) = (S::u8s::LEN, self.pixel);
        if pixel > len || to.len() < len + pixel {
            let pixels = from.rchunks_exact(pixel).zip(to.chunks_exact_mut(pixel));
            return pixels.for_each(|(from, to)| to.copy_from_slice(from));
        }
        let (last, mut done) = (to.len() - len, 0);
        while done < last {
            let pixels = S::u8s::from_slice(simd, &from[last - done..][..len]);
            pixels.swizzle_dyn(self.shuffle).store_slice(&mut to[done..][..len]);
            done += self.step;
        }
        let (first, second) = (&from[..len], &from[pixel..][..len]);
        let (first, second) = (S::u8s::from_slice(simd, first), S::u8s::from_slice(simd, second));
        first.concat_swizzle_dyn(second, self.last_shuffle).store_slice(&mut to[last..]);
    }
}
