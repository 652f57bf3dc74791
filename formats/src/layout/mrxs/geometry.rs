//! A MIRAX slide's levels and scanned area.

use std::ops::Range;

use super::parts::Division;
use super::settings::Settings;
use crate::description::{Access, ReadCost};
use crate::error::damaged;
use crate::layout::tiff::resolution;
use crate::{
    Colouring, Description, ImageInfo, ImageKind, Level, Result, SampleType, ScannedArea, limits,
};

/// The shape of the regular chunks into which images are blended.
pub const CHUNK: [u32; 3] = [256, 256, 1];

pub fn describe(settings: &Settings) -> Result<Description> {
    let [width, height] = settings.image_size.map(u128::from);
    limits::check("an image's size in bytes", 3 * width * height, limits::MAX_PHOTO_BYTES)?;
    let (mut levels, mut costs, mut painted_levels) = (Vec::new(), Vec::new(), 0);
    for (number, level) in settings.levels.iter().enumerate() {
        let size = settings.level_size(number);
        limits::check("a dimension", size[0].max(size[1]), limits::MAX_SIDE)?;
        if size.contains(&0) {
            return Err(damaged!("level {number} has no pixels"));
        }
        let downsample = f64::from(level.step / settings.levels[0].step);
        let size = [size[0] as u32, size[1] as u32, 1];
        levels.push(Level {
            size,
            chunk: CHUNK,
            tile: CHUNK,
            seams: settings.image_size,
            downsample,
        });
        // A region's images reach beyond it, and are decoded before they are blended.
        let stored_ratio = 2.0 * level.codec.cost.stored_ratio;
        costs.push(ReadCost {
            access: Access::Composite,
            stored_ratio,
            working_ratio: 2.0,
            halving: None,
        });
        // OpenSlide leaves out a part's rounded-up edge if the read starts there.
        let has_fraction =
            Division::new(settings, number).part_size().iter().any(|side| side.fract() != 0.0);
        painted_levels |= u64::from(has_fraction) << number;
    }
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: "mirax".into(),
        sample_type: SampleType::U8,
        channels: 3,
        channel_group: None,
        opacity: false,
        colouring: Colouring::Rgb,
        planes: 1,
        levels,
        mpp: Some(settings.mpp).filter(resolution::is_plausible),
        affine: None,
    };
    let mut description = Description::new(info, settings.levels[0].codec.name, costs);
    description.details.painted_levels = painted_levels;
    Ok(description)
}

/// The bounding box of level 0's parts, cut off where the level ends. `None` for the whole level.
pub fn scanned_area(bounds: [Range<f64>; 2], level: &Level) -> Option<ScannedArea> {
    let origin = [0, 1].map(|axis| bounds[axis].start.floor() as i64);
    let side = |axis: usize| {
        let end = (bounds[axis].end.ceil() as i64).min(level.size[axis].into());
        u32::try_from(end.checked_sub(origin[axis])?).ok().filter(|&side| side > 0)
    };
    let size = [side(0)?, side(1)?];
    (origin != [0; 2] || size != level.size[..2]).then_some(ScannedArea { origin, size })
}
