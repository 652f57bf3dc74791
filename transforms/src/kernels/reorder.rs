//! Converts between interleaved channels, (height, width, channels), and planar ones.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::with_simd;
use crate::image::Pixels;
use crate::sample::{Sample, with_word};

/// The number of interleaved bytes that are converted at once, and so stay in the L1 cache.
const RUN_BYTES: usize = 16 << 10;

/// Writes an image to `out` in the other order of channels.
pub fn reorder(source: Pixels, out: &mut [u8]) {
    let source = source.with_rows_joined();
    let (layout, sample) = (source.layout, source.layout.sample_type.bytes());
    let row_bytes = layout.size[0] * sample;
    for y in 0..layout.size[1] {
        if layout.channels != 3 {
            with_word!(sample, T => reorder_row::<T>(source, y, out));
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

fn reorder_row<T: Sample>(source: Pixels, y: usize, out: &mut [u8]) {
    let (channels, [width, height], n) =
        (source.layout.channels, source.layout.size, size_of::<T>());
    let run = (RUN_BYTES / (channels * n)).max(1);
    for start in (0..width).step_by(run) {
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
