//! Converts pixels of any type to 8-bit RGB, for tissue detection and previews.

use tilecache_protocol::{Colouring, ImageInfo, SampleType};
use tilecache_transforms::sample;

use super::exposure::{self, ChannelSample, Exposure};
use crate::geometry::image::Image;
use crate::openslide::colour::row_to_rgba;

/// Exposures are found from about this many of a thumbnail's pixels.
const SAMPLED_PIXELS: usize = 1 << 15;
/// Glass in brightfield is at least this fraction of white, and varies by at most `MAX_GLASS_SPREAD`
/// of white between the quantiles `BRIGHT_QUANTILES`.
const MIN_GLASS_BRIGHTNESS: f32 = 0.63;
const MAX_GLASS_SPREAD: f32 = 0.05;
/// Three 8-bit channels whose darker parts average more than this show dense tissue in brightfield.
const MAX_8_BIT_OFFSET: f32 = 96.0;
const BRIGHT_QUANTILES: [f64; 2] = [0.75, 0.9];
const DARK_QUANTILES: [f64; 2] = [0.05, 0.2];

pub fn samples_as_f32(sample_type: SampleType, bytes: &[u8]) -> Vec<f32> {
    sample::values(sample_type, bytes).map(|value| value as f32).collect()
}

pub struct RgbConverter<'a> {
    info: &'a ImageInfo,
    /// Each channel's exposure. `None` if the slide has 8-bit colours that need no scaling.
    exposures: Option<Vec<Exposure>>,
    /// Whether the slide is known to have bright tissue on a dark background.
    pub is_fluorescence: bool,
}

/// Samples each channel of a thumbnail, and finds the fraction of pixels that are zero in all.
fn sample_channels(info: &ImageInfo, thumbnail: &[u8]) -> (Vec<ChannelSample>, f64) {
    let pixels = thumbnail.chunks_exact(info.pixel_bytes());
    // An odd stride does not follow the columns of a thumbnail whose width is even.
    let stride = (pixels.len() / SAMPLED_PIXELS) | 1;
    let pairs = pixels.clone().zip(pixels.cycle().skip(1)).step_by(stride);
    let finite = |value: f64| Some(value as f32).filter(|it| it.is_finite()).unwrap_or(0.0);
    let values = |pixel| sample::values(info.sample_type, pixel).map(finite);
    let mut channels = vec![ChannelSample::default(); info.channels as usize];
    let mut count = 0;
    for (pixel, next) in pairs.inspect(|_| count += 1) {
        if values(pixel).any(|value| value != 0.0) {
            for (channel, (value, next)) in channels.iter_mut().zip(values(pixel).zip(values(next)))
            {
                channel.values.push(value);
                channel.steps.push((value - next).abs());
            }
        }
    }
    let zero_share = 1.0 - channels[0].values.len() as f64 / f64::from(count);
    (channels, zero_share)
}

/// Whether grey channels show dark tissue on an even, bright background.
fn is_brightfield(stored: &ImageInfo, channels: &[ChannelSample], zero_share: f64) -> bool {
    let is_8_bit = stored.sample_type == SampleType::U8;
    let has_bright_glass = |channel: &ChannelSample| {
        let Some(exposure) = channel.without_offset() else { return false };
        let white = if is_8_bit && stored.channels > 1 { 255.0 } else { exposure.end };
        let [[low, high], [darkest, dark]] =
            [BRIGHT_QUANTILES, DARK_QUANTILES].map(|pair| pair.map(|at| channel.quantile(at)));
        // Glass is the most even part of a slide, whichever end of the range it is at.
        let has_dark_glass = dark < high / 2.0 && 3.0 * (dark - darkest) < high - low;
        high >= MIN_GLASS_BRIGHTNESS * white
            && high - low <= MAX_GLASS_SPREAD * white
            && (is_8_bit || !has_dark_glass)
    };
    // Only 8-bit brightfield scans have black margins, or colours that are stored as grey channels.
    let is_possible = match is_8_bit {
        true => stored.channels <= 4,
        false => stored.channels == 1 && zero_share < 0.05,
    };
    let dark = channels.iter().map(|channel| channel.quantile(DARK_QUANTILES[1]));
    let is_dense = is_8_bit && channels.len() == 3 && dark.sum::<f32>() > 3.0 * MAX_8_BIT_OFFSET;
    is_possible && (is_dense || channels.iter().all(has_bright_glass))
}

impl<'a> RgbConverter<'a> {
    pub fn new(slide: &'a Image, thumbnail: &[u8]) -> Self {
        let info = slide.info();
        let is_8_bit = info.sample_type == SampleType::U8;
        let as_stored = Self { info, exposures: None, is_fluorescence: false };
        let has_colours = match info.colouring {
            Colouring::Rgba { .. } => is_8_bit && info.channels >= 4,
            Colouring::Palette(_) => is_8_bit && info.channels == 1,
            _ => info.is_rgb(),
        };
        if has_colours {
            return as_stored;
        }
        let (channels, zero_share) = sample_channels(info, thumbnail);
        let stored = slide.stored();
        if !stored.colouring.is_colour() && !is_brightfield(stored, &channels, zero_share) {
            let is_integer = !matches!(info.sample_type, SampleType::F32 | SampleType::F64);
            let exposures = Some(exposure::find(&channels, zero_share, is_integer));
            return Self { info, exposures, is_fluorescence: true };
        }
        let exposures = channels.iter().map(ChannelSample::without_offset).collect();
        Self { exposures: Some(exposures).filter(|_| info.pixel_bytes() != 3), ..as_stored }
    }

    /// Transparent pixels become black, and non-RGB pixels the grey of their brightest channel.
    pub fn convert(&self, pixels: Vec<u8>) -> Vec<u8> {
        let info = self.info;
        let count = pixels.len() / info.pixel_bytes();
        let Some(exposures) = &self.exposures else {
            if info.pixel_bytes() == 3 {
                return pixels;
            }
            let mut rgba = vec![[0; 4]; count];
            row_to_rgba(info, &pixels, &vec![255; count], &mut rgba);
            return rgba.iter().flat_map(|pixel| &pixel[..3]).copied().collect();
        };
        let scales = Vec::from_iter(exposures.iter().map(|exposure| {
            exposure.as_ref().map_or((0.0, 0.0), |it| (it.start, 255.0 / (it.end - it.start)))
        }));
        let is_colour = info.colouring == Colouring::Rgb && scales.len() == 3;
        let mut rgb = Vec::with_capacity(3 * count);
        for pixel in pixels.chunks_exact(info.pixel_bytes()) {
            let values = sample::values(info.sample_type, pixel).zip(&scales);
            let levels = values.map(|(value, (black, gain))| ((value as f32 - black) * gain) as u8);
            if is_colour {
                rgb.extend(levels);
            } else {
                rgb.extend([levels.max().unwrap_or(0); 3]);
            }
        }
        rgb
    }
}
