//! Converts stored samples to RGBA, with rounding that matches OpenSlide's measured output.

use tilecache_protocol::rgba::{Rgba, unpremultiplied};
use tilecache_protocol::{Colouring, ImageInfo};

pub fn can_convert(info: &ImageInfo) -> bool {
    let channels = match info.colouring {
        Colouring::Grey | Colouring::Palette(_) => 1,
        Colouring::Rgb => 3,
        Colouring::Rgba { .. } => 4,
        _ => return false,
    };
    info.channels >= channels && info.sample_type.bytes() <= 2
}

/// Converts one row to RGBA, if [`can_convert`] accepts the image. Transparent pixels become zero.
pub fn row_to_rgba(info: &ImageInfo, pixels: &[u8], alphas: &[u8], out: &mut [Rgba]) {
    let out = &mut out[..alphas.len()];
    if info.is_rgb() {
        return rgb_row_to_rgba(pixels, alphas, out);
    }
    // A tile may have only the first of a grey image's channels.
    let pixels = pixels.chunks_exact(pixels.len() / out.len());
    for ((to, pixel), &alpha) in out.iter_mut().zip(pixels).zip(alphas) {
        *to = if alpha == 0 { [0; 4] } else { pixel_to_rgba(info, pixel) };
    }
}

fn rgb_row_to_rgba(pixels: &[u8], alphas: &[u8], out: &mut [Rgba]) {
    // Unpacking three words into four pixels is several times faster than copying each pixel.
    let (fours, rest) = out.as_chunks_mut::<4>();
    let (groups, last) = pixels.as_chunks::<12>();
    for (to, from) in fours.iter_mut().zip(groups) {
        let [a, b, c] = [0, 1, 2].map(|word| u32::from_le_bytes(from.as_chunks().0[word]));
        *to = [a, a >> 24 | b << 8, b >> 16 | c << 16, c >> 8]
            .map(|rgb| (rgb | 0xFF << 24).to_le_bytes());
    }
    for (to, &[red, green, blue]) in rest.iter_mut().zip(last.as_chunks().0) {
        *to = [red, green, blue, 255];
    }
    if alphas.iter().fold(255, |all, alpha| all & alpha) != 255 {
        for (to, &alpha) in out.iter_mut().zip(alphas) {
            *to = if alpha == 0 { [0; 4] } else { [to[0], to[1], to[2], alpha] };
        }
    }
}

fn pixel_to_rgba(info: &ImageInfo, pixel: &[u8]) -> Rgba {
    let wide = |channel: usize| match info.sample_type.bytes() {
        1 => u32::from(pixel[channel]) * 257,
        _ => u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]).into(),
    };
    let first = (wide(0) >> 8) as u8;
    let sample = |channel| ((wide(channel) + 128) / 257) as u8;
    let opaque = |[red, green, blue]: [u8; 3]| [red, green, blue, 255];
    match &info.colouring {
        Colouring::Palette(colours) => {
            opaque(colours.get(usize::from(first)).copied().unwrap_or_default())
        }
        Colouring::Rgb => opaque([0, 1, 2].map(sample)),
        Colouring::Rgba { premultiplied } => {
            let scale = if *premultiplied { 255 } else { u32::from(sample(3)) };
            let colour = |channel| ((u32::from(sample(channel)) * scale + 127) / 255) as u8;
            unpremultiplied([colour(0), colour(1), colour(2), sample(3)])
        }
        _ => opaque([first; 3]),
    }
}
