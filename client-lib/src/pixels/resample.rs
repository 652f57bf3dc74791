//! Resizes and reorders a patch after it is stitched.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use tilecache_protocol::{ImageInfo, Result};

use super::buffer::{out_of_memory, sized};
use crate::geometry::cutout::Sampling;

/// Antialiased, in Pillow's order: across, rounding to 8 bits, then down.
pub fn bilinear(
    source: &[u8],
    from: [usize; 2],
    out: &mut [u8],
    to: [usize; 2],
    scratch: &mut Vec<u8>,
) -> Result<()> {
    let between = [to[0], from[1]];
    let scratch = sized(scratch, between[0] * between[1] * 3)?;
    bilinear_pass(source, from, scratch, between)?;
    bilinear_pass(scratch, between, out, to)
}

/// Resizes 8-bit RGB pixels along one axis.
pub fn bilinear_pass(
    source: &[u8],
    from: [usize; 2],
    out: &mut [u8],
    to: [usize; 2],
) -> Result<()> {
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    let mut resize = || {
        let [width, height] = from.map(|side| u32::try_from(side).ok());
        let source = TypedImageRef::<U8x3>::from_buffer(width?, height?, source).ok()?;
        let mut target = TypedImage::<U8x3>::from_buffer(to[0] as u32, to[1] as u32, out).ok()?;
        Resizer::new().resize_typed(&source, &mut target, &options).ok()
    };
    resize().ok_or_else(out_of_memory)
}

/// Picks pixels from rows of `width`. `row` tells which of them each row of `out` is made of.
pub fn nearest(
    source: &[u8],
    width: usize,
    out: &mut [u8],
    to: [usize; 2],
    sampling: Sampling,
    row: impl Fn(usize) -> usize,
) {
    let pixel = out.len() / (to[0] * to[1]);
    let columns: Vec<usize> = (0..to[0]).map(|x| sampling.pick(0, x, width) * pixel).collect();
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

/// From (pixels, channels) to (channels, pixels).
pub fn to_channels_first(source: &[u8], out: &mut [u8], info: &ImageInfo) {
    fn split<const N: usize>(source: &[u8], out: &mut [u8], channels: usize) {
        let source = source.as_chunks::<N>().0;
        let out = out.as_chunks_mut::<N>().0;
        for (channel, plane) in out.chunks_exact_mut(source.len() / channels).enumerate() {
            plane
                .iter_mut()
                .zip(source.chunks_exact(channels))
                .for_each(|(to, pixel)| *to = pixel[channel]);
        }
    }
    let channels = info.channels as usize;
    match (channels, info.sample_type.bytes()) {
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
