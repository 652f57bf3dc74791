//! Converts between interleaved channels, (height, width, channels), and planar ones.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4};
use fearless_simd_macros::simd;

use super::with_simd;
use crate::image::Pixels;
use crate::sample::{Sample, with_word};

/// The number of interleaved bytes that are converted at once, and so stay in the L1 cache.
const RUN_BYTES: usize = 16 << 10;
const VECTOR_BYTES: usize = 16;

/// Writes an image to `out` in the other order of channels.
pub fn reorder(source: Pixels, out: &mut [u8]) {
    let source = source.with_rows_joined();
    let (layout, sample) = (source.layout, source.layout.sample_type.bytes());
    let row_bytes = layout.size[0] * sample;
    for y in 0..layout.size[1] {
        if layout.channels != 3 {
            with_simd!(simd => reorder_row(simd, source, y, out));
        } else if layout.channels_first {
            let planes = [0, 1, 2].map(|plane| source.row(plane, y));
            with_simd!(simd => interleave_three(simd, sample, planes, &mut out[3 * y * row_bytes..]));
        } else {
            let (red, rest) = out[y * row_bytes..].split_at_mut(row_bytes * layout.size[1]);
            let (green, blue) = rest.split_at_mut(red.len());
            with_simd!(simd => split_three(simd, sample, source.row(0, y), red, green, blue));
        }
    }
}

#[simd]
fn reorder_row<S: Simd>(simd: S, source: Pixels, y: usize, out: &mut [u8]) {
    let (channels, sample) = (source.layout.channels, source.layout.sample_type.bytes());
    macro_rules! blocks {
        ($($sample:literal $block:literal),*) => {
            match (sample, channels.next_power_of_two().min(VECTOR_BYTES / sample)) {
                $(($sample, $block) => reorder_blocks::<S, $sample, $block>(simd, source, y, out),)*
                _ => 0,
            }
        };
    }
    let done = blocks!(1 2, 1 4, 1 8, 1 16, 2 2, 2 4, 2 8, 4 2, 4 4);
    with_word!(sample, T => reorder_samples::<T>(source, y, done, out))
}

/// Converts blocks of `B` channels and one vector's width of `N`-byte samples, and returns the
/// number of pixels converted. With fewer than `B` channels, a pixel's block overlaps the next one.
#[inline(always)]
fn reorder_blocks<S: Simd, const N: usize, const B: usize>(
    simd: S,
    source: Pixels,
    y: usize,
    out: &mut [u8],
) -> usize {
    let (channels, [width, height]) = (source.layout.channels, source.layout.size);
    let (lanes, pixel) = (VECTOR_BYTES / N, channels * N);
    let end = (width - usize::from(channels < B)) / lanes * lanes;
    let run = (RUN_BYTES / pixel).next_multiple_of(4 * lanes).max(4 * lanes);
    for start in (0..end).step_by(run) {
        let count = run.min(end - start);
        for first in (0..channels).step_by(B).map(|at| at.min(channels.saturating_sub(B))) {
            let own = B.min(channels);
            let corner = start * pixel + first * N;
            let mut block = [[0; VECTOR_BYTES]; B];
            if source.layout.channels_first {
                let mut planes: [&[[u8; VECTOR_BYTES]]; B] = [&[]; B];
                for (at, plane) in planes.iter_mut().enumerate() {
                    let row = source.row(first + at % own, y);
                    *plane = row[start * N..][..count * N].as_chunks().0;
                }
                let pixels = &mut out[y * width * pixel + corner..];
                for step in 0..count / lanes {
                    (0..B).for_each(|at| block[at] = planes[at][step]);
                    shuffle::<S, N, B>(simd, &mut block, B.ilog2());
                    let pixels = &mut pixels[step * lanes * pixel..][..(lanes - 1) * pixel + B * N];
                    if channels == B {
                        pixels[..B * VECTOR_BYTES].copy_from_slice(block.as_flattened());
                        continue;
                    }
                    for (at, samples) in block.as_flattened().chunks_exact(B * N).enumerate() {
                        pixels[at * pixel..][..B * N].copy_from_slice(samples);
                    }
                }
            } else {
                let pixels = &source.row(0, y)[corner..];
                let plane = height * width * N;
                let planes = &mut out[first * plane + (y * width + start) * N..];
                for step in 0..count / lanes {
                    let pixels = &pixels[step * lanes * pixel..][..(lanes - 1) * pixel + B * N];
                    if channels == B {
                        block.as_flattened_mut().copy_from_slice(&pixels[..B * VECTOR_BYTES]);
                    } else {
                        let parts = block.as_flattened_mut().chunks_exact_mut(B * N);
                        for (at, samples) in parts.enumerate() {
                            samples.copy_from_slice(&pixels[at * pixel..][..B * N]);
                        }
                    }
                    shuffle::<S, N, B>(simd, &mut block, lanes.ilog2());
                    for (at, samples) in block.iter().enumerate() {
                        if at < own {
                            planes[at * plane + step * VECTOR_BYTES..][..VECTOR_BYTES]
                                .copy_from_slice(samples);
                        }
                    }
                }
            }
        }
    }
    end
}

/// Each round interleaves the block's halves, which rotates the bits of a sample's index by one.
#[inline(always)]
fn shuffle<S: Simd, const N: usize, const B: usize>(
    simd: S,
    block: &mut [[u8; VECTOR_BYTES]; B],
    rounds: u32,
) {
    for _ in 0..rounds {
        let before = *block;
        for at in 0..B / 2 {
            let first = u8x16::load_array(simd, before[at]);
            let second = u8x16::load_array(simd, before[at + B / 2]);
            macro_rules! interleave {
                ($vector:ident) => {{
                    let (low, high) =
                        first.bitcast::<$vector<S>>().interleave(second.bitcast::<$vector<S>>());
                    (low.to_bytes(), high.to_bytes())
                }};
            }
            let (low, high) = match N {
                1 => first.interleave(second),
                2 => interleave!(u16x8),
                _ => interleave!(u32x4),
            };
            (block[2 * at], block[2 * at + 1]) = (low.to_array(), high.to_array());
        }
    }
}

/// Converts a row's pixels from `first` on, one sample at a time.
#[inline(always)]
fn reorder_samples<T: Sample>(source: Pixels, y: usize, first: usize, out: &mut [u8]) {
    let (channels, [width, height], n) =
        (source.layout.channels, source.layout.size, size_of::<T>());
    let run = (RUN_BYTES / (channels * n)).max(1);
    for start in (first..width).step_by(run) {
        let bytes = run.min(width - start) * n;
        for channel in 0..channels {
            let own = channel * n..(channel + 1) * n;
            if source.layout.channels_first {
                let samples = source.row(channel, y)[start * n..][..bytes].chunks_exact(n);
                let pixels =
                    out[(y * width + start) * channels * n..].chunks_exact_mut(channels * n);
                pixels
                    .zip(samples)
                    .for_each(|(pixel, sample)| T::read(sample).write(&mut pixel[own.clone()]));
            } else {
                let pixels = source.row(0, y)[start * channels * n..].chunks_exact(channels * n);
                let samples = out[((channel * height + y) * width + start) * n..][..bytes]
                    .chunks_exact_mut(n);
                pixels
                    .zip(samples)
                    .for_each(|(pixel, sample)| T::read(&pixel[own.clone()]).write(sample));
            }
        }
    }
}

/// Splits pixels of three samples, each of `sample_bytes`, into the starts of three planes.
#[simd]
pub fn split_three<S: Simd>(
    _: S,
    sample_bytes: usize,
    pixels: &[u8],
    red: &mut [u8],
    green: &mut [u8],
    blue: &mut [u8],
) {
    with_word!(sample_bytes, T => {
        const N: usize = size_of::<T>();
        let planes = red.chunks_exact_mut(N).zip(green.chunks_exact_mut(N));
        let planes = planes.zip(blue.chunks_exact_mut(N));
        for (pixel, ((red, green), blue)) in pixels.chunks_exact(3 * N).zip(planes) {
            T::read(&pixel[..N]).write(red);
            T::read(&pixel[N..2 * N]).write(green);
            T::read(&pixel[2 * N..]).write(blue);
        }
    })
}

/// Interleaves three planes of samples, each of `sample_bytes`, into the start of `pixels`.
#[simd]
pub fn interleave_three<S: Simd>(_: S, sample_bytes: usize, planes: [&[u8]; 3], pixels: &mut [u8]) {
    with_word!(sample_bytes, T => {
        const N: usize = size_of::<T>();
        let [red, green, blue] = planes;
        let planes = red.chunks_exact(N).zip(green.chunks_exact(N)).zip(blue.chunks_exact(N));
        for (pixel, ((red, green), blue)) in pixels.chunks_exact_mut(3 * N).zip(planes) {
            T::read(red).write(&mut pixel[..N]);
            T::read(green).write(&mut pixel[N..2 * N]);
            T::read(blue).write(&mut pixel[2 * N..]);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Content, Layout, Rect, SampleType};

    #[test]
    fn every_sample_reaches_its_place_in_either_order() {
        let types = [SampleType::U8, SampleType::U16, SampleType::F32, SampleType::F64];
        for (sample_type, channels) in types.iter().flat_map(|&it| (1..36).map(move |n| (it, n))) {
            for (stored, size) in [([67, 9], [67, 9]), ([40, 3], [32, 3]), ([2, 1], [1, 1])] {
                let last = Layout::new(stored, channels, sample_type, Content::Intensities);
                let bytes = Vec::from_iter((0..last.bytes() as u64).map(|at| crate::mix(at) as u8));
                let source = Pixels::new(&bytes, last).unwrap().crop(Rect::whole(size));
                let (n, layout) = (sample_type.bytes(), source.layout);
                let sample = |at: usize| {
                    let (x, y, channel) =
                        (at % size[0], at / size[0] % size[1], at / size[0] / size[1]);
                    &source.row(0, y)[(x * channels + channel) * n..][..n]
                };
                let expected = Vec::from_iter((0..layout.bytes() / n).map(sample)).concat();
                let [mut planes, mut pixels] = [(); 2].map(|()| vec![0; layout.bytes()]);
                reorder(source, &mut planes);
                assert_eq!(planes, expected, "{layout:?}");
                let first = Layout { channels_first: true, ..layout };
                reorder(Pixels::new(&planes, first).unwrap(), &mut pixels);
                assert_eq!(pixels, Vec::from_iter((0..size[1]).map(|y| source.row(0, y))).concat());
            }
        }
    }
}
