//! Some writers, such as Philips, pad each level to whole tiles. The ratio of stored sizes is then
//! not a level's downsample, which must be recovered as an integer that pads to the stored size.
//! The sizes reveal padding unless the slide is roughly square, when small levels' pixels decide.

use super::pyramid::Pyramid;
use super::raster::Raster;
use crate::{Access, Level};

/// The largest believable ratio of a level's padded side to its true side.
const MAX_PADDING_RATIO: u32 = 32;

/// How far a lossy codec bleeds an edge into the padding: in level pixels, and in 8-bit values.
const EDGE_BLEED: (u32, u8) = (16, 8);

/// A reduced level's stored size and tile size in level pixels, with level 0's size in `base`.
struct LevelSizes {
    base: [u32; 2],
    size: [u32; 2],
    tile: [u32; 2],
    /// The downsample that the level's XResolution implies.
    stated: Option<f64>,
}

impl LevelSizes {
    fn new(raster: &Raster, base: &Raster) -> Self {
        let stated = base.resolution.zip(raster.resolution).map(|(base, value)| base / value);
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

    /// Whether `downsample` gives the stored size without padding, to within one pixel.
    fn is_exact(&self, downsample: f64) -> bool {
        let error =
            |axis: usize| f64::from(self.base[axis]) / downsample - f64::from(self.size[axis]);
        (0..2).all(|axis| error(axis).abs() <= 1.0)
    }

    /// The integer downsample that gives the stored size without padding, if there is one.
    fn exact_downsample(&self) -> Option<u32> {
        let nearest = (f64::from(self.base[0]) / f64::from(self.size[0])).round();
        self.is_exact(nearest).then_some(nearest as u32)
    }

    /// Whether `downsample` gives the stored size after padding to whole tiles.
    fn pads_to_size(&self, downsample: u32) -> bool {
        (0..2).all(|axis| {
            let roundings = [self.base[axis] / downsample, self.base[axis].div_ceil(downsample)];
            let tiles = roundings.map(|side| side.max(1).div_ceil(self.tile[axis]));
            tiles.contains(&(self.size[axis] / self.tile[axis]))
        })
    }

    /// The stated downsample, if it is an integer that pads to the stored size. A writer that sets
    /// only level 0's resolution leaves a default in the others, implying a huge downsample.
    fn stated_padded(&self) -> Option<u32> {
        let stated = self.stated.filter(|stated| (stated / stated.round() - 1.0).abs() < 0.01)?;
        let rounded = stated.round() as u32;
        let is_likely = rounded / self.min_downsample().max(1) <= MAX_PADDING_RATIO;
        (is_likely && self.pads_to_size(rounded)).then_some(rounded)
    }

    /// The smallest downsample that could pad to the stored size.
    fn min_downsample(&self) -> u32 {
        (self.base[0] / self.size[0]).max(self.base[1] / self.size[1])
    }

    /// The likeliest downsample, given that the previous level's was `previous`, which was `step`
    /// times the one before. Many values fit a small level, so the stated one is tried first, then
    /// a repeat of `step`.
    fn downsample(&self, previous: u32, step: u32) -> Option<u32> {
        let likeliest = [self.stated_padded(), previous.checked_mul(step)];
        let doublings = (1..u32::BITS).map(|power| 1 << power);
        let others = [self.min_downsample(), self.min_downsample() + 1];
        let mut all = likeliest.into_iter().flatten().chain(doublings).chain(others);
        all.find(|&downsample| downsample > previous && self.pads_to_size(downsample))
    }
}

/// Whether the sizes are better explained by padding than by their ratios.
fn sizes_suggest_padding(levels: &[LevelSizes]) -> bool {
    let mut previous = 1;
    for level in levels.iter().filter(|level| level.is_whole_tiles()) {
        let as_stated = level.stated.is_some_and(|stated| level.is_exact(stated));
        let exact =
            level.exact_downsample().filter(|&step| step > previous && step % previous == 0);
        if !as_stated && (exact.is_none() || level.stated_padded().is_some()) {
            return true;
        }
        previous = exact.unwrap_or(previous);
    }
    false
}

/// The levels' true sizes and downsamples, assuming that the stored levels are padded.
fn trimmed(stored: &[LevelSizes], levels: &[Level]) -> Vec<Level> {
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

/// Whether the non-blank pixels of a stored level end at the size of `trimmed`. `None` if the
/// pixels give no evidence, as when a mask's content ends earlier.
fn content_ends_at(
    pixels: &[u8],
    stored: &LevelSizes,
    trimmed: &Level,
    is_lossy: bool,
) -> Option<bool> {
    let [width, height] = stored.size.map(|side| side as usize);
    let pixel_bytes = pixels.len() / (width * height);
    let corner = &pixels[pixels.len() - pixel_bytes..];
    let (margin, noise) = if is_lossy { EDGE_BLEED } else { (1, 0) };
    let mut end = [0; 2];
    for (at, pixel) in pixels.chunks(pixel_bytes).enumerate() {
        if pixel.iter().zip(corner).any(|(value, blank)| value.abs_diff(*blank) > noise) {
            end = [end[0].max((at % width) as u32 + 1), (at / width) as u32 + 1];
        }
    }
    if (0..2).any(|axis| end[axis] > trimmed.size[axis] + margin) {
        return Some(false);
    }
    // Level 0 may have up to a tile of padding too.
    let slack = |axis: usize| (f64::from(stored.tile[axis]) / trimmed.downsample) as u32;
    let has_visible_padding = |axis: usize| trimmed.size[axis] + margin < stored.size[axis];
    let reaches = |axis: usize| end[axis] > 0 && end[axis] + slack(axis) >= trimmed.size[axis];
    ((0..2).any(has_visible_padding) && (0..2).all(reaches)).then_some(true)
}

/// Gives padded levels their true downsample, and a size without the padding.
pub fn trim(pyramid: &Pyramid, levels: &mut Vec<Level>) {
    let reduced = |rasters: &Vec<Raster>| LevelSizes::new(&rasters[0], pyramid.base());
    let stored: Vec<_> = pyramid.levels[1..].iter().map(reduced).collect();
    // A writer that pads does so at every level, except perhaps a level that fits in one tile.
    let is_one_tile = |level: &LevelSizes| (0..2).all(|axis| level.size[axis] <= level.tile[axis]);
    if !stored.iter().all(|level| level.is_whole_tiles() || is_one_tile(level)) {
        return;
    }
    let trimmed = trimmed(&stored, levels);
    let has_uniform_scale =
        |level: &LevelSizes| level.is_exact(f64::from(level.base[0]) / f64::from(level.size[0]));
    let mut evidence = Vec::new();
    if stored.iter().all(has_uniform_scale) {
        for (number, level) in (1..).zip(&stored) {
            if trimmed[number].size != levels[number].size
                && let Some(pixels) = pyramid.sample(number, level.size)
            {
                let is_lossy = pyramid.levels[number][0].codec.cost.access == Access::Cropped;
                evidence.extend(content_ends_at(&pixels, level, &trimmed[number], is_lossy));
            }
        }
    }
    if !evidence.contains(&false) && (evidence.contains(&true) || sizes_suggest_padding(&stored)) {
        *levels = trimmed;
    }
}
