//! Nearest-neighbour resizing and channel reordering of stitched pixels.

use tilecache_protocol::ImageInfo;

use crate::geometry::region::Sampling;

/// Nearest-neighbour resize. `source` is `width` pixels wide; `row` maps output rows to its rows.
pub fn nearest(
    source: &[u8],
    width: usize,
    out: &mut [u8],
    to: [usize; 2],
    sampling: Sampling,
    row: impl Fn(usize) -> usize,
) {
    let pixel = out.len() / (to[0] * to[1]);
    let columns: Vec<usize> = (0..to[0]).map(|x| sampling.nearest(0, x, width) * pixel).collect();
    for (y, out) in out.chunks_exact_mut(to[0] * pixel).enumerate() {
        let line = &source[row(y) * width * pixel..];
        match pixel {
            1 => out.iter_mut().zip(&columns).for_each(|(target, &x)| *target = line[x]),
            _ => out
                .chunks_exact_mut(pixel)
                .zip(&columns)
                .for_each(|(target, &x)| target.copy_from_slice(&line[x..x + pixel])),
        }
    }
}

/// Transposes interleaved (pixels, channels) samples to planar (channels, pixels).
pub fn to_channels_first(source: &[u8], out: &mut [u8], info: &ImageInfo) {
    fn split<const N: usize>(source: &[u8], out: &mut [u8], channels: usize) {
        let source = source.as_chunks::<N>().0;
        let out = out.as_chunks_mut::<N>().0;
        for (channel, plane) in out.chunks_exact_mut(source.len() / channels).enumerate() {
            let pairs = plane.iter_mut().zip(source.chunks_exact(channels));
            pairs.for_each(|(to, pixel)| *to = pixel[channel]);
        }
    }
    let channels = info.channels as usize;
    match (channels, info.sample_type.bytes()) {
        (3, 1) => rgb_to_channels_first(source, out),
        (_, 1) => split::<1>(source, out, channels),
        (_, 2) => split::<2>(source, out, channels),
        (_, 4) => split::<4>(source, out, channels),
        _ => split::<8>(source, out, channels),
    }
}

pub fn rgb_to_channels_first(source: &[u8], out: &mut [u8]) {
    super::vectorised(|| split_rgb(source, out));
}

#[inline(always)]
fn split_rgb(source: &[u8], out: &mut [u8]) {
    let (red, rest) = out.split_at_mut(source.len() / 3);
    let (green, blue) = rest.split_at_mut(red.len());
    for (((pixel, red), green), blue) in
        source.as_chunks::<3>().0.iter().zip(red).zip(green).zip(blue)
    {
        [*red, *green, *blue] = *pixel;
    }
}
