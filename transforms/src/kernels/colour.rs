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

    /// Rotates the hue of HSV by `turns`, which is from 0 to 1.
    #[inline(always)]
    pub fn rotate_hue<S: Simd>(self, [red, green, blue]: Rgb<S>, turns: f32) -> Rgb<S> {
        let (max, min) = (red.max(green).max(blue), red.min(green).min(blue));
        // The hue is kept multiplied by six times the chroma, which saves a division.
        let chroma = max - min;
        let (two, four, circle) = (chroma * 2.0, chroma * 4.0, chroma * 6.0);
        let not_red = max.simd_eq(green).select(blue - red + two, red - green + four);
        let hue = circle.mul_add(turns, max.simd_eq(red).select(green - blue, not_red));
        let hue =
            hue.simd_lt(0.0).select(hue + circle, hue.simd_ge(circle).select(hue - circle, hue));
        let mut rgb = [
            (hue - chroma * 3.0).abs() - chroma,
            two - (hue - two).abs(),
            two - (hue - four).abs(),
        ];
        let scale = if self.is_integer { integer_scale(self.white) / self.white } else { 1.0 };
        for value in &mut rgb {
            *value = self.floor::<S>((min + value.max(0.0).min(chroma)) * scale);
        }
        rgb
    }

    #[inline(always)]
    pub fn solarize<S: Simd>(self, mut rgb: Rgb<S>, threshold: f32) -> Rgb<S> {
        for value in &mut rgb {
            *value = value.simd_ge(threshold).select(-*value + self.white, *value);
        }
        rgb
    }

    #[inline(always)]
    pub fn mix_stains<S: Simd>(self, simd: S, mut rgb: Rgb<S>, mix: &StainMix) -> Rgb<S> {
        for value in &mut rgb {
            // Black has no optical density, so it counts as the darkest level of an 8-bit image.
            *value = log2::<S>((*value * self.white.recip()).max(1.0 / 255.0));
        }
        let [red, green, blue] = rgb;
        for (value, [r, g, b, offset]) in rgb.iter_mut().zip(mix.0) {
            let offset = S::f32s::splat(simd, offset);
            let exponent = blue.mul_add(b, green.mul_add(g, red.mul_add(r, offset)));
            let light = exp2::<S>(exponent.clamp(-32.0, 0.0)).min(1.0) * self.white;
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
