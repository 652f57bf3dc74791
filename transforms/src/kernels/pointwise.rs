//! Applies a list of per-pixel operations in one pass. A strip of pixels is converted to floats,
//! goes through every operation while it is in the L1 cache, and is converted to the output's type.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::colour::{Levels, Rgb, StainMix};
use super::convert::{load, store};
use super::reorder::{interleave_three, split_three};
use super::with_simd;
use crate::image::{Layout, Pixels};

const STRIP_PIXELS: usize = 1024;
/// The number of floats in the widest vector.
const MAX_LANES: usize = 16;

/// An operation on the red, green and blue of a pixel together.
#[derive(Clone, Copy, Debug)]
pub enum Colour {
    Brightness(f64),
    /// Blends with the mean grey level, which the previous pass must have measured.
    Contrast(f64),
    Saturation(f64),
    /// Rotates the hue by this fraction of a turn.
    Hue(f64),
    Grayscale,
    Solarize(f32),
    Stains(StainMix),
    /// Changes nothing, and makes the pass return the mean grey level.
    MeasureGrey,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    Colour(Colour, Levels),
    /// Multiplies by a factor, and then maps by a (factor, offset) for all channels or for each.
    Linear(f32, &'a [[f32; 2]]),
    /// Rounds towards zero, and clamps to an integer type's range.
    Truncate([f32; 2]),
}

/// Three channels of a strip of pixels.
#[repr(align(64))]
struct Strip<T, const N: usize>([[T; N]; 3]);

/// Interleaved pixels must have one or three channels. `mean_grey` is what the previous pass
/// measured, and is replaced with what this one does.
pub fn apply(
    source: Pixels,
    operations: &[Operation],
    mean_grey: &mut f32,
    layout: Layout,
    out: &mut [u8],
) {
    *mean_grey = with_simd!(simd => apply_to_strips(simd, source.with_rows_joined(), operations, *mean_grey, layout, out));
}

#[simd]
fn apply_to_strips<S: Simd>(
    simd: S,
    source: Pixels,
    operations: &[Operation],
    mean_grey: f32,
    layout: Layout,
    out: &mut [u8],
) -> f32 {
    let [width, height] = source.layout.size;
    let (from, to) = (source.layout.sample_type, layout.sample_type);
    let group = if layout.channels == 3 { 3 } else { 1 };
    let mut values = Strip([[0.0; STRIP_PIXELS]; 3]);
    // Interleaved pixels pass through here as planes of their own type.
    let mut planes = Strip([[0; STRIP_PIXELS * size_of::<f64>()]; 3]);
    let mut total_grey = 0.0;
    for first in (0..layout.channels).step_by(group) {
        for (y, x) in
            (0..height).flat_map(|y| (0..width).step_by(STRIP_PIXELS).map(move |x| (y, x)))
        {
            let (values, len) = (&mut values.0[..group], STRIP_PIXELS.min(width - x));
            if source.layout.pixel_samples() == 1 {
                for (channel, values) in (first..).zip(&mut *values) {
                    load(
                        simd,
                        from,
                        &source.row(channel, y)[x * from.bytes()..],
                        &mut values[..len],
                    );
                }
            } else {
                let [red, green, blue] = &mut planes.0;
                let pixels = &source.row(0, y)[3 * x * from.bytes()..][..3 * len * from.bytes()];
                split_three(simd, from.bytes(), pixels, red, green, blue);
                for (plane, values) in planes.0.iter().zip(&mut *values) {
                    load(simd, from, plane, &mut values[..len]);
                }
            }

            for operation in operations {
                total_grey += f64::from(apply_one(simd, operation, mean_grey, first, values, len));
            }

            let (start, bytes) = ((y * width + x) * to.bytes(), len * to.bytes());
            if layout.pixel_samples() == 1 {
                for (channel, values) in (first..).zip(&*values) {
                    store(
                        simd,
                        to,
                        values,
                        &mut out[channel * width * height * to.bytes() + start..][..bytes],
                    );
                }
            } else {
                for (plane, values) in planes.0.iter_mut().zip(&*values) {
                    store(simd, to, values, &mut plane[..bytes]);
                }
                let [red, green, blue] = &planes.0;
                interleave_three(
                    simd,
                    to.bytes(),
                    [red, green, blue],
                    &mut out[3 * start..][..3 * bytes],
                );
            }
        }
    }
    (total_grey / (width * height) as f64) as f32
}

/// Changes the first `len` pixels of `values`, which has the channels from `first` on. Returns the
/// sum of their grey levels if the operation measures that.
#[simd]
fn apply_one<S: Simd>(
    simd: S,
    operation: &Operation,
    mean_grey: f32,
    first: usize,
    values: &mut [[f32; STRIP_PIXELS]],
    len: usize,
) -> f32 {
    let padded = len.next_multiple_of(MAX_LANES).min(STRIP_PIXELS);
    match *operation {
        Operation::Linear(factor, maps) => {
            for (channel, values) in (first..).zip(values) {
                let [scale, offset] = maps[channel % maps.len()];
                for lanes in values[..padded].chunks_exact_mut(S::f32s::LEN) {
                    (S::f32s::from_slice(simd, lanes) * factor)
                        .mul_add(scale, offset)
                        .store_slice(lanes);
                }
            }
        }
        Operation::Truncate([min, max]) => {
            for values in values {
                for lanes in values[..padded].chunks_exact_mut(S::f32s::LEN) {
                    S::f32s::from_slice(simd, lanes)
                        .trunc()
                        .max_precise(min)
                        .min(max)
                        .store_slice(lanes);
                }
            }
        }
        Operation::Colour(colour, levels) => {
            let [red, green, blue] = values else {
                unreachable!("a colour step has three channels")
            };
            // Black padding adds nothing to the sum of grey levels.
            for channel in [&mut *red, &mut *green, &mut *blue] {
                channel[len..padded].fill(0.0);
            }
            let rgb = [&mut red[..padded], &mut green[..padded], &mut blue[..padded]];
            return recolour(simd, colour, levels, mean_grey, rgb);
        }
    }
    0.0
}

#[inline(always)]
fn recolour<S: Simd>(
    simd: S,
    colour: Colour,
    levels: Levels,
    mean_grey: f32,
    mut planes: [&mut [f32]; 3],
) -> f32 {
    let (black, mean) = (S::f32s::splat(simd, 0.0), S::f32s::splat(simd, mean_grey));
    let mut total = black;
    // A macro gives each operation its own loop, with the operation inlined.
    macro_rules! each {
        (|$rgb:ident| $changed:expr) => {{
            let ([red, green, blue], lanes) = (&mut planes, S::f32s::LEN);
            let pairs = red.chunks_exact_mut(lanes).zip(green.chunks_exact_mut(lanes));
            for ((red, green), blue) in pairs.zip(blue.chunks_exact_mut(lanes)) {
                let $rgb: Rgb<S> = [
                    S::f32s::from_slice(simd, red),
                    S::f32s::from_slice(simd, green),
                    S::f32s::from_slice(simd, blue),
                ];
                let changed: Rgb<S> = $changed;
                changed[0].store_slice(red);
                changed[1].store_slice(green);
                changed[2].store_slice(blue);
            }
        }};
    }
    match colour {
        Colour::Brightness(factor) => each!(|rgb| levels.blend::<S>(rgb, black, factor)),
        Colour::Contrast(factor) => each!(|rgb| levels.blend::<S>(rgb, mean, factor)),
        Colour::Saturation(factor) => {
            each!(|rgb| levels.blend::<S>(rgb, levels.grey::<S>(rgb), factor))
        }
        Colour::Hue(turns) => {
            each!(|rgb| levels.to_hsv(simd, rgb));
            each!(|hsv| levels.to_rgb::<S>(hsv, turns as f32));
        }
        Colour::Grayscale => each!(|rgb| [levels.grey::<S>(rgb); 3]),
        Colour::Solarize(threshold) => each!(|rgb| levels.solarize::<S>(rgb, threshold)),
        Colour::Stains(mix) => {
            // One loop would be a chain too long for the CPU to overlap with the next pixels'.
            each!(|rgb| levels.to_log_light::<S>(rgb));
            each!(|rgb| mix.apply(simd, rgb));
            each!(|rgb| levels.to_light::<S>(rgb));
        }
        Colour::MeasureGrey => each!(|rgb| {
            total += levels.grey::<S>(rgb);
            rgb
        }),
    }
    total.reduce_sum()
}
