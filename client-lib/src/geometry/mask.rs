//! Reads a label mask in its slide's coordinates, although its size and levels may differ.

use tilecache_protocol::{Error, ImageKind, Result, ScannedArea, Selection};

use super::descriptor::SlideFrame;
use super::image::Image;
use super::placement::{self, Placement, sides};
use super::region::{Extent, MAX_COORD, Resize, Sampling, SourceRegion};

impl Image {
    /// Returns this image as a label mask of `slide`.
    ///
    /// The mask is read at the slide's locations, levels and mpp, whatever its own resolution.
    /// Labels are never interpolated, and are zero outside the mask. The mask must have the aspect
    /// ratio of the slide or of its scanned area, and is aligned with whichever it matches.
    pub fn as_mask_of(&self, slide: &Self) -> Result<Self> {
        self.expect(ImageKind::Slide)?;
        slide.expect(ImageKind::Slide)?;
        if matches!(self.descriptor().selection, Selection::Srgb(_)) {
            return Err(self.invalid("a mask's labels cannot be converted to sRGB"));
        }
        let levels = &self.info().levels;
        if self.has_polygons() && !levels.iter().map(sides).eq(slide.levels().iter().map(sides)) {
            let other = slide.location();
            return Err(self.invalid(format_args!("it was opened for another slide than {other}")));
        }
        let placement = (self.alignment())
            .and_then(|alignment| Placement::recorded(alignment, levels, &slide.levels()[0]))
            .or_else(|| Placement::find(levels, slide.levels(), slide.scanned_area()));
        self.in_frame_of(slide, placement.ok_or_else(|| self.mismatch_error(slide))?)
    }

    fn mismatch_error(&self, slide: &Self) -> Error {
        let format_size = |[width, height]: [u32; 2]| format!("{width} x {height}");
        let (mask_size, slide_size) = (sides(&self.info().levels[0]), sides(&slide.levels()[0]));
        let scanned = slide.scanned_area().map(|area| format_size(area.size));
        let area = scanned.map(|size| format!(", of which {size} were scanned"));
        let advice = match placement::fits([mask_size[1], mask_size[0]], slide_size) {
            true => "it looks transposed",
            false => {
                "their proportions differ. If it is this slide's mask, resize it to the slide's proportions"
            }
        };
        self.invalid(format_args!(
            "the mask is {}, and its slide {} is {}{}: {advice}",
            format_size(mask_size),
            slide.location(),
            format_size(slide_size),
            area.unwrap_or_default()
        ))
    }

    pub(crate) fn expect_one_channel(&self) -> Result<()> {
        match self.info().channels {
            1 => Ok(()),
            n => {
                Err(self
                    .invalid(format_args!("labels need a mask of one channel, and this has {n}")))
            }
        }
    }

    /// Whether this is a mask that covers exactly its whole slide.
    pub(crate) fn spans_slide(&self) -> bool {
        self.frame().is_some_and(|frame| frame.placement == Placement::Whole)
    }

    /// Returns `other`, an image of the same size, with this mask's slide frame and mpp.
    pub(crate) fn with_pixels_of(&self, other: &Self) -> Result<Self> {
        other.modified(|contents| {
            contents.descriptor.frame.clone_from(&self.descriptor().frame);
            contents.descriptor.mpp = self.mpp();
        })
    }
}

/// Maps a source region of the slide to the mask's own pixels. `size` is the patch's size, and
/// `step` is the number of slide pixels per patch pixel.
pub fn locate<'a>(
    region: SourceRegion<'a>,
    frame: &SlideFrame,
    step: [f64; 2],
    size: [usize; 2],
) -> (SourceRegion<'a>, Resize) {
    let slide = &frame.levels[region.level as usize];
    let levels = &region.image.info().levels;
    // The origin and size of the area that the mask covers, in pixels of the slide's level.
    let (origin, span) = match frame.placement {
        Placement::Scanned(ScannedArea { origin, size }) => (
            origin.map(|at| at as f64 / slide.downsample),
            size.map(|side| f64::from(side) / slide.downsample),
        ),
        _ => ([0.0; 2], sides(slide).map(f64::from)),
    };
    let ratio = |level: usize| match frame.placement {
        Placement::Padded { scale } => [slide.downsample / (scale * levels[level].downsample); 2],
        Placement::Recorded { downsample } => {
            downsample.map(|own| slide.downsample / (own * 2f64.powi(level as i32)))
        }
        _ => [0, 1].map(|axis| f64::from(levels[level].size[axis]) / span[axis]),
    };
    // Writers round level sizes differently, so levels that differ by one pixel count as equal.
    let is_same_size = |&level: &usize| {
        let ratio = ratio(level);
        (0..2).all(|axis| (ratio[axis] - 1.0).abs() * span[axis] < 1.5)
    };
    let is_inferred = !matches!(frame.placement, Placement::Recorded { .. });
    let same_size = (0..levels.len()).find(is_same_size).filter(|_| is_inferred);
    let level = same_size
        .or_else(|| (0..levels.len()).rev().find(|&level| ratio(level)[0] * step[0] >= 1.0))
        .unwrap_or(0);
    let ratio = if same_size.is_some() { [1.0; 2] } else { ratio(level) };

    let offset = [0, 1].map(|axis| region.extent.origin[axis] as f64 - origin[axis]);
    let corner = [0, 1].map(|axis| (offset[axis] * ratio[axis]).clamp(-MAX_COORD, MAX_COORD));
    let step = [0, 1].map(|axis| step[axis] * ratio[axis]);
    let start = corner.map(|at| at - at.floor());
    let [width, height] = [0, 1].map(|axis| {
        (start[axis] + (size[axis] as f64 - 0.5) * step[axis]).min(MAX_COORD) as usize + 1
    });
    let [x, y] = corner.map(|at| at.floor() as i64);
    let extent = Extent { origin: [x, y, 0], shape: [width, height, 1] };
    let resize = if (start, step) == ([0.0; 2], [1.0; 2]) {
        Resize::None
    } else {
        Resize::Nearest(Sampling { start, step })
    };
    (SourceRegion { level: level as u32, extent, ..region }, resize)
}
