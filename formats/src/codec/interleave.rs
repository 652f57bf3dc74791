//! Turns planes of samples into pixels.

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;

use super::colour::{Interleaver, ROW_PADDING};

/// The number of bytes that must follow the last plane.
pub const PADDING: usize = ROW_PADDING;
/// The bytes of pixels that are filled at a time, which stay in the CPU's cache.
const STRETCH_BYTES: usize = 16 << 10;

/// Fills `pixels` from `channels` consecutive planes, whose samples have `sample_bytes`.
pub fn planes(planes: &[u8], channels: usize, sample_bytes: usize, pixels: &mut [u8]) {
    match (sample_bytes, channels) {
        (1, 3) => dispatch!(Level::new(), simd => rgb(simd, planes, pixels)),
        (1, _) => transpose::<1>(planes, channels, pixels),
        (2, _) => transpose::<2>(planes, channels, pixels),
        (4, _) => transpose::<4>(planes, channels, pixels),
        _ => transpose::<8>(planes, channels, pixels),
    }
}

#[simd]
fn rgb<S: Simd>(simd: S, planes: &[u8], pixels: &mut [u8]) {
    let plane = pixels.len() / 3;
    Interleaver::new(simd).interleave([planes, &planes[plane..], &planes[2 * plane..]], pixels);
}

fn transpose<const N: usize>(planes: &[u8], channels: usize, pixels: &mut [u8]) {
    let (planes, samples) = (planes.as_chunks::<N>().0, pixels.as_chunks_mut::<N>().0);
    let (plane, stretch) = (samples.len() / channels, STRETCH_BYTES.div_ceil(N * channels));
    for (number, samples) in samples.chunks_mut(stretch * channels).enumerate() {
        for channel in 0..channels {
            let source = &planes[channel * plane + number * stretch..];
            let pixels = samples.chunks_exact_mut(channels);
            pixels.zip(source).for_each(|(pixel, sample)| pixel[channel] = *sample);
        }
    }
}
