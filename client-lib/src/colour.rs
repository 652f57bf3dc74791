//! Shows stored samples as RGBA, with the rounding that OpenSlide was measured to have.

use tilecache_protocol::{Colouring, ImageInfo};

pub type Rgba = [u8; 4];

pub fn can_show(info: &ImageInfo) -> bool {
    let channels = match info.colouring {
        Colouring::Grey | Colouring::Palette(_) => 1,
        Colouring::Rgb => 3,
        Colouring::Rgba { .. } => 4,
        _ => return false,
    };
    info.channels >= channels && info.sample_type.bytes() <= 2
}

#[inline]
pub fn unpremultiplied(pixel: Rgba) -> Rgba {
    match pixel[3] {
        255 => pixel,
        0 => [0; 4],
        alpha => {
            let plain = |at: usize| (255 * u32::from(pixel[at]) / u32::from(alpha)) as u8;
            [plain(0), plain(1), plain(2), alpha]
        }
    }
}

/// One row of an image that [`can_show`] accepts. A transparent pixel is all zero.
pub fn widen(info: &ImageInfo, pixels: &[u8], opacity: &[u8], out: &mut [Rgba]) {
    let out = &mut out[..opacity.len()];
    if info.is_rgb() && info.colouring == Colouring::Rgb {
        // Reading four bytes at a time is much faster, and only the last pixel may lack a fourth.
        for (at, (to, &alpha)) in out.iter_mut().zip(opacity).enumerate() {
            let rgb = pixels[at * 3..].first_chunk().copied();
            let rgb =
                rgb.unwrap_or_else(|| [pixels[at * 3], pixels[at * 3 + 1], pixels[at * 3 + 2], 0]);
            let rgba = u32::from_le_bytes(rgb) & 0xFF_FFFF | u32::from(alpha) << 24;
            *to = if alpha == 0 { [0; 4] } else { rgba.to_le_bytes() };
        }
        return;
    }
    let pixels = pixels.chunks_exact(info.pixel_bytes());
    for ((to, pixel), &alpha) in out.iter_mut().zip(pixels).zip(opacity) {
        *to = if alpha == 0 { [0; 4] } else { show(info, pixel) };
    }
}

fn show(info: &ImageInfo, pixel: &[u8]) -> Rgba {
    let wide = |channel: usize| match info.sample_type.bytes() {
        1 => u32::from(pixel[channel]) * 257,
        _ => u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]).into(),
    };
    let (first, sample) = ((wide(0) >> 8) as u8, |channel| ((wide(channel) + 128) / 257) as u8);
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
