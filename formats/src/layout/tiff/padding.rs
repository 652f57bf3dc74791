//! Some writers round each level's size up to whole tiles, as Philips does. The ratio of such sizes
//! is not the level's scale, which must be found again: a whole number that pads to that size.
//!
//! Sizes tell, unless the slide is about square. The pixels of its small levels then decide.

use super::pyramid::Pyramid;
use super::raster::Raster;
use crate::{Access, Blob, Level};

/// How many times its true size padding is believed to make a level's side.
const MOST_PADDING: u32 = 32;

/// How far a lossy codec blurs the picture's edge into the padding, in pixels and in grey levels.
const BLUR: (u32, u8) = (16, 8);

/// A reduced level's stored size and tile size, beside level 0's size.
struct Reduced {
    base: [u32; 2],
    size: [u32; 2],
    tile: [u32; 2],
    /// The downsample that its resolution tag gives.
    stated: Option<f64>,
}

impl Reduced {
    fn new(raster: &Raster, base: &Raster) -> Self {
        let stated = base.resolution.zip(raster.resolution).map(|(base, own)| base / own);
        Self {
            base: base.size,
            size: raster.size,
            tile: if raster.tiled { raster.encoding.chunk } else { [u32::MAX; 2] },
            stated: stated.filter(|stated| (1.01..1e9).contains(stated)),
        }
    }

    fn is_whole_tiles(&self) -> bool {
        (0..2).all(|axis| self.size[axis].is_multiple_of(self.tile[axis]))
    }

    /// Whether this downsample gives its size with no padding, but for rounding.
    fn is_exact(&self, downsample: f64) -> bool {
        let error =
            |axis: usize| f64::from(self.base[axis]) / downsample - f64::from(self.size[axis]);
        (0..2).all(|axis| error(axis).abs() <= 1.0)
    }

    /// The whole downsample that needs no padding, if there is one.
    fn exact(&self) -> Option<u32> {
        let nearest = (f64::from(self.base[0]) / f64::from(self.size[0])).round();
        self.is_exact(nearest).then_some(nearest as u32)
    }

    /// Whether this downsample gives its size once that is padded.
    fn pads_from(&self, downsample: u32) -> bool {
        (0..2).all(|axis| {
            let roundings = [self.base[axis] / downsample, self.base[axis].div_ceil(downsample)];
            let tiles = roundings.map(|side| side.max(1).div_ceil(self.tile[axis]));
            tiles.contains(&(self.size[axis] / self.tile[axis]))
        })
    }

    /// The stated downsample, if it is whole and pads to its size. A writer that sets only level
    /// 0's resolution leaves a default in the others, which gives a huge one.
    fn stated_padded(&self) -> Option<u32> {
        let stated = self.stated.filter(|stated| (stated / stated.round() - 1.0).abs() < 0.01)?;
        let whole = stated.round() as u32;
        let is_likely = whole / self.least().max(1) <= MOST_PADDING;
        (is_likely && self.pads_from(whole)).then_some(whole)
    }

    /// The least downsample that could have been padded to its size.
    fn least(&self) -> u32 {
        (self.base[0] / self.size[0]).max(self.base[1] / self.size[1])
    }

    /// The likeliest downsample, after a level of `previous`, which was `step` times the one before.
    /// Small levels fit many: the file's word comes first, then a regular pyramid.
    fn downsample(&self, previous: u32, step: u32) -> Option<u32> {
        let likeliest = [self.stated_padded(), previous.checked_mul(step)];
        let doublings = (1..u32::BITS).map(|power| 1 << power);
        let others = [self.least(), self.least() + 1];
        let mut all = likeliest.into_iter().flatten().chain(doublings).chain(others);
        all.find(|&downsample| downsample > previous && self.pads_from(downsample))
    }
}

/// Whether the sizes are better explained by padding than by their ratios.
fn has_odd_ratios(levels: &[Reduced]) -> bool {
    let mut previous = 1;
    for level in levels.iter().filter(|level| level.is_whole_tiles()) {
        let as_stated = level.stated.is_some_and(|stated| level.is_exact(stated));
        let exact = level.exact().filter(|&exact| exact > previous && exact % previous == 0);
        if !as_stated && (exact.is_none() || level.stated_padded().is_some()) {
            return true;
        }
        previous = exact.unwrap_or(previous);
    }
    false
}

/// The levels as they are if they are padded.
fn trimmed(stored: &[Reduced], levels: &[Level]) -> Vec<Level> {
    let mut levels = levels.to_vec();
    let mut previous = 1;
    let mut step = 1;
    for (stored, level) in stored.iter().zip(&mut levels[1..]) {
        if !stored.is_whole_tiles() {
            continue;
        }
        let Some(downsample) = stored.downsample(previous, step) else { continue };
        level.downsample = downsample.into();
        for axis in 0..2 {
            level.size[axis] = stored.base[axis].div_ceil(downsample).min(stored.size[axis]);
        }
        step = downsample / previous;
        previous = downsample;
    }
    levels
}

/// Whether the picture in a stored level ends where `trimmed` does. `None` if it ends earlier, as
/// that of a mask may in any case.
fn ends_at(pixels: &[u8], stored: &Reduced, trimmed: &Level, is_lossy: bool) -> Option<bool> {
    let [width, height] = stored.size.map(|side| side as usize);
    let pixel_bytes = pixels.len() / (width * height);
    let corner = &pixels[pixels.len() - pixel_bytes..];
    let (margin, noise) = if is_lossy { BLUR } else { (1, 0) };
    let mut end = [0; 2];
    for (at, pixel) in pixels.chunks(pixel_bytes).enumerate() {
        if pixel.iter().zip(corner).any(|(own, blank)| own.abs_diff(*blank) > noise) {
            end = [end[0].max((at % width) as u32 + 1), (at / width) as u32 + 1];
        }
    }
    if (0..2).any(|axis| end[axis] > trimmed.size[axis] + margin) {
        return Some(false);
    }
    // Level 0 may have up to a tile of padding too.
    let slack = |axis: usize| (f64::from(stored.tile[axis]) / trimmed.downsample) as u32;
    let is_telling = |axis: usize| trimmed.size[axis] + margin < stored.size[axis];
    let reaches = |axis: usize| end[axis] > 0 && end[axis] + slack(axis) >= trimmed.size[axis];
    ((0..2).any(is_telling) && (0..2).all(reaches)).then_some(true)
}

/// Gives padded levels their true downsample, and a size without the padding.
pub fn trim(file: &Blob, pyramid: &Pyramid, levels: &mut Vec<Level>) {
    let reduced = |rasters: &Vec<Raster>| Reduced::new(&rasters[0], pyramid.base());
    let stored: Vec<_> = pyramid.levels[1..].iter().map(reduced).collect();
    // Only a level inside one tile may be left as it is by a writer that pads.
    let is_one_tile = |level: &Reduced| (0..2).all(|axis| level.size[axis] <= level.tile[axis]);
    if !stored.iter().all(|level| level.is_whole_tiles() || is_one_tile(level)) {
        return;
    }
    let trimmed = trimmed(&stored, levels);
    let has_one_ratio =
        |level: &Reduced| level.is_exact(f64::from(level.base[0]) / f64::from(level.size[0]));
    let mut verdicts = Vec::new();
    if stored.iter().all(has_one_ratio) {
        for (number, level) in (1..).zip(&stored) {
            if trimmed[number].size != levels[number].size
                && let Some(pixels) = pyramid.sample(file, number, level.size)
            {
                let is_lossy = pyramid.levels[number][0].codec.cost.access == Access::Cropped;
                verdicts.extend(ends_at(&pixels, level, &trimmed[number], is_lossy));
            }
        }
    }
    if !verdicts.contains(&false) && (verdicts.contains(&true) || has_odd_ratios(&stored)) {
        *levels = trimmed;
    }
}
