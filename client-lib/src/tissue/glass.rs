//! Finds the colour of the bare glass, against which stain is measured.

use super::cells::{Cell, Cells, TEXTURE_UNIT};
use super::picture::Rgb;

/// Statistics look at one cell in this many.
const SAMPLING: usize = 7;
/// Scanners store white, or nearly, where they did not scan. A margin may be black instead.
const WHITE: u8 = 253;
pub const BLACK: u8 = 10;
/// Glass is at least this bright in every channel, and has at most this tint.
const MIN_BRIGHTNESS: u8 = 160;
const MAX_TINT: u8 = 30;
/// In the sum of the channels: how far the brightest tenth of the cells may spread, and how much
/// neighbours among them may differ.
const MAX_SPREAD: u16 = 3 * 8;
const MAX_ROUGHNESS: u16 = 4;
/// The usual glass, for a picture that shows none.
const USUAL: Rgb = [242; 3];
/// In a brightfield picture, at least one cell in 20 is this bright in every channel.
const BRIGHTFIELD: u8 = 100;

#[inline(always)]
pub fn chroma([red, green, blue]: Rgb) -> u8 {
    red.max(green).max(blue) - red.min(green).min(blue)
}

fn weakest([red, green, blue]: Rgb) -> u8 {
    red.min(green).min(blue)
}

fn brightness(colour: Rgb) -> u16 {
    colour.map(u16::from).iter().sum()
}

/// The glass's colour, or `None` if the tissue glows on a dark background.
pub fn find(cells: &Cells) -> Option<Rgb> {
    let Cells { cells, .. } = cells;
    // Each colour, with how much the next cell differs from it.
    let with_next = |at: usize| {
        let [own, next] = [at, (at + 1).min(cells.len() - 1)].map(|at| cells[at].colour);
        (own, brightness(own).abs_diff(brightness(next)))
    };
    let mut sample = Vec::from_iter((0..cells.len()).step_by(SAMPLING).map(with_next));
    sample.retain(|(colour, _)| colour.iter().any(|&value| value > BLACK));
    let bright = sample.iter().filter(|(colour, _)| weakest(*colour) >= BRIGHTFIELD).count();
    if bright <= sample.len() / 20 {
        return None;
    }
    let lit = sample.len();
    sample.retain(|(colour, _)| weakest(*colour) < WHITE);
    let has_white = lit - sample.len() > lit / 20;
    Some(scanned_glass(sample, has_white).unwrap_or(if has_white { [255; 3] } else { USUAL }))
}

/// The standard deviation of the noise on the `glass`, in grey levels. It is 0 if little shows.
pub fn noise(cells: &Cells, glass: Rgb) -> u8 {
    let is_glass = |cell: &&Cell| (0..3).all(|at| cell.colour[at].abs_diff(glass[at]) <= 3);
    let sample = cells.cells.iter().step_by(SAMPLING);
    let mut textures = Vec::from_iter(sample.clone().filter(is_glass).map(|cell| cell.texture));
    if textures.len() <= sample.len() / 20 {
        return 0;
    }
    let middle = textures.len() / 2;
    *textures.select_nth_unstable(middle).1 / TEXTURE_UNIT
}

/// The median of the brightest cells, unless they look like pale tissue.
fn scanned_glass(mut sample: Vec<(Rgb, u16)>, has_white: bool) -> Option<Rgb> {
    if sample.is_empty() {
        return None;
    }
    let darker = sample.len() * 9 / 10;
    let least =
        brightness(sample.select_nth_unstable_by_key(darker, |cell| brightness(cell.0)).1.0);
    let brightest = &mut sample[darker..];
    let middle = brightest.len() / 2;
    let glass =
        [0, 1, 2].map(|at| brightest.select_nth_unstable_by_key(middle, |cell| cell.0[at]).1.0[at]);
    let roughness = brightest.select_nth_unstable_by_key(middle, |cell| cell.1).1.1;
    let is_even =
        brightness(glass) <= least + MAX_SPREAD && (!has_white || roughness <= MAX_ROUGHNESS);

    // Pink is pale eosin, and blue beside white is haematoxylin, unless a strong stain shows them to be faint.
    let [red, green, blue] = glass;
    let has_stain_hue =
        green.saturating_add(2) < red.min(blue) || (has_white && red.saturating_add(3) < blue);
    let stronger = sample.iter().filter(|(colour, _)| chroma(*colour) / 3 >= chroma(glass)).count();
    let is_stain = has_stain_hue && stronger < sample.len() / 50;
    (weakest(glass) >= MIN_BRIGHTNESS && chroma(glass) <= MAX_TINT && is_even && !is_stain)
        .then_some(glass)
}
