//! A label mask, whose size and levels may differ from those of its slide.

use tilecache_protocol::{Level, Result};

use crate::Image;
use crate::plan::{FAR, Resize};
use crate::region::{Extent, Region};

/// The logarithm of width over height.
fn aspect(level: &Level) -> f64 {
    (f64::from(level.size[0]) / f64::from(level.size[1])).ln()
}

/// How far rounding its sides to whole pixels can move a level's [`aspect`].
fn rounding(level: &Level) -> f64 {
    1.0 / f64::from(level.size[0]) + 1.0 / f64::from(level.size[1])
}

/// Refuses a mask that fits its slide only if width and height are swapped.
pub fn check_orientation(mask: &Image, slide: &Image) -> Result<()> {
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

/// Whether one has the other's pixels, with padding to whole tiles. It is then not to be stretched.
fn differ_by_padding(mask: &Level, slide: &Level) -> bool {
    let is_padded = |padded: &Level, bare: &Level| {
        let pad = |axis: usize| bare.size[axis].checked_next_multiple_of(padded.seams[axis]);
        (0..2).all(|axis| pad(axis) == Some(padded.size[axis]))
    };
    (is_padded(mask, slide) || is_padded(slide, mask))
        && (aspect(mask) - aspect(slide)).abs() > rounding(mask)
}

/// Finds a region of the slide in its mask. A patch of `size` takes `step` pixels of it at a time.
pub fn locate(region: Region<'_>, step: [f64; 2], size: [usize; 2]) -> (Region<'_>, Resize) {
    let slide_levels = &region.image.frame().levels;
    let slide = &slide_levels[region.level as usize];
    let levels = &region.image.info().levels;
    let has_same_scale = differ_by_padding(&levels[0], &slide_levels[0]);
    let ratio = |level: usize| {
        if has_same_scale {
            return [slide.downsample / levels[level].downsample; 2];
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
        [0, 1].map(|axis| (region.extent.origin[axis] as f64 * ratio[axis]).clamp(-FAR, FAR));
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
        Resize::Nearest { start, step }
    };
    (Region { level: level as u32, extent, ..region }, resize)
}
