//! Tells tissue from the rest of an RGB thumbnail.
//!
//! Stain is colour: glass, dust, shadows and margins of black or white have none. Otsu's threshold
//! always finds two classes, so it is kept within bounds, which hold where a slide has only one.

use super::cells::Cells;
use super::filter::{blur, dilate, erode, filter};
use super::glass::{self, BLACK, chroma};
use super::picture::Rgb;
use super::{ink, otsu, regions};
use crate::pixels::resample::rgb_to_channels_first;
use crate::pixels::vectorised;

/// Statistics look at one pixel in this many, or fewer.
const SAMPLING: usize = 23;
/// The bounds of the automatic threshold, in grey levels of colour. On glass it can be lower, since
/// the darkening of stain is tested too.
const MIN_THRESHOLD: u8 = 6;
const MAX_THRESHOLD: u8 = 12;
const MAX_THRESHOLD_ON_GLASS: u8 = 7;
/// Stain darkens a channel by at least this much. The colour noise of glass does not.
const MIN_DARKENING: u8 = 11;
/// Noise beyond this many grey levels adds to the darkening that tissue must have, up to a limit.
const USUAL_NOISE: u8 = 2;
const MAX_NOISE_MARGIN: u8 = 12;
/// Pale tissue has at least this much colour, and is this much darker than glass.
const PALE_COLOUR: u8 = 3;
const PALE_DARKENING: u8 = 16;
/// What is darker than this many times its colour is dirt, a shadow or black ink.
const MAX_DARKENING_PER_COLOUR: u16 = 11;
/// A picture with no more colour than this is grey. Four of its levels then count as one of colour.
const GREY: u8 = 2;
const GREY_LEVELS: u8 = 4;
const MIN_GREY_GLASS: u8 = 160;
/// Gaps up to twice this many pixels wide are closed.
const CLOSING: usize = 2;

/// The controls of [`TissueOptions`](super::detect::TissueOptions), with areas in pixels.
pub struct Settings {
    pub keep_ink: bool,
    pub min_pixels: f64,
    pub max_hole_pixels: f64,
    pub threshold: Option<u8>,
    /// If false, black is a dark background.
    pub has_margins: bool,
}

/// 1 for each pixel of tissue, and else 0.
pub fn tissue(rgb: &[u8], width: usize, settings: &Settings) -> Vec<u8> {
    let pixels: &[Rgb] = rgb.as_chunks().0;
    let mut planar = vec![0; rgb.len()];
    rgb_to_channels_first(rgb, &mut planar);
    let planes = [0, 1, 2].map(|at| &planar[at * pixels.len()..][..pixels.len()]);
    let mut ink = None;
    let mut flags = if pixels.iter().step_by(SAMPLING).all(|&pixel| chroma(pixel) <= GREY) {
        by_brightness(planes[1], width, settings)
    } else {
        let cells = Cells::new(planes, width);
        let glass = glass::find(&cells);
        let noise = glass.map_or(0, |glass| glass::noise(&cells, glass));
        ink = glass.and_then(|glass| Some((ink::find(&cells, glass)?, glass, cells)));
        by_colour(planes, width, glass, noise, settings.threshold)
    };
    let paint_ink = |flags: &mut [u8]| {
        let Some((ink, glass, cells)) = &ink else { return };
        cells.for_each_flagged(ink, width, pixels.len() / width, |run| {
            // Kept ink includes black, which has no colour.
            let is_kept =
                |pixel: &Rgb| settings.keep_ink && darkening(*pixel, *glass) >= PALE_DARKENING;
            flags[run.clone()]
                .iter_mut()
                .zip(&pixels[run])
                .for_each(|(flag, pixel)| *flag = is_kept(pixel).into());
        });
    };
    flags = (0..CLOSING).fold(flags, |flags, _| dilate(&flags, width));
    flags = (0..CLOSING).fold(flags, |flags, _| erode(&flags, width));
    if settings.keep_ink {
        paint_ink(&mut flags);
    }
    regions::fill_holes(&mut flags, width, settings.max_hole_pixels);
    if !settings.keep_ink {
        paint_ink(&mut flags);
    }
    regions::remove_specks(&mut flags, width, settings.min_pixels);
    flags
}

/// How much darker than the glass a pixel is, in each channel.
#[inline(always)]
fn absorbed([red, green, blue]: Rgb, glass: Rgb) -> Rgb {
    [glass[0].saturating_sub(red), glass[1].saturating_sub(green), glass[2].saturating_sub(blue)]
}

/// The same, in the channel where it is most so.
#[inline(always)]
fn darkening(pixel: Rgb, glass: Rgb) -> u8 {
    let [red, green, blue] = absorbed(pixel, glass);
    red.max(green).max(blue)
}

/// A mean over the channels, so that the noise of one does not pass for pale tissue.
#[inline(always)]
fn even_darkening(pixel: Rgb, glass: Rgb) -> u8 {
    let [red, green, blue] = absorbed(pixel, glass);
    ((u16::from(red) + 2 * u16::from(green) + u16::from(blue)) / 4) as u8
}

/// Colour, without the glass's `tint`. White has none, whatever the tint of the glass beside it.
#[inline(always)]
fn colour(pixel: Rgb, tint: Rgb) -> u8 {
    chroma(pixel).min(chroma(absorbed(tint, pixel)))
}

/// The rule for one pixel. Noise has colour only until it is smoothed. Smoothing alone would spread
/// the tissue, so a pixel must pass both as it is and smoothed.
#[derive(Clone, Copy)]
struct Rule {
    glass: Rgb,
    tint: Rgb,
    threshold: u8,
    min_darkening: u8,
    pale_colour: u8,
    pale_darkening: u8,
}

impl Rule {
    #[inline(always)]
    fn has_colour(self, own: Rgb, smooth: Rgb) -> bool {
        passes(colour(own, self.tint), colour(smooth, self.tint), self.threshold)
    }

    #[inline(always)]
    fn is_stain_on_glass(self, own: Rgb, smooth: Rgb) -> bool {
        let (colour, dark) = (colour(smooth, self.tint), even_darkening(smooth, self.glass));
        let is_stain =
            self.has_colour(own, smooth) & (darkening(smooth, self.glass) >= self.min_darkening);
        let is_pale = (colour >= self.pale_colour)
            & (dark >= self.pale_darkening)
            & (even_darkening(own, self.glass) >= PALE_DARKENING);
        (is_stain | is_pale) & (u16::from(colour) * MAX_DARKENING_PER_COLOUR >= u16::from(dark))
    }
}

/// Tests each pixel with its smoothed self.
fn each_pixel(own: [&[u8]; 3], smooth: [&[u8]; 3], test: impl Fn(Rgb, Rgb) -> bool) -> Vec<u8> {
    let mut flags = vec![0; own[0].len()];
    vectorised(
        #[inline(always)]
        || {
            let pairs = pixels_of(own).zip(pixels_of(smooth));
            for (flag, (own, smooth)) in flags.iter_mut().zip(pairs) {
                *flag = test(own, smooth).into();
            }
        },
    );
    flags
}

#[inline(always)]
fn pixels_of([red, green, blue]: [&[u8]; 3]) -> impl Iterator<Item = Rgb> {
    red.iter().zip(green).zip(blue).map(|((&red, &green), &blue)| [red, green, blue])
}

fn by_colour(
    planes: [&[u8]; 3],
    width: usize,
    glass: Option<Rgb>,
    noise: u8,
    given: Option<u8>,
) -> Vec<u8> {
    let tint = glass
        .map_or([0; 3], |glass| glass.map(|value| value - glass[0].min(glass[1]).min(glass[2])));
    let smooth = planes.map(|plane| blur(plane, width));
    let smooth = smooth.each_ref().map(Vec::as_slice);
    let sample = (0..smooth[0].len()).step_by(3 * SAMPLING);
    let sample = sample.map(|at| colour([smooth[0][at], smooth[1][at], smooth[2][at]], tint));
    let most = if glass.is_some() { MAX_THRESHOLD_ON_GLASS } else { MAX_THRESHOLD };
    let margin = (2 * noise.saturating_sub(USUAL_NOISE)).min(MAX_NOISE_MARGIN);
    let rule = Rule {
        glass: glass.unwrap_or_default(),
        tint,
        threshold: given.unwrap_or_else(|| automatic_threshold(sample, most)),
        min_darkening: MIN_DARKENING + margin,
        pale_colour: given.map_or(PALE_COLOUR, |given| given.saturating_add(1)),
        pale_darkening: PALE_DARKENING + margin / 2,
    };
    match glass {
        Some(_) => each_pixel(planes, smooth, move |own, near| rule.is_stain_on_glass(own, near)),
        None => each_pixel(planes, smooth, move |own, near| rule.has_colour(own, near)),
    }
}

/// Tissue is darker than bright glass, or else it glows in the dark.
fn by_brightness(grey: &[u8], width: usize, settings: &Settings) -> Vec<u8> {
    let sample = grey.iter().step_by(SAMPLING).copied();
    let mut lit: Vec<u8> = sample.clone().filter(|&value| value > BLACK).collect();
    lit.sort_unstable();
    let Some(&glass) = lit.get(lit.len() * 9 / 10) else { return vec![0; grey.len()] };
    let is_even = glass - lit[lit.len() * 3 / 4] <= GREY_LEVELS * MIN_THRESHOLD / 2;
    let is_all_lit = lit.len() >= sample.len() * 19 / 20;
    if glass >= MIN_GREY_GLASS && is_even && (settings.has_margins || is_all_lit) {
        // The edge of a black margin is grey.
        let darkest_near = filter(grey, width, |a, b, c| a.min(b).min(c));
        let stain = Vec::from_iter(grey.iter().zip(&darkest_near).map(|(&own, &near)| {
            if near > BLACK { glass.saturating_sub(own) / GREY_LEVELS } else { 0 }
        }));
        let smooth = blur(&stain, width);
        let automatic =
            || automatic_threshold(smooth.iter().step_by(SAMPLING).copied(), MAX_THRESHOLD);
        let threshold = settings.threshold.map_or_else(automatic, |given| given / GREY_LEVELS);
        let pairs = stain.iter().zip(&smooth);
        return pairs.map(|(&own, &near)| passes(own, near, threshold).into()).collect();
    }
    // On a logarithmic scale, bright nuclei do not draw the threshold above the rest of the tissue.
    let scale: [u8; 256] = std::array::from_fn(|value| ((value as f32).ln_1p() * 45.0) as u8);
    let automatic = otsu::threshold(sample.map(|value| scale[usize::from(value)]));
    // Background is darker than a quarter of the tissue's brightness.
    let automatic = automatic.min(scale[usize::from(glass / 4)]);
    let is_lit = |value: u8| {
        settings.threshold.map_or(scale[usize::from(value)] > automatic, |given| value > given)
    };
    blur(grey, width).iter().map(|&value| u8::from(is_lit(value))).collect()
}

/// Otsu's threshold for a sample of the stain, up to `most`.
fn automatic_threshold(sample: impl Iterator<Item = u8>, most: u8) -> u8 {
    // A dark stain must not draw the threshold above a pale one.
    otsu::threshold(sample.map(|value| value.min(2 * MAX_THRESHOLD))).clamp(MIN_THRESHOLD, most)
}

/// Whether a pixel has enough stain, as it is and smoothed.
#[inline(always)]
fn passes(own: u8, smooth: u8, threshold: u8) -> bool {
    (own > threshold) & (smooth > threshold.min(MIN_THRESHOLD))
}
