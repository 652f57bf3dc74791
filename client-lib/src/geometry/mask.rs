//! A label mask, whose size and levels may differ from those of its slide.

use tilecache_protocol::{ImageKind, Level, Result};

use super::cutout::{Cutout, Extent, FAR, Resize, Sampling};
use super::image::Image;

impl Image {
    /// The same image as a label mask of `slide`. It takes the slide's locations, levels and mpp,
    /// whatever its own size, is never interpolated, and is zero outside. A mask that has the
    /// shape of the slide's transpose is refused.
    pub fn as_mask_of(&self, slide: &Self) -> Result<Self> {
        self.expect(ImageKind::Slide)?;
        slide.expect(ImageKind::Slide)?;
        check_orientation(self, slide)?;
        let sizes = |image: &Self| Vec::from_iter(image.info().levels.iter().map(|own| own.size));
        if self.has_shapes() && sizes(self) != sizes(slide) {
            let other = slide.path().display();
            return Err(self.invalid(format_args!("it was opened for another slide than {other}")));
        }
        self.in_frame_of(slide)
    }
}

/// The logarithm of width over height.
fn aspect(level: &Level) -> f64 {
    (f64::from(level.size[0]) / f64::from(level.size[1])).ln()
}

/// How far rounding its sides to whole pixels can move a level's [`aspect`].
fn rounding(level: &Level) -> f64 {
    1.0 / f64::from(level.size[0]) + 1.0 / f64::from(level.size[1])
}

/// Refuses a mask that fits its slide only if width and height are swapped.
fn check_orientation(mask: &Image, slide: &Image) -> Result<()> {
    let [own, theirs] = [mask, slide].map(|image| &image.info().levels[0]);
    let as_it_is = (aspect(own) - aspect(theirs)).abs();
    let swapped = (aspect(own) + aspect(theirs)).abs();
    if as_it_is > rounding(own) && swapped <= rounding(own).max(as_it_is / 10.0) {
        let [own, theirs] =
            [own, theirs].map(|level| format!("{} x {}", level.size[0], level.size[1]));
        return Err(mask.invalid(format_args!(
            "the mask is {own}, and its slide {} is {theirs}: it looks transposed",
            slide.path().display()
        )));
    }
    Ok(())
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

/// Finds a cutout of the slide in its mask. A patch of `size` takes `step` pixels of it at a time.
pub fn locate(cutout: Cutout<'_>, step: [f64; 2], size: [usize; 2]) -> (Cutout<'_>, Resize) {
    let slide_levels = &cutout.image.frame().levels;
    let slide = &slide_levels[cutout.level as usize];
    let levels = &cutout.image.info().levels;
    let scale = scale_without_padding(levels, &slide_levels[0]);
    let ratio = |level: usize| {
        if let Some(scale) = scale {
            return [slide.downsample / (scale * levels[level].downsample); 2];
        }
        [0, 1].map(|axis| f64::from(levels[level].size[axis]) / f64::from(slide.size[axis]))
    };
    // Writers round level sizes differently, so a level that is one pixel off is the same level.
    let is_twin = |&level: &usize| {
        let ratio = ratio(level);
        (0..2).all(|axis| (ratio[axis] - 1.0).abs() * f64::from(slide.size[axis]) < 1.5)
    };
    let twin = (0..levels.len()).find(is_twin);
    let level = twin
        .or_else(|| (0..levels.len()).rev().find(|&level| ratio(level)[0] * step[0] >= 1.0))
        .unwrap_or(0);
    let ratio = if twin.is_some() { [1.0; 2] } else { ratio(level) };

    let corner =
        [0, 1].map(|axis| (cutout.extent.origin[axis] as f64 * ratio[axis]).clamp(-FAR, FAR));
    let step = [0, 1].map(|axis| step[axis] * ratio[axis]);
    let start = corner.map(|at| at - at.floor());
    let [width, height] = [0, 1]
        .map(|axis| (start[axis] + (size[axis] as f64 - 0.5) * step[axis]).min(FAR) as usize + 1);
    let extent = Extent {
        origin: [corner[0].floor() as i64, corner[1].floor() as i64, 0],
        shape: [width, height, 1],
    };
    let resize = if (start, step) == ([0.0; 2], [1.0; 2]) {
        Resize::None
    } else {
        Resize::Nearest(Sampling { start, step })
    };
    (Cutout { level: level as u32, extent, ..cutout }, resize)
}
