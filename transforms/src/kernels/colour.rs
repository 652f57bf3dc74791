//! The colour of one vector of pixels after each colour step.

use fearless_simd::prelude::*;
use tilecache_protocol::SampleType;

use crate::sample::{self, ROUNDING_BIAS};

pub type Rgb<S> = [<S as Simd>::f32s; 3];

/// The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and
/// Johnston, 2001).
const STAINS: [[f64; 3]; 3] = [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]];

/// The values that the samples of an image can have.
#[derive(Clone, Copy, Debug)]
pub struct Levels {
    pub white: f32,
    pub is_integer: bool,
}

impl Levels {
    pub fn of(sample_type: SampleType) -> Self {
        Self {
            white: sample::white(sample_type) as f32,
            is_integer: sample::is_integer(sample_type),
        }
    }

    /// Rounds down for an integer type, as torchvision does after each colour step.
    #[inline(always)]
    fn floor<S: Simd>(self, value: S::f32s) -> S::f32s {
        if self.is_integer { value.floor() } else { value }
    }

    /// The luma of ITU-R BT.601, with torchvision's weights.
    #[inline(always)]
    pub fn grey<S: Simd>(self, [red, green, blue]: Rgb<S>) -> S::f32s {
        self.floor::<S>(blue.mul_add(0.114, green.mul_add(0.587, red * 0.2989)))
    }

    /// Moves each channel towards `other`, or away from it if `factor` exceeds one.
    #[inline(always)]
    pub fn blend<S: Simd>(self, mut rgb: Rgb<S>, other: S::f32s, factor: f64) -> Rgb<S> {
        for value in &mut rgb {
            let blended = other.mul_add((1.0 - factor) as f32, *value * factor as f32);
            *value = self.floor::<S>(blended.clamp(0.0, self.white));
        }
        rgb
    }

    /// Hue in turns, saturation and value, each from 0 to 1.
    ///
    /// There are quicker ways to rotate a hue. This one rounds as torchvision does, where a single
    /// level's difference could grow to three in the rest of a colour jitter.
    #[inline(always)]
    pub fn to_hsv<S: Simd>(self, simd: S, [red, green, blue]: Rgb<S>) -> Rgb<S> {
        let unit = self.white.recip();
        let (red, green, blue) = (red * unit, green * unit, blue * unit);
        let value = red.max(green).max(blue);
        let chroma = value - red.min(green).min(blue);
        // The hue is a sixth of a turn either side of the strongest channel's.
        let (is_red, is_green) = (value.simd_eq(red), value.simd_eq(green));
        let before = is_red.select(blue, is_green.select(red, green));
        let after = is_red.select(green, is_green.select(blue, red));
        let two = S::f32s::splat(simd, 2.0);
        let centre = is_red.select(S::f32s::splat(simd, 0.0), is_green.select(two, two + two));
        let middle = (value - before.max(after)) / chroma.max(f32::MIN_POSITIVE);
        let is_before = before.simd_ge(after);
        let hue = is_before.select(middle + centre - 1.0, centre + 1.0 - middle) * (1.0 / 6.0);
        [fraction::<S>(hue + 1.0), chroma / value.abs().max(f32::MIN_POSITIVE), value]
    }

    /// The inverse of `to_hsv`, after adding `turns` to the hue.
    #[inline(always)]
    pub fn to_rgb<S: Simd>(self, [hue, saturation, value]: Rgb<S>, turns: f32) -> Rgb<S> {
        let position = fraction::<S>(hue + turns) * 6.0;
        let (sector, least) = (position.floor(), -saturation + 1.0);
        let ramp = saturation * (position - sector);
        // From the weakest channel to the strongest. The middle one rises in the even sectors.
        let is_even = (S::i32s::truncate_from(sector) & 1).simd_eq(0);
        let middle = is_even.select(ramp + least, -ramp + 1.0) * value;
        let scale = if self.is_integer { integer_scale(self.white) } else { 1.0 };
        let low = self.floor::<S>((least * value).clamp(0.0, 1.0) * scale);
        let middle = self.floor::<S>(middle.clamp(0.0, 1.0) * scale);
        let high = self.floor::<S>(value * scale);
        let (from_cyan, from_green) = ((sector - 2.5).abs(), (sector - 1.5).abs());
        let from_blue = (sector - 3.5).abs();
        [
            from_cyan.simd_lt(1.0).select(low, from_cyan.simd_lt(2.0).select(middle, high)),
            from_green.simd_lt(1.0).select(high, from_green.simd_lt(2.0).select(middle, low)),
            from_blue.simd_lt(1.0).select(high, from_blue.simd_lt(2.0).select(middle, low)),
        ]
    }

    #[inline(always)]
    pub fn solarize<S: Simd>(self, mut rgb: Rgb<S>, threshold: f32) -> Rgb<S> {
        for value in &mut rgb {
            *value = value.simd_ge(threshold).select(-*value + self.white, *value);
        }
        rgb
    }

    /// The log2 of each channel's share of white: its optical density, negated and in bits.
    #[inline(always)]
    pub fn to_log_light<S: Simd>(self, mut rgb: Rgb<S>) -> Rgb<S> {
        for value in &mut rgb {
            // Black has no optical density, so it counts as the darkest level of an 8-bit image.
            *value = log2::<S>((*value * self.white.recip()).max(1.0 / 255.0));
        }
        rgb
    }

    /// The inverse of `to_log_light`, for values from -126 to 0.
    #[inline(always)]
    pub fn to_light<S: Simd>(self, mut rgb: Rgb<S>) -> Rgb<S> {
        for value in &mut rgb {
            let light = exp2::<S>(*value) * self.white;
            *value = if self.is_integer { light.round_ties_even() } else { light };
        }
        rgb
    }
}

/// The factor by which torchvision scales 0..=1 to integers up to `white`, before it rounds down.
pub fn integer_scale(white: f32) -> f32 {
    (white + 0.999).min((white + 1.0).next_down())
}

/// For each channel, its log2 light as a linear function of those of red, green and blue, and one.
#[derive(Clone, Copy, Debug)]
pub struct StainMix([[f32; 4]; 3]);

impl StainMix {
    /// Multiplies the amount of each stain by its scale, and then adds its shift.
    pub fn new(scales: [f64; 3], shifts: [f64; 3]) -> Self {
        let cofactor = |row: usize, column: usize| {
            let at = |down: usize, across: usize| STAINS[(row + down) % 3][(column + across) % 3];
            at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)
        };
        let sum = |term: &dyn Fn(usize) -> f64| (0..3).map(term).sum::<f64>();
        let determinant = sum(&|column| STAINS[0][column] * cofactor(0, column));
        Self([0, 1, 2].map(|to| {
            let weight = |from| {
                sum(&|stain| {
                    cofactor(stain, from) / determinant * scales[stain] * STAINS[stain][to]
                })
            };
            let offset = -sum(&|stain| shifts[stain] * STAINS[stain][to]) / std::f64::consts::LN_2;
            [weight(0), weight(1), weight(2), offset].map(|value| value as f32)
        }))
    }

    /// Maps the results of [`Levels::to_log_light`], and clamps them to white.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, simd: S, mut rgb: Rgb<S>) -> Rgb<S> {
        let [red, green, blue] = rgb;
        for (value, &[r, g, b, offset]) in rgb.iter_mut().zip(&self.0) {
            let offset = S::f32s::splat(simd, offset);
            *value = blue.mul_add(b, green.mul_add(g, red.mul_add(r, offset))).clamp(-126.0, 0.0);
        }
        rgb
    }
}

#[inline(always)]
fn fraction<S: Simd>(value: S::f32s) -> S::f32s {
    value - value.floor()
}

/// The logarithm of positive numbers, to within 2e-4.
#[inline(always)]
fn log2<S: Simd>(value: S::f32s) -> S::f32s {
    // A float's bits, read as a fixed-point number, are its exponent plus its mantissa's fraction.
    let bits: S::i32s = value.bitcast();
    let linear = S::f32s::float_from(bits - 1.0_f32.to_bits() as i32) * (1.0 / (1 << 23) as f32);
    let fraction = (bits & 0x7F_FFFF | 1.0_f32.to_bits() as i32).bitcast::<S::f32s>() - 1.0;
    let correction = fraction
        .mul_add(-0.082_131, 0.321_189)
        .mul_add(fraction, -0.677_784)
        .mul_add(fraction, 0.438_726);
    correction.mul_add(fraction, linear)
}

/// Two to the power of numbers from -126 to 0, to within a relative 1e-5.
#[inline(always)]
fn exp2<S: Simd>(exponent: S::f32s) -> S::f32s {
    let biased = exponent + ROUNDING_BIAS;
    let rest = exponent - (biased - ROUNDING_BIAS);
    let power = rest
        .mul_add(0.009_583, 0.055_906)
        .mul_add(rest, 0.240_241)
        .mul_add(rest, 0.693_124)
        .mul_add(rest, 1.0);
    (power.bitcast::<S::i32s>() + (biased.bitcast::<S::i32s>() << 23)).bitcast()
}
