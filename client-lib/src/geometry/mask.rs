//! A label mask, whose size and levels may differ from those of its slide.

use tilecache_protocol::{Error, ImageKind, Result, ScannedArea, Selection};

use super::cutout::{Cutout, Extent, FAR, Resize, Sampling};
use super::descriptor::Frame;
use super::image::Image;
use super::placement::{self, Placement, sides};

impl Image {
    /// The same image as a label mask of `slide`. It takes the slide's locations, levels and mpp,
    /// at any resolution of its own, is never interpolated, and is zero outside. It must have the
    /// proportions of the slide, or of the slide's scanned area, where it then lies.
    pub fn as_mask_of(&self, slide: &Self) -> Result<Self> {
        self.expect(ImageKind::Slide)?;
        slide.expect(ImageKind::Slide)?;
        if matches!(self.descriptor().selection, Selection::Srgb(_)) {
            return Err(self.invalid("a mask's labels cannot be converted to sRGB"));
        }
        let own = &self.info().levels;
        if self.has_shapes() && !own.iter().map(sides).eq(slide.levels().iter().map(sides)) {
            let other = slide.location();
            return Err(self.invalid(format_args!("it was opened for another slide than {other}")));
        }
        let placement = Placement::find(own, slide.levels(), slide.scanned_area());
        self.in_frame_of(slide, placement.ok_or_else(|| self.does_not_fit(slide))?)
    }

    fn does_not_fit(&self, slide: &Self) -> Error {
        let spell = |[width, height]: [u32; 2]| format!("{width} x {height}");
        let (own, theirs) = (sides(&self.info().levels[0]), sides(&slide.levels()[0]));
        let area = slide
            .scanned_area()
            .map(|area| format!(", of which {} were scanned", spell(area.size)));
        let advice = match placement::fits([own[1], own[0]], theirs) {
            true => "it looks transposed",
            false => {
                "their proportions differ. If it is this slide's mask, resize it to the slide's proportions"
            }
        };
        self.invalid(format_args!(
            "the mask is {}, and its slide {} is {}{}: {advice}",
            spell(own),
            slide.location(),
            spell(theirs),
            area.unwrap_or_default()
        ))
    }

    /// Whether it is a mask whose pixels span its slide.
    pub(crate) fn spans_slide(&self) -> bool {
        self.frame().is_some_and(|frame| frame.placement == Placement::Whole)
    }

    /// This mask's frame and mpp around the pixels of `other`, which has the same size.
    pub(crate) fn with_pixels_of(&self, other: &Self) -> Result<Self> {
        other.changed(|contents| {
            contents.descriptor.frame.clone_from(&self.descriptor().frame);
            contents.descriptor.mpp = self.mpp();
        })
    }
}

/// Finds a cutout of the slide in its mask. A patch of `size` takes `step` pixels of it at a time.
pub fn locate<'a>(
    cutout: Cutout<'a>,
    frame: &Frame,
    step: [f64; 2],
    size: [usize; 2],
) -> (Cutout<'a>, Resize) {
    let slide = &frame.levels[cutout.level as usize];
    let levels = &cutout.image.info().levels;
    // The corner and the size of what the mask spans, in pixels of the slide's level.
    let (origin, span) = match frame.placement {
        Placement::Scanned(ScannedArea { origin, size }) => (
            origin.map(|at| at as f64 / slide.downsample),
            size.map(|side| f64::from(side) / slide.downsample),
        ),
        _ => ([0.0; 2], sides(slide).map(f64::from)),
    };
    let ratio = |level: usize| match frame.placement {
        Placement::Padded { scale } => [slide.downsample / (scale * levels[level].downsample); 2],
        _ => [0, 1].map(|axis| f64::from(levels[level].size[axis]) / span[axis]),
    };
    // Writers round level sizes differently, so a level that is one pixel off is the same level.
    let is_twin = |&level: &usize| {
        let ratio = ratio(level);
        (0..2).all(|axis| (ratio[axis] - 1.0).abs() * span[axis] < 1.5)
    };
    let twin = (0..levels.len()).find(is_twin);
    let level = twin
        .or_else(|| (0..levels.len()).rev().find(|&level| ratio(level)[0] * step[0] >= 1.0))
        .unwrap_or(0);
    let ratio = if twin.is_some() { [1.0; 2] } else { ratio(level) };

    let offset = [0, 1].map(|axis| cutout.extent.origin[axis] as f64 - origin[axis]);
    let corner = [0, 1].map(|axis| (offset[axis] * ratio[axis]).clamp(-FAR, FAR));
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
