//! Turns pixels of any kind into 8-bit RGB.

use tilecache_protocol::{Colouring, ImageInfo, SampleType};

use crate::openslide::colour::widen;
use crate::sample;

/// This share of a channel is darker than its white, so that a few hot pixels do not count.
const BELOW_WHITE: f64 = 0.995;

/// Each sample as a number.
pub fn samples(sample_type: SampleType, bytes: &[u8]) -> Vec<f32> {
    sample::values(sample_type, bytes).map(|value| value as f32).collect()
}

/// How a slide's pixels are shown.
pub struct Display<'a> {
    info: &'a ImageInfo,
    /// For a slide with no colours of its own, each channel's white.
    whites: Option<Vec<f32>>,
}

impl<'a> Display<'a> {
    pub fn new(info: &'a ImageInfo, thumbnail: &[u8]) -> Self {
        let is_8_bit = info.sample_type == SampleType::U8;
        let has_colours = match info.colouring {
            Colouring::Rgba { .. } => is_8_bit && info.channels >= 4,
            Colouring::Palette(_) => is_8_bit,
            _ => info.is_rgb(),
        };
        if has_colours {
            return Self { info, whites: None };
        }
        let values = samples(info.sample_type, thumbnail);
        let white = |channel: usize| {
            let own = values.iter().skip(channel).step_by(info.channels as usize);
            let mut lit: Vec<f32> = own.copied().filter(|&v| v > 0.0 && v.is_finite()).collect();
            let place = (lit.len() as f64 * BELOW_WHITE) as usize;
            if lit.is_empty() { 1.0 } else { *lit.select_nth_unstable_by(place, f32::total_cmp).1 }
        };
        Self { info, whites: Some((0..info.channels as usize).map(white).collect()) }
    }

    /// What is transparent is black. Channels that are not RGB become the grey of the brightest.
    pub fn rgb(&self, pixels: Vec<u8>) -> Vec<u8> {
        let info = self.info;
        if info.is_rgb() {
            return pixels;
        }
        let count = pixels.len() / info.pixel_bytes();
        let mut rgb = Vec::with_capacity(3 * count);
        let Some(whites) = &self.whites else {
            let mut rgba = vec![[0; 4]; count];
            widen(info, &pixels, &vec![255; count], &mut rgba);
            rgb.extend(rgba.iter().flat_map(|pixel| &pixel[..3]));
            return rgb;
        };
        let is_colour = info.colouring == Colouring::Rgb && whites.len() == 3;
        for pixel in samples(info.sample_type, &pixels).chunks_exact(whites.len()) {
            let levels =
                pixel.iter().zip(whites).map(|(value, white)| (255.0 * value / white) as u8);
            if is_colour {
                rgb.extend(levels);
            } else {
                rgb.extend([levels.max().unwrap_or(0); 3]);
            }
        }
        rgb
    }
}
