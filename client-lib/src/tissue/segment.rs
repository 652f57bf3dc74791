//! Segments the tissue in an RGB thumbnail.
//!
//! Stain has chroma, whereas glass, dust, shadows and black or white margins have none. Chroma is
//! split at an Otsu threshold, which is clamped because Otsu's method finds two classes even in a
//! slide that has one. Morphological closing, hole filling, ink removal and small-object removal
//! then clean up the mask. A greyscale thumbnail is thresholded on brightness instead.

use tilecache_transforms::{Content, Layout, Pixels, SampleType, reorder, vectorised};

use super::background::{self, BLACK, chroma};
use super::cells::Cells;
use super::filter::{blur, dilate, erode, filter};
use super::picture::Rgb;
use super::{components, ink, otsu};

/// Statistics are computed on at most one pixel in this many.
const SAMPLE_STRIDE: usize = 23;
/// The bounds of the automatic chroma threshold, in grey levels. The upper bound is lower in
/// brightfield, where a pixel must also be darker than the background.
const MIN_THRESHOLD: u8 = 6;
const MAX_THRESHOLD: u8 = 12;
const MAX_BRIGHTFIELD_THRESHOLD: u8 = 7;
/// Stain darkens some channel by at least this many grey levels. Background colour noise does not.
const MIN_DARKENING: u8 = 11;
/// Background noise above this many grey levels adds a margin to the darkening that tissue needs.
const USUAL_NOISE: u8 = 2;
const MAX_NOISE_MARGIN: u8 = 12;
/// Pale tissue has at least this much chroma, and is `PALE_DARKENING` darker than the background.
const PALE_CHROMA: u8 = 3;
const PALE_DARKENING: u8 = 16;
/// A pixel whose darkening exceeds this multiple of its chroma is dirt, shadow or black ink.
const MAX_DARKENING_PER_CHROMA: u16 = 11;
/// A thumbnail with no chroma above this value is greyscale. `GREY_PER_CHROMA` levels of darkening
/// then count as one level of chroma.
const MAX_GREY_CHROMA: u8 = 2;
const GREY_PER_CHROMA: u8 = 4;
const MIN_GREY_BACKGROUND: u8 = 160;
/// The radius of the morphological closing, in pixels. Gaps up to twice as wide are closed.
const CLOSING_RADIUS: usize = 2;

/// [`TissueOptions`](super::detect::TissueOptions), with the areas converted to thumbnail pixels.
pub struct Settings {
    pub keep_ink: bool,
    pub min_pixels: f64,
    pub max_hole_pixels: f64,
    pub threshold: Option<u8>,
    /// Whether the background is known to be dark. If not, black may be an unscanned margin.
    pub is_fluorescence: bool,
}

/// Returns a mask with 1 for each tissue pixel, and 0 elsewhere.
pub fn segment(rgb: &[u8], width: usize, settings: &Settings) -> Vec<u8> {
    let pixels: &[Rgb] = rgb.as_chunks().0;
    let mut planar = vec![0; rgb.len()];
    let layout = Layout::new([pixels.len(), 1], 3, SampleType::U8, Content::Rgb);
    reorder(Pixels::new(rgb, layout).expect("the layout is that of `rgb`"), &mut planar);
    let planes = [0, 1, 2].map(|at| &planar[at * pixels.len()..][..pixels.len()]);
    let mut ink = None;
    let is_grey = pixels.iter().step_by(SAMPLE_STRIDE).all(|&rgb| chroma(rgb) <= MAX_GREY_CHROMA);
    let mut flags = if is_grey {
        threshold_brightness(planes[1], width, settings)
    } else {
        let cells = Cells::new(planes, width);
        let background = background::estimate(&cells);
        let noise = background.map_or(0, |background| background::noise(&cells, background));
        ink = background
            .and_then(|background| Some((ink::find(&cells, background)?, background, cells)));
        threshold_chroma(planes, width, background, noise, settings.threshold)
    };
    let paint_ink = |flags: &mut [u8]| {
        let Some((ink, background, cells)) = &ink else { return };
        cells.for_each_flagged(ink, width, pixels.len() / width, |run| {
            // Test darkening rather than chroma, so that `keep_ink` keeps black ink too.
            let is_kept =
                |pixel: &Rgb| settings.keep_ink && darkening(*pixel, *background) >= PALE_DARKENING;
            for (flag, pixel) in flags[run.clone()].iter_mut().zip(&pixels[run]) {
                *flag = is_kept(pixel).into();
            }
        });
    };
    flags = (0..CLOSING_RADIUS).fold(flags, |flags, _| dilate(&flags, width));
    flags = (0..CLOSING_RADIUS).fold(flags, |flags, _| erode(&flags, width));
    if settings.keep_ink {
        paint_ink(&mut flags);
    }
    components::fill_holes(&mut flags, width, settings.max_hole_pixels);
    if !settings.keep_ink {
        paint_ink(&mut flags);
    }
    components::remove_small_objects(&mut flags, width, settings.min_pixels);
    flags
}

/// How much darker a pixel is than `base`, in each channel.
#[inline(always)]
fn absorbed([red, green, blue]: Rgb, base: Rgb) -> Rgb {
    [base[0].saturating_sub(red), base[1].saturating_sub(green), base[2].saturating_sub(blue)]
}

/// How much darker than the background a pixel is, in the channel where that is greatest.
#[inline(always)]
fn darkening(pixel: Rgb, background: Rgb) -> u8 {
    let [red, green, blue] = absorbed(pixel, background);
    red.max(green).max(blue)
}

/// A weighted mean of the channels' darkening, so that noise in one does not pass for pale tissue.
#[inline(always)]
fn mean_darkening(pixel: Rgb, background: Rgb) -> u8 {
    let [red, green, blue] = absorbed(pixel, background);
    ((u16::from(red) + 2 * u16::from(green) + u16::from(blue)) / 4) as u8
}

/// A pixel's chroma after removing the background's `tint`. White has none, whatever the tint.
#[inline(always)]
fn net_chroma(pixel: Rgb, tint: Rgb) -> u8 {
    chroma(pixel).min(chroma(absorbed(tint, pixel)))
}

/// Classifies one pixel as tissue or not. Blurring removes colour noise but spreads the tissue, so
/// a pixel must pass both before and after blurring.
#[derive(Clone, Copy)]
struct PixelClassifier {
    background: Rgb,
    tint: Rgb,
    threshold: u8,
    min_darkening: u8,
    pale_chroma: u8,
    pale_darkening: u8,
}

impl PixelClassifier {
    #[inline(always)]
    fn has_chroma(self, raw: Rgb, blurred: Rgb) -> bool {
        exceeds(net_chroma(raw, self.tint), net_chroma(blurred, self.tint), self.threshold)
    }

    #[inline(always)]
    fn is_brightfield_stain(self, raw: Rgb, blurred: Rgb) -> bool {
        let (chroma, dark) =
            (net_chroma(blurred, self.tint), mean_darkening(blurred, self.background));
        let is_stain = self.has_chroma(raw, blurred)
            & (darkening(blurred, self.background) >= self.min_darkening);
        let is_pale = (chroma >= self.pale_chroma)
            & (dark >= self.pale_darkening)
            & (mean_darkening(raw, self.background) >= PALE_DARKENING);
        (is_stain | is_pale) & (u16::from(chroma) * MAX_DARKENING_PER_CHROMA >= u16::from(dark))
    }
}

fn classify(raw: [&[u8]; 3], blurred: [&[u8]; 3], test: impl Fn(Rgb, Rgb) -> bool) -> Vec<u8> {
    let mut flags = vec![0; raw[0].len()];
    vectorised(
        #[inline(always)]
        || {
            let pairs = pixels_of(raw).zip(pixels_of(blurred));
            for (flag, (raw, blurred)) in flags.iter_mut().zip(pairs) {
                *flag = test(raw, blurred).into();
            }
        },
    );
    flags
}

#[inline(always)]
fn pixels_of([red, green, blue]: [&[u8]; 3]) -> impl Iterator<Item = Rgb> {
    red.iter().zip(green).zip(blue).map(|((&red, &green), &blue)| [red, green, blue])
}

fn threshold_chroma(
    planes: [&[u8]; 3],
    width: usize,
    background: Option<Rgb>,
    noise: u8,
    given: Option<u8>,
) -> Vec<u8> {
    let tint = background.map_or([0; 3], |rgb| rgb.map(|v| v - rgb[0].min(rgb[1]).min(rgb[2])));
    let blurred = planes.map(|plane| blur(plane, width));
    let blurred = blurred.each_ref().map(Vec::as_slice);
    let sample = (0..blurred[0].len()).step_by(3 * SAMPLE_STRIDE);
    let sample =
        sample.map(|at| net_chroma([blurred[0][at], blurred[1][at], blurred[2][at]], tint));
    let max = if background.is_some() { MAX_BRIGHTFIELD_THRESHOLD } else { MAX_THRESHOLD };
    let margin = (2 * noise.saturating_sub(USUAL_NOISE)).min(MAX_NOISE_MARGIN);
    let classifier = PixelClassifier {
        background: background.unwrap_or_default(),
        tint,
        threshold: given.unwrap_or_else(|| clamped_otsu(sample, max)),
        min_darkening: MIN_DARKENING + margin,
        pale_chroma: given.map_or(PALE_CHROMA, |given| given.saturating_add(1)),
        pale_darkening: PALE_DARKENING + margin / 2,
    };
    match background {
        Some(_) => classify(planes, blurred, move |a, b| classifier.is_brightfield_stain(a, b)),
        None => classify(planes, blurred, move |a, b| classifier.has_chroma(a, b)),
    }
}

/// Segments a greyscale thumbnail: dark tissue on a bright background, or else the reverse.
fn threshold_brightness(grey: &[u8], width: usize, settings: &Settings) -> Vec<u8> {
    let sample = grey.iter().step_by(SAMPLE_STRIDE).copied();
    let mut non_black: Vec<u8> = sample.clone().filter(|&value| value > BLACK).collect();
    non_black.sort_unstable();
    let Some(&background) = non_black.get(non_black.len() * 9 / 10) else {
        return vec![0; grey.len()];
    };
    let is_even =
        background - non_black[non_black.len() * 3 / 4] <= GREY_PER_CHROMA * MIN_THRESHOLD / 2;
    if background >= MIN_GREY_BACKGROUND && is_even && !settings.is_fluorescence {
        // Exclude pixels next to a black margin, whose blurred edge would pass for tissue.
        let darkest_near = filter(grey, width, |a, b, c| a.min(b).min(c));
        let stain = Vec::from_iter(grey.iter().zip(&darkest_near).map(|(&raw, &near)| {
            if near > BLACK { background.saturating_sub(raw) / GREY_PER_CHROMA } else { 0 }
        }));
        let blurred = blur(&stain, width);
        let automatic =
            || clamped_otsu(blurred.iter().step_by(SAMPLE_STRIDE).copied(), MAX_THRESHOLD);
        let threshold = settings.threshold.map_or_else(automatic, |given| given / GREY_PER_CHROMA);
        let pairs = stain.iter().zip(&blurred);
        return pairs.map(|(&raw, &near)| exceeds(raw, near, threshold).into()).collect();
    }
    // On a logarithmic scale, bright nuclei do not pull the threshold above the rest of the tissue.
    let scale: [u8; 256] = std::array::from_fn(|value| ((value as f32).ln_1p() * 45.0) as u8);
    let automatic = otsu::threshold(sample.map(|value| scale[usize::from(value)]));
    // The background is assumed to be darker than a quarter of the tissue's brightness.
    let automatic = automatic.min(scale[usize::from(background / 4)]);
    let is_tissue = |value: u8| {
        settings.threshold.map_or(scale[usize::from(value)] > automatic, |given| value > given)
    };
    blur(grey, width).iter().map(|&value| u8::from(is_tissue(value))).collect()
}

fn clamped_otsu(sample: impl Iterator<Item = u8>, max: u8) -> u8 {
    // Cap the values, so that a dark stain does not pull the threshold above a pale one.
    otsu::threshold(sample.map(|value| value.min(2 * MAX_THRESHOLD))).clamp(MIN_THRESHOLD, max)
}

/// Whether a pixel has enough stain both before and after blurring.
#[inline(always)]
fn exceeds(raw: u8, blurred: u8, threshold: u8) -> bool {
    (raw > threshold) & (blurred > threshold.min(MIN_THRESHOLD))
}
