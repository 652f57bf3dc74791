//! Estimates the background colour (the bare glass), against which stain is measured.

use super::cells::{Cell, Cells, TEXTURE_UNIT};
use super::picture::Rgb;

/// Statistics are computed on one cell in this many.
const SAMPLE_STRIDE: usize = 7;
/// Scanners fill unscanned areas with white (`WHITE` and above) or black (`BLACK` and below).
const WHITE: u8 = 253;
pub const BLACK: u8 = 10;
/// The background is at least this bright in every channel, and has at most `MAX_CHROMA`.
const MIN_BRIGHTNESS: u8 = 160;
const MAX_CHROMA: u8 = 30;
/// Limits on the brightest tenth of the cells, in summed channels: how far their median may exceed
/// their minimum, and their median difference from the next cell.
const MAX_SPREAD: u16 = 3 * 8;
const MAX_ROUGHNESS: u16 = 4;
/// The background colour to assume if the thumbnail shows none.
const DEFAULT_BACKGROUND: Rgb = [242; 3];
/// A thumbnail is brightfield if over 5% of its non-black cells are this bright in every channel.
const MIN_BRIGHTFIELD: u8 = 100;

#[inline(always)]
pub fn chroma([red, green, blue]: Rgb) -> u8 {
    red.max(green).max(blue) - red.min(green).min(blue)
}

fn min_channel([red, green, blue]: Rgb) -> u8 {
    red.min(green).min(blue)
}

fn brightness(colour: Rgb) -> u16 {
    colour.map(u16::from).iter().sum()
}

/// Estimates the background colour. Returns `None` for a dark background, as in fluorescence.
pub fn estimate(cells: &Cells) -> Option<Rgb> {
    let Cells { cells, .. } = cells;
    // A cell's colour, and its difference in brightness from the next cell.
    let with_next = |at: usize| {
        let [colour, next] = [at, (at + 1).min(cells.len() - 1)].map(|at| cells[at].colour);
        (colour, brightness(colour).abs_diff(brightness(next)))
    };
    let mut sample = Vec::from_iter((0..cells.len()).step_by(SAMPLE_STRIDE).map(with_next));
    sample.retain(|(colour, _)| colour.iter().any(|&value| value > BLACK));
    let bright =
        sample.iter().filter(|(colour, _)| min_channel(*colour) >= MIN_BRIGHTFIELD).count();
    if bright <= sample.len() / 20 {
        return None;
    }
    let non_black = sample.len();
    sample.retain(|(colour, _)| min_channel(*colour) < WHITE);
    let has_white = non_black - sample.len() > non_black / 20;
    let fallback = if has_white { [255; 3] } else { DEFAULT_BACKGROUND };
    Some(from_brightest(sample, has_white).unwrap_or(fallback))
}

/// Estimates the background's noise in grey levels, as its median texture. 0 if little is visible.
pub fn noise(cells: &Cells, background: Rgb) -> u8 {
    let is_background =
        |cell: &&Cell| (0..3).all(|at| cell.colour[at].abs_diff(background[at]) <= 3);
    let sample = cells.cells.iter().step_by(SAMPLE_STRIDE);
    let mut textures =
        Vec::from_iter(sample.clone().filter(is_background).map(|cell| cell.texture));
    if textures.len() <= sample.len() / 20 {
        return 0;
    }
    let middle = textures.len() / 2;
    *textures.select_nth_unstable(middle).1 / TEXTURE_UNIT
}

/// The median colour of the brightest tenth of the cells, or `None` if they look like pale tissue.
fn from_brightest(mut sample: Vec<(Rgb, u16)>, has_white: bool) -> Option<Rgb> {
    if sample.is_empty() {
        return None;
    }
    let darker = sample.len() * 9 / 10;
    let min_brightness =
        brightness(sample.select_nth_unstable_by_key(darker, |cell| brightness(cell.0)).1.0);
    let brightest = &mut sample[darker..];
    let middle = brightest.len() / 2;
    let background =
        [0, 1, 2].map(|at| brightest.select_nth_unstable_by_key(middle, |cell| cell.0[at]).1.0[at]);
    let roughness = brightest.select_nth_unstable_by_key(middle, |cell| cell.1).1.1;
    let is_even = brightness(background) <= min_brightness + MAX_SPREAD
        && (!has_white || roughness <= MAX_ROUGHNESS);

    // Pink suggests pale eosin, and blue next to white suggests haematoxylin, unless enough cells
    // have a much stronger stain.
    let [red, green, blue] = background;
    let has_stain_hue =
        green.saturating_add(2) < red.min(blue) || (has_white && red.saturating_add(3) < blue);
    let stronger =
        sample.iter().filter(|(colour, _)| chroma(*colour) / 3 >= chroma(background)).count();
    let is_stain = has_stain_hue && stronger < sample.len() / 50;
    let is_light = min_channel(background) >= MIN_BRIGHTNESS && chroma(background) <= MAX_CHROMA;
    (is_light && is_even && !is_stain).then_some(background)
}
