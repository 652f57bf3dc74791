//! Converts pixels of any type to 8-bit RGB, for tissue detection and previews.

use tilecache_protocol::{Colouring, ImageInfo, SampleType};
use tilecache_transforms::sample;

use crate::openslide::colour::row_to_rgba;

/// The quantile of a channel that maps to white. Below 1, so that a few hot pixels are ignored.
const WHITE_QUANTILE: f64 = 0.995;

pub fn samples_as_f32(sample_type: SampleType, bytes: &[u8]) -> Vec<f32> {
    sample::values(sample_type, bytes).map(|value| value as f32).collect()
}

pub struct RgbConverter<'a> {
    info: &'a ImageInfo,
    /// Each channel's white point. `None` if the slide has 8-bit colours that need no scaling.
    white_points: Option<Vec<f32>>,
}

impl<'a> RgbConverter<'a> {
    pub fn new(info: &'a ImageInfo, thumbnail: &[u8]) -> Self {
        let is_8_bit = info.sample_type == SampleType::U8;
        let has_colours = match info.colouring {
            Colouring::Rgba { .. } => is_8_bit && info.channels >= 4,
            Colouring::Palette(_) => is_8_bit,
            _ => info.is_rgb(),
        };
        if has_colours {
            return Self { info, white_points: None };
        }
        let values = samples_as_f32(info.sample_type, thumbnail);
        let white = |channel: usize| {
            let samples = values.iter().skip(channel).step_by(info.channels as usize).copied();
            let mut lit = Vec::from_iter(samples.filter(|&v| v > 0.0 && v.is_finite()));
            let rank = (lit.len() as f64 * WHITE_QUANTILE) as usize;
            if lit.is_empty() { 1.0 } else { *lit.select_nth_unstable_by(rank, f32::total_cmp).1 }
        };
        Self { info, white_points: Some((0..info.channels as usize).map(white).collect()) }
    }

    /// Transparent pixels become black, and non-RGB pixels the grey of their brightest channel.
    pub fn convert(&self, pixels: Vec<u8>) -> Vec<u8> {
        let info = self.info;
        if info.is_rgb() {
            return pixels;
        }
        let count = pixels.len() / info.pixel_bytes();
        let mut rgb = Vec::with_capacity(3 * count);
        let Some(white_points) = &self.white_points else {
            let mut rgba = vec![[0; 4]; count];
            row_to_rgba(info, &pixels, &vec![255; count], &mut rgba);
            rgb.extend(rgba.iter().flat_map(|pixel| &pixel[..3]));
            return rgb;
        };
        let is_colour = info.colouring == Colouring::Rgb && white_points.len() == 3;
        for pixel in samples_as_f32(info.sample_type, &pixels).chunks_exact(white_points.len()) {
            let levels =
                pixel.iter().zip(white_points).map(|(value, white)| (255.0 * value / white) as u8);
            if is_colour {
                rgb.extend(levels);
            } else {
                rgb.extend([levels.max().unwrap_or(0); 3]);
            }
        }
        rgb
    }
}
