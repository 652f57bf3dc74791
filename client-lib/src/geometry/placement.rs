//! Infers where a mask lies on its slide. Most record no position, so the sizes are the evidence.

use serde::{Deserialize, Serialize};
use tilecache_protocol::{Alignment, Level, ScannedArea};

/// A mask with a side below this many pixels matches too many scales for a match to mean anything.
const MIN_SIDE_FOR_SCALE: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    /// The mask covers the whole slide.
    Whole,
    /// The mask or the slide is padded to whole tiles. Both share their top left corner, and a mask
    /// pixel is `scale` level-0 pixels wide.
    Padded { scale: f64 },
    /// The mask covers the slide's scanned area.
    Scanned(ScannedArea),
    /// The mask shares the slide's top left corner, and records the size of its pixels in level-0
    /// pixels. Each of its levels doubles that size.
    Recorded { downsample: [f64; 2] },
}

impl Placement {
    /// The placement that a mask records, if that is for this slide and fits the mask's own levels.
    pub fn recorded(alignment: Alignment, mask: &[Level], slide: &Level) -> Option<Self> {
        let Alignment { slide_size, downsample } = alignment;
        let has_size = |(number, level): (i32, &Level)| {
            let exact =
                |axis: usize| f64::from(slide_size[axis]) / downsample[axis] / 2f64.powi(number);
            (0..2).all(|axis| (exact(axis) - f64::from(level.size[axis])).abs() <= 1.0)
        };
        let placement = Self::Recorded { downsample };
        let fits = slide_size == sides(slide) && (0..).zip(mask).all(has_size);
        (fits && placement.is_consistent()).then_some(placement)
    }

    /// Infers the placement, or returns `None` if the mask would have to be distorted to fit.
    pub fn find(mask: &[Level], slide: &[Level], scanned: Option<ScannedArea>) -> Option<Self> {
        let (size, whole) = (sides(&mask[0]), sides(&slide[0]));
        let spans_slide = fits(size, whole) || slide.iter().any(|level| sides(level) == size);
        // If both slide and area fit, prefer the one whose scale is a power of two or a downsample.
        let has_usual_scale = |target: [u32; 2]| {
            let powers = (0..16).map(|power| f64::from(1 << power));
            let mut scales = powers.chain(slide.iter().map(|level| level.downsample));
            let is_near = |axis: usize, scale: f64| {
                (f64::from(target[axis]) / scale - f64::from(size[axis])).abs() < 1.0
            };
            size.iter().all(|&side| side >= MIN_SIDE_FOR_SCALE)
                && scales.any(|scale| is_near(0, scale) && is_near(1, scale))
        };
        let matches_area = |area: &ScannedArea| {
            fits(size, area.size)
                && (!spans_slide || (has_usual_scale(area.size) && !has_usual_scale(whole)))
        };
        (scanned.filter(matches_area).map(Self::Scanned))
            .or_else(|| Self::from_padding(mask, &slide[0]))
            .or(spans_slide.then_some(Self::Whole))
    }

    /// Returns [`Self::Padded`] if padding to whole tiles explains the sizes better than resizing.
    pub fn from_padding(mask_levels: &[Level], slide: &Level) -> Option<Self> {
        let mask = &mask_levels[0];
        if mask.size == slide.size {
            return None;
        }
        let is_large = |level: &Level| (0..2).all(|axis| level.size[axis] / level.seams[axis] > 4);
        let fits = |scale: &f64| {
            // A small mask with no pyramid was more likely resized to a round size than padded.
            let may_be_padded = *scale == 1.0 || mask_levels.len() > 1 || is_large(mask);
            is_padding_of(slide, mask, *scale)
                || (may_be_padded && is_padding_of(mask, slide, 1.0 / scale))
        };
        let scale = if (log_aspect(mask) - log_aspect(slide)).abs() <= aspect_tolerance(mask) {
            // Padding and resizing both fit, but nobody resizes a large mask by a few percent.
            Some(1.0).filter(|_| is_large(mask) || is_large(slide)).filter(fits)
        } else {
            (0..8).map(|power| f64::from(1 << power)).find(fits)
        };
        scale.map(|scale| Self::Padded { scale })
    }

    /// Whether a placement restored from a saved handle is safe to compute with.
    pub fn is_consistent(&self) -> bool {
        match *self {
            Self::Whole => true,
            Self::Padded { scale } => (1.0..=128.0).contains(&scale),
            Self::Scanned(area) => !area.size.contains(&0),
            Self::Recorded { downsample } => downsample.iter().all(|it| (1e-6..1e12).contains(it)),
        }
    }
}

pub fn sides(level: &Level) -> [u32; 2] {
    [level.size[0], level.size[1]]
}

/// Whether one scale factor maps `target` to `mask` along both axes, to within a mask pixel.
pub fn fits(mask: [u32; 2], target: [u32; 2]) -> bool {
    let [width, height] = mask.map(i128::from);
    let [across, down] = target.map(i128::from);
    (width - 1) * down <= (height + 1) * across && (height - 1) * across <= (width + 1) * down
}

fn log_aspect(level: &Level) -> f64 {
    (f64::from(level.size[0]) / f64::from(level.size[1])).ln()
}

/// The largest change in [`log_aspect`] that rounding a level's sides to whole pixels can cause.
fn aspect_tolerance(level: &Level) -> f64 {
    1.0 / f64::from(level.size[0]) + 1.0 / f64::from(level.size[1])
}

/// Whether `padded` has the size of `unpadded` after scaling, rounding and padding to whole tiles.
fn is_padding_of(padded: &Level, unpadded: &Level, scale: f64) -> bool {
    let fits = |axis: usize| {
        let tile = f64::from(padded.seams[axis]);
        let size = f64::from(padded.size[axis]);
        let exact = f64::from(unpadded.size[axis]) * scale;
        let rounding = scale.max(1.0);
        size % tile == 0.0 && exact - rounding < size && exact + rounding - 1.0 > size - tile
    };
    // TIFF tile sides are multiples of 16, whereas a strip's width and height seldom both are.
    padded.seams.iter().all(|side| side % 16 == 0) && (0..2).all(fits)
}
