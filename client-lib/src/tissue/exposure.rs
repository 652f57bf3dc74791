//! Finds the range of values in which each channel of a fluorescence thumbnail shows tissue.
//!
//! Bare glass is not black: every pixel has the camera's offset and noise, and a channel without a
//! marker has nothing else. Stretching such a channel to full contrast would light up the glass.

use std::ops::Range;

/// The quantile of a channel's signal that is white. Below 1, so that hot pixels are ignored.
const WHITE_QUANTILE: f64 = 0.995;
/// The quantile of a channel that is taken for glass, and the one up to which noise is measured.
const GLASS_QUANTILE: f64 = 0.05;
const NOISE_QUANTILE: f64 = 0.1;
/// Glass reaches this many times its noise above its level, and signal lies twice as far above.
const NOISE_MARGIN: f32 = 4.0;
/// White is at least this many times the noise above the glass, so that noise stays dark.
const MIN_RANGE: f32 = 32.0;
/// Clear signal also exceeds the glass by this fraction, which uneven illumination does not.
const CLEAR_CONTRAST: f32 = 0.5;
/// A channel is blank unless at least this fraction of its pixels has signal.
const MIN_SIGNAL_SHARE: f64 = 0.0005;
/// Zeros are a margin around the glass, and not the background itself, if this fraction of the
/// other pixels is within `DARK_LEVEL` of the glass in every channel.
const MIN_GLASS_SHARE: f64 = 0.15;
const DARK_LEVEL: f32 = 0.03;
/// With fewer zeros than this fraction of the pixels, they cannot be the background.
const MIN_ZERO_SHARE: f64 = 0.02;

/// The values that become black and white. `None` for a blank channel.
pub type Exposure = Option<Range<f32>>;

/// One channel at a sample of a thumbnail's pixels.
#[derive(Clone, Default)]
pub struct ChannelSample {
    /// The finite values of the pixels that are not zero in every channel.
    pub values: Vec<f32>,
    /// The difference between each of those values and that of the next pixel.
    pub steps: Vec<f32>,
}

/// The value below which `fraction` of `values` lie, or zero if there are none.
pub fn quantile(values: impl Iterator<Item = f32>, fraction: f64) -> f32 {
    let mut values = Vec::from_iter(values);
    let rank = (values.len() as f64 * fraction) as usize;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(rank, f32::total_cmp).1 }
}

impl ChannelSample {
    pub fn quantile(&self, fraction: f64) -> f32 {
        quantile(self.values.iter().copied(), fraction)
    }

    /// The exposure if zero is black.
    pub fn without_offset(&self) -> Exposure {
        let white = quantile(self.values.iter().copied().filter(|&it| it > 0.0), WHITE_QUANTILE);
        (white > 0.0).then_some(0.0..white)
    }

    /// The exposure above `glass`, if enough values exceed it by its noise and by `contrast`.
    fn above(&self, glass: f32, min_noise: f32, contrast: f32) -> Exposure {
        let dark = self.quantile(NOISE_QUANTILE);
        let steps = self.values.iter().zip(&self.steps).filter(|(value, _)| **value <= dark);
        let noise = quantile(steps.map(|(_, &step)| step), 0.5);
        let margin = NOISE_MARGIN * noise.max(min_noise);
        let least = glass + (2.0 * margin).max(contrast * glass.abs());
        let signal = || self.values.iter().copied().filter(|&value| value > least);
        let is_blank = signal().count() as f64 <= MIN_SIGNAL_SHARE * self.values.len() as f64;
        let white = || quantile(signal(), WHITE_QUANTILE).max(glass + MIN_RANGE * noise);
        (!is_blank).then(|| glass + margin..white())
    }
}

/// Finds each channel's exposure. `zero_share` is the fraction of pixels that are zero in all.
pub fn find(channels: &[ChannelSample], zero_share: f64, is_integer: bool) -> Vec<Exposure> {
    let glass = Vec::from_iter(channels.iter().map(|channel| channel.quantile(GLASS_QUANTILE)));
    let with_margins = |min_noise, contrast| {
        let pairs = channels.iter().zip(&glass);
        Vec::from_iter(pairs.map(|(channel, &glass)| channel.above(glass, min_noise, contrast)))
    };
    // Rounding hides noise that is smaller than one count.
    let rounding = f32::from(u8::from(is_integer));
    let mut found = with_margins(rounding, CLEAR_CONTRAST);
    if found.iter().all(Option::is_none) {
        found = with_margins(rounding / 4.0, 0.0);
    }
    let is_dark = |&at: &usize| {
        channels.iter().zip(&glass).zip(&found).all(|((channel, glass), exposure)| {
            let limit = |range: &Range<f32>| glass + DARK_LEVEL * (range.end - glass);
            exposure.as_ref().is_none_or(|range| channel.values[at] <= limit(range))
        })
    };
    let count = channels[0].values.len();
    let has_glass = found.iter().any(Option::is_some)
        && (0..count).filter(is_dark).count() as f64 >= MIN_GLASS_SHARE * count as f64;
    if zero_share >= MIN_ZERO_SHARE && !has_glass {
        return channels.iter().map(ChannelSample::without_offset).collect();
    }
    found
}
