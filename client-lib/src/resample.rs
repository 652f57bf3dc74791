//! Resizes and reorders a patch after it is stitched.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

/// Antialiased, in Pillow's order: across, rounding to 8 bits, then down.
pub fn bilinear(
    source: &[u8],
    from: [usize; 2],
    out: &mut [u8],
    to: [usize; 2],
    scratch: &mut Vec<u8>,
) -> Option<()> {
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    let mut resizer = Resizer::new();
    let mut pass = |source: &[u8], from: [usize; 2], out: &mut [u8], to: [usize; 2]| {
        let source = TypedImageRef::<U8x3>::from_buffer(
            from[0].try_into().ok()?,
            from[1].try_into().ok()?,
            source,
        )
        .ok()?;
        let mut target = TypedImage::<U8x3>::from_buffer(to[0] as u32, to[1] as u32, out).ok()?;
        resizer.resize_typed(&source, &mut target, &options).ok()
    };
    let between = [to[0], from[1]];
    let scratch = crate::read::sized(scratch, between[0] * between[1] * 3)?;
    pass(source, from, scratch, between)?;
    pass(scratch, between, out, to)
}

/// Picks pixels, as [`Resize::Nearest`](crate::plan::Resize::Nearest) describes.
pub fn nearest(
    source: &[u8],
    from: [usize; 2],
    out: &mut [u8],
    to: [usize; 2],
    start: [f64; 2],
    step: [f64; 2],
) {
    let pixel = out.len() / (to[0] * to[1]);
    let pick = |axis: usize, n: usize| {
        ((start[axis] + (n as f64 + 0.5) * step[axis]) as usize).min(from[axis] - 1)
    };
    let columns: Vec<usize> = (0..to[0]).map(|x| pick(0, x) * pixel).collect();
    for (y, row) in out.chunks_exact_mut(to[0] * pixel).enumerate() {
        let line = &source[pick(1, y) * from[0] * pixel..];
        match pixel {
            1 => row.iter_mut().zip(&columns).for_each(|(target, &x)| *target = line[x]),
            _ => row
                .chunks_exact_mut(pixel)
                .zip(&columns)
                .for_each(|(target, &x)| target.copy_from_slice(&line[x..x + pixel])),
        }
    }
}

/// From (pixels, channels) to (channels, pixels).
pub fn to_channels_first(source: &[u8], out: &mut [u8], channels: usize, sample_bytes: usize) {
    fn split<const N: usize>(source: &[u8], out: &mut [u8], channels: usize) {
        let (source, out) = (source.as_chunks::<N>().0, out.as_chunks_mut::<N>().0);
        for (channel, plane) in out.chunks_exact_mut(source.len() / channels).enumerate() {
            plane
                .iter_mut()
                .zip(source.chunks_exact(channels))
                .for_each(|(to, pixel)| *to = pixel[channel]);
        }
    }
    match (channels, sample_bytes) {
        (3, 1) => {
            let (red, rest) = out.split_at_mut(source.len() / 3);
            let (green, blue) = rest.split_at_mut(red.len());
            for (((pixel, red), green), blue) in
                source.as_chunks::<3>().0.iter().zip(red).zip(green).zip(blue)
            {
                [*red, *green, *blue] = *pixel;
            }
        }
        (_, 1) => split::<1>(source, out, channels),
        (_, 2) => split::<2>(source, out, channels),
        (_, 4) => split::<4>(source, out, channels),
        _ => split::<8>(source, out, channels),
    }
}
