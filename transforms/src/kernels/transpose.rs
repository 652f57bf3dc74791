//! Swaps an image's rows and columns. With a flip, that is a quarter turn.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;
use fearless_simd_macros::simd;

use super::with_simd;
use crate::image::Pixels;

/// The side of the square that is transposed at once, in pixels.
const SIDE: usize = 16;

pub fn transpose(source: Pixels, out: &mut [u8]) {
    with_simd!(simd => transpose_planes(simd, source, out))
}

#[simd]
fn transpose_planes<S: Simd>(simd: S, source: Pixels, out: &mut [u8]) {
    let ([width, height], pixel) = (source.layout.size, source.layout.pixel_bytes());
    let pitch = height * pixel;
    for (plane, out) in out.chunks_exact_mut(width * pitch).enumerate() {
        for left in (0..width).step_by(SIDE) {
            for top in (0..height).step_by(SIDE) {
                let size = [SIDE.min(width - left), SIDE.min(height - top)];
                let mut rows: [&[u8]; SIDE] = [&[]; SIDE];
                for (y, row) in (top..height).zip(&mut rows) {
                    *row = &source.row(plane, y)[left * pixel..][..size[0] * pixel];
                }
                let out = &mut out[left * pitch + top * pixel..];
                // A constant size turns each copy into a move or two, instead of a call.
                match pixel {
                    1 if size == [SIDE; 2] => transpose_bytes(simd, &rows, pitch, out),
                    1 => transpose_pixels(&rows[..size[1]], 1, pitch, out),
                    2 => transpose_pixels(&rows[..size[1]], 2, pitch, out),
                    3 => transpose_pixels(&rows[..size[1]], 3, pitch, out),
                    4 => transpose_pixels(&rows[..size[1]], 4, pitch, out),
                    _ => transpose_pixels(&rows[..size[1]], pixel, pitch, out),
                }
            }
        }
    }
}

#[inline(always)]
fn transpose_pixels(rows: &[&[u8]], pixel: usize, pitch: usize, out: &mut [u8]) {
    for (y, row) in rows.iter().enumerate() {
        for (x, from) in row.chunks_exact(pixel).enumerate() {
            out[x * pitch + y * pixel..][..pixel].copy_from_slice(from);
        }
    }
}

/// Each round of interleaving rotates the bits of a byte's index by one, so four swap x and y.
#[inline(always)]
fn transpose_bytes<S: Simd>(simd: S, rows: &[&[u8]; SIDE], pitch: usize, out: &mut [u8]) {
    let mut square = [u8x16::splat(simd, 0); SIDE];
    for (vector, row) in square.iter_mut().zip(rows) {
        *vector = u8x16::from_slice(simd, row);
    }
    for _ in 0..SIDE.ilog2() {
        let before = square;
        for at in 0..SIDE / 2 {
            (square[2 * at], square[2 * at + 1]) = before[at].interleave(before[at + SIDE / 2]);
        }
    }
    for (x, column) in square.iter().enumerate() {
        column.store_slice(&mut out[x * pitch..][..SIDE]);
    }
}
