//! Where a mask lies on its slide. Only the sizes can tell.

use serde::{Deserialize, Serialize};
use tilecache_protocol::{Level, ScannedArea};

/// A smaller mask fits too many scales for one to count as evidence.
const MIN_TELLING_SIDE: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    /// The mask spans the slide.
    Whole,
    /// The mask or the slide is padded to whole tiles. They share their top left corner, and a pixel
    /// of the mask covers `scale` level-0 pixels.
    Padded { scale: f64 },
    /// The mask spans the slide's scanned area.
    Scanned(ScannedArea),
}

impl Placement {
    /// `None` if the mask would have to be stretched.
    pub fn find(mask: &[Level], slide: &[Level], scanned: Option<ScannedArea>) -> Option<Self> {
        let (size, whole) = (sides(&mask[0]), sides(&slide[0]));
        let spans_slide = fits(size, whole) || slide.iter().any(|level| sides(level) == size);
        // Where both fit, a scale that is a power of two or a level's downsample decides.
        let has_usual_scale = |target: [u32; 2]| {
            let powers = (0..16).map(|power| f64::from(1 << power));
            let mut scales = powers.chain(slide.iter().map(|level| level.downsample));
            let is_near = |axis: usize, scale: f64| {
                (f64::from(target[axis]) / scale - f64::from(size[axis])).abs() < 1.0
            };
            size.iter().all(|&side| side >= MIN_TELLING_SIDE)
                && scales.any(|scale| is_near(0, scale) && is_near(1, scale))
        };
        let is_of_area = |area: &ScannedArea| {
            fits(size, area.size)
                && (!spans_slide || (has_usual_scale(area.size) && !has_usual_scale(whole)))
        };
        (scanned.filter(is_of_area).map(Self::Scanned))
            .or_else(|| Self::without_padding(mask, &slide[0]))
            .or(spans_slide.then_some(Self::Whole))
    }

    /// [`Self::Padded`], if padding explains the two sizes better than resizing does.
    pub fn without_padding(mask: &[Level], slide: &Level) -> Option<Self> {
        scale_without_padding(mask, slide).map(|scale| Self::Padded { scale })
    }

    /// Whether the arithmetic of reads can rely on a restored placement.
    pub fn is_consistent(&self) -> bool {
        match *self {
            Self::Whole => true,
            Self::Padded { scale } => (1.0..=128.0).contains(&scale),
            Self::Scanned(area) => !area.size.contains(&0),
        }
    }
}

pub fn sides(level: &Level) -> [u32; 2] {
    [level.size[0], level.size[1]]
}

/// Whether one scale takes `target` to `mask` along both axes, to within a pixel of the mask.
pub fn fits(mask: [u32; 2], target: [u32; 2]) -> bool {
    let [width, height] = mask.map(i128::from);
    let [across, down] = target.map(i128::from);
    (width - 1) * down <= (height + 1) * across && (height - 1) * across <= (width + 1) * down
}

/// The logarithm of width over height.
fn aspect(level: &Level) -> f64 {
    (f64::from(level.size[0]) / f64::from(level.size[1])).ln()
}

/// How far rounding its sides to whole pixels can move a level's [`aspect`].
fn rounding(level: &Level) -> f64 {
    1.0 / f64::from(level.size[0]) + 1.0 / f64::from(level.size[1])
}

/// Whether a size is what `bare` becomes when it is scaled, rounded and padded to whole tiles.
fn is_padding_of(padded: &Level, bare: &Level, scale: f64) -> bool {
    let fits = |axis: usize| {
        let tile = f64::from(padded.seams[axis]);
        let size = f64::from(padded.size[axis]);
        let exact = f64::from(bare.size[axis]) * scale;
        let rounding = scale.max(1.0);
        size % tile == 0.0 && exact - rounding < size && exact + rounding - 1.0 > size - tile
    };
    // The sides of a TIFF's tiles are multiples of 16, and those of its strips seldom both are.
    padded.seams.iter().all(|side| side % 16 == 0) && (0..2).all(fits)
}

/// The slide's level-0 pixels for each of the mask's, if padding to whole tiles explains their
/// sizes better than stretching does.
fn scale_without_padding(mask_levels: &[Level], slide: &Level) -> Option<f64> {
    let mask = &mask_levels[0];
    if mask.size == slide.size {
        return None;
    }
    let is_large = |level: &Level| (0..2).all(|axis| level.size[axis] / level.seams[axis] > 4);
    let fits = |scale: &f64| {
        // A small mask with no pyramid is more likely a picture that was resized to a round size.
        let may_be_padded = *scale == 1.0 || mask_levels.len() > 1 || is_large(mask);
        is_padding_of(slide, mask, *scale)
            || (may_be_padded && is_padding_of(mask, slide, 1.0 / scale))
    };
    if (aspect(mask) - aspect(slide)).abs() <= rounding(mask) {
        // Both readings fit, but nobody resizes a large mask by a few percent.
        return Some(1.0).filter(|_| is_large(mask) || is_large(slide)).filter(fits);
    }
    (0..8).map(|power| f64::from(1 << power)).find(fits)
}
