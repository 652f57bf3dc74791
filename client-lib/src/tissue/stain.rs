//! Tells tissue from the rest of an RGB thumbnail.
//!
//! Stain is colour: glass, dust, shadows and margins of black or white have none. Otsu's threshold
//! always finds two classes, so it is kept within bounds, which hold where a slide has only one.

use super::otsu;
use crate::pixels::resample::rgb_to_channels_first;

/// Statistics look at one pixel in so many.
const SAMPLING: usize = 23;
/// Glass has less stain than the first, and what has more than the second is tissue.
const LEAST_THRESHOLD: u8 = 6;
const MOST_THRESHOLD: u8 = 12;
/// A picture with no more colour than this is grey. So many of its levels then count as one of stain.
const GREY: u8 = 2;
const GREY_LEVELS: u8 = 4;
/// Glass is bright and even, and has no more tint than this.
const LEAST_GLASS: u8 = 160;
const GLASS_SPREAD: u16 = 3 * 8;
const MOST_TINT: u8 = 30;
/// A margin is as dark as this.
const BLACK: u8 = 10;
/// Gaps up to twice so many pixels wide are closed.
const CLOSING: usize = 2;

type Rgb = [u8; 3];

#[inline]
fn chroma([red, green, blue]: Rgb) -> u8 {
    red.max(green).max(blue) - red.min(green).min(blue)
}

/// 1 for each pixel of tissue, and else 0. Unless it `has_margins`, black is a dark background.
pub fn tissue(rgb: &[u8], width: usize, has_margins: bool) -> Vec<u8> {
    let pixels: &[Rgb] = rgb.as_chunks().0;
    let sample: Vec<Rgb> = pixels.iter().step_by(SAMPLING).copied().collect();
    let mut planar = vec![0; rgb.len()];
    rgb_to_channels_first(rgb, &mut planar);
    let planes = [0, 1, 2].map(|at| &planar[at * pixels.len()..][..pixels.len()]);
    let flags = if sample.iter().all(|&pixel| chroma(pixel) <= GREY) {
        by_brightness(planes[1], width, has_margins)
    } else {
        by_colour(planes, width, tint_of_glass(sample))
    };
    let grown = (0..CLOSING).fold(flags, |flags, _| filter(&flags, width, |a, b, c| a | b | c));
    (0..CLOSING).fold(grown, |flags, _| filter(&flags, width, |a, b, c| a & b & c))
}

/// What each channel of the glass has beyond its weakest: nothing if no glass shows.
fn tint_of_glass(mut sample: Vec<Rgb>) -> Rgb {
    let brightness = |pixel: &Rgb| pixel.iter().map(|&value| u16::from(value)).sum::<u16>();
    let darker = sample.len() * 9 / 10;
    let least = brightness(sample.select_nth_unstable_by_key(darker, brightness).1);
    let brightest = &mut sample[darker..];
    let middle = brightest.len() / 2;
    let glass =
        [0, 1, 2].map(|at| brightest.select_nth_unstable_by_key(middle, |pixel| pixel[at]).1[at]);
    let [red, green, blue] = glass;
    let weakest = red.min(green).min(blue);
    // Pink is pale eosin, unless it is faint beside a strong stain.
    let is_pink = green.saturating_add(GREY) < red.min(blue);
    let stronger = sample.iter().filter(|&&pixel| chroma(pixel) / 3 >= chroma(glass)).count();
    let is_eosin = is_pink && stronger < sample.len() / 50;
    let is_even = brightness(&glass) <= least + GLASS_SPREAD;
    let is_glass = weakest >= LEAST_GLASS && chroma(glass) <= MOST_TINT && is_even && !is_eosin;
    if is_glass { glass.map(|value| value - weakest) } else { [0; 3] }
}

fn by_colour(planes: [&[u8]; 3], width: usize, tint: Rgb) -> Vec<u8> {
    let stain = |[red, green, blue]: [&[u8]; 3]| {
        let pixels = red.iter().zip(green).zip(blue);
        Vec::from_iter(pixels.map(|((&red, &green), &blue)| {
            let pixel = [red, green, blue];
            chroma(pixel).min(chroma([0, 1, 2].map(|at| pixel[at].saturating_sub(tint[at]))))
        }))
    };
    let smooth = planes.map(|plane| blur(plane, width));
    above_threshold(&stain(planes), &stain(smooth.each_ref().map(Vec::as_slice)))
}

/// Tissue is darker than bright glass, or else it glows in the dark.
fn by_brightness(grey: &[u8], width: usize, has_margins: bool) -> Vec<u8> {
    let sample = grey.iter().step_by(SAMPLING).copied();
    let mut lit: Vec<u8> = sample.clone().filter(|&value| value > BLACK).collect();
    lit.sort_unstable();
    let Some(&glass) = lit.get(lit.len() * 9 / 10) else { return vec![0; grey.len()] };
    let is_even = glass - lit[lit.len() * 3 / 4] <= GREY_LEVELS * LEAST_THRESHOLD / 2;
    let is_all_lit = lit.len() >= sample.len() * 19 / 20;
    if glass >= LEAST_GLASS && is_even && (has_margins || is_all_lit) {
        // The edge of a black margin is grey.
        let darkest_near = filter(grey, width, |a, b, c| a.min(b).min(c));
        let stain = Vec::from_iter(grey.iter().zip(&darkest_near).map(|(&own, &near)| {
            if near > BLACK { glass.saturating_sub(own) / GREY_LEVELS } else { 0 }
        }));
        return above_threshold(&stain, &blur(&stain, width));
    }
    // On a logarithmic scale, bright nuclei do not draw the threshold above the rest of the tissue.
    let scale: [u8; 256] = std::array::from_fn(|value| ((value as f32).ln_1p() * 45.0) as u8);
    let threshold = otsu::threshold(sample.map(|value| scale[usize::from(value)]));
    // Background is darker than a quarter of the tissue's brightness.
    let threshold = threshold.min(scale[usize::from(glass / 4)]);
    blur(grey, width).iter().map(|&value| u8::from(scale[usize::from(value)] > threshold)).collect()
}

/// Noise has colour only until it is smoothed. Smoothing alone would spread the tissue.
fn above_threshold(stain: &[u8], smooth: &[u8]) -> Vec<u8> {
    // A dark stain must not draw the threshold above a pale one.
    let capped = smooth.iter().step_by(SAMPLING).map(|&value| value.min(2 * MOST_THRESHOLD));
    let threshold = otsu::threshold(capped).clamp(LEAST_THRESHOLD, MOST_THRESHOLD);
    let is_tissue = |(&own, &near): (&u8, &u8)| (own > threshold) & (near > LEAST_THRESHOLD);
    stain.iter().zip(smooth).map(|pair| u8::from(is_tissue(pair))).collect()
}

fn blur(plane: &[u8], width: usize) -> Vec<u8> {
    filter(plane, width, |a, b, c| ((u16::from(a) + u16::from(b) + u16::from(c) + 1) / 3) as u8)
}

/// Combines each pixel with its two neighbours, down and then across. Edges are repeated.
fn filter(plane: &[u8], width: usize, combine: impl Fn(u8, u8, u8) -> u8) -> Vec<u8> {
    let last = plane.len() / width - 1;
    let row = |y: usize| &plane[y.min(last) * width..][..width];
    let combined = |out: &mut [u8], [a, b, c]: [&[u8]; 3]| {
        for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
            *out = combine(a, b, c);
        }
    };
    let mut out = vec![0; plane.len()];
    let mut line = vec![0; width + 2];
    for (y, out) in out.chunks_exact_mut(width).enumerate() {
        combined(&mut line[1..], [row(y.saturating_sub(1)), row(y), row(y + 1)]);
        line[0] = line[1];
        line[width + 1] = line[width];
        combined(out, [&line, &line[1..], &line[2..]]);
    }
    out
}
