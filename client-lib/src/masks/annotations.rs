//! Makes a label mask from an annotation file, in its slide's coordinates.

use std::io::Read;
use std::path::Path;

use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{Location, Result, ScannedArea};

use crate::annotations::{self, Classes, Contour, Coordinates};
use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::labels::Shapes;

/// The memory that indexing one contour takes, beside its points.
const INDEXED_CONTOUR_BYTES: usize = 512;

/// Options for [`Client::mask_from_annotations`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AnnotationOptions {
    /// The label of each class. Must cover every class in the file. If `None`, all labels are 1.
    pub classes: Option<Classes>,
    /// An (x, y) offset in level-0 pixels to add to the coordinates. Overrides the automatic offset
    /// for QuPath and HALO, which may measure from the corner of the scanned area.
    pub offset: Option<[f64; 2]>,
}

/// Maps an annotation file's coordinates to level-0 pixels.
struct Transform {
    scale: [f64; 2],
    shift: [f64; 2],
    warning: Option<String>,
}

/// The offset for programs that crop a slide to its scanned area, and a warning if it is uncertain.
fn crop_offset(slide: &Image, coordinates: Coordinates) -> ([f64; 2], Option<String>) {
    let area = slide.scanned_area().filter(|area| area.origin != [0; 2]);
    let Some(ScannedArea { origin: [x, y], .. }) = area else { return ([0.0; 2], None) };
    let corner = [x as f64, y as f64];
    match coordinates {
        Coordinates::QuPath if !slide.cropping().by_qupath => (
            [0.0; 2],
            Some(format!(
                "its shapes are not moved, since QuPath up to 0.7 does not crop a TIFF that lacks tiles. If yours did, pass offset=({x}, {y}); offset=(0, 0) ends this warning"
            )),
        ),
        Coordinates::QuPath => (corner, None),
        Coordinates::Halo if slide.cropping().by_halo => (
            corner,
            Some(format!(
                "its shapes are moved to the corner of the scanned area, ({x}, {y}). HALO may round that down to a multiple of 256: check a preview, and pass the right offset"
            )),
        ),
        _ => ([0.0; 2], None),
    }
}

impl Client {
    /// Makes a label mask of `slide` from a QuPath, HistomicsTK, ASAP, Aperio, HALO or Hamamatsu
    /// annotation file, which may be gzipped. Smaller shapes cover larger ones. Errors and
    /// [`Image::warnings`] refer to the file by `name`.
    pub fn mask_from_annotations(
        &self,
        slide: &Image,
        name: impl AsRef<Path>,
        file: impl Read,
        options: &AnnotationOptions,
    ) -> Result<Image> {
        let name = &Location::new(name);
        let in_file = |error: tilecache_protocol::Error| error.at(name);
        self.bind([slide])?;
        let parsed = annotations::read(file).map_err(in_file)?;
        let Transform { scale, shift, warning } =
            self.transform(slide, parsed.coordinates, options.offset).map_err(in_file)?;
        ensure_room(parsed.contours.len() * INDEXED_CONTOUR_BYTES)?;
        let had_shapes = parsed.skipped > 0 || !parsed.contours.is_empty();
        let has_areas = parsed.contours.iter().any(Contour::has_area);
        let mut rings =
            Classes::rings(options.classes.as_ref(), parsed.contours).map_err(in_file)?;
        let (mut min, mut max) = ([f64::INFINITY; 2], [f64::NEG_INFINITY; 2]);
        for point in rings.iter_mut().flat_map(|ring| &mut ring.points) {
            for axis in 0..2 {
                point[axis] = point[axis] * scale[axis] + shift[axis];
                min[axis] = min[axis].min(point[axis]);
                max[axis] = max[axis].max(point[axis]);
            }
        }
        let size = slide.levels()[0].size;
        let is_outside = |axis: usize| {
            min[axis].is_finite() && (min[axis] >= size[axis].into() || max[axis] <= 0.0)
        };
        let warnings = [
            warning,
            (had_shapes && !has_areas)
                .then(|| "it has only points and lines, so its mask is empty".into()),
            (0..2).any(is_outside).then(|| {
                format!("all its shapes lie outside {}: is it for another slide?", slide.location())
            }),
        ];
        let mask = slide.mask_from_shapes(name, Shapes::by_area(rings))?;
        warnings.into_iter().flatten().try_fold(mask, |mask, warning| mask.with_warning(&warning))
    }

    fn transform(
        &self,
        slide: &Image,
        coordinates: Coordinates,
        offset: Option<[f64; 2]>,
    ) -> Result<Transform> {
        let (shift, warning) =
            offset.map_or_else(|| crop_offset(slide, coordinates), |offset| (offset, None));
        let mut transform = Transform { scale: [1.0; 2], shift, warning };
        if coordinates == Coordinates::Hamamatsu {
            let properties = self.metadata(slide)?.properties;
            for (axis, letter) in ["X", "Y"].into_iter().enumerate() {
                let key = format!("hamamatsu.{letter}OffsetFromSlideCentre");
                let centre = properties.get(&key).and_then(|text| text.parse::<f64>().ok());
                let (centre, mpp) = centre.zip(slide.info().mpp).ok_or_else(|| {
                    slide.invalid(format_args!(
                        "the slide lacks an mpp or {key}, which place an .ndpa file's shapes: use the .ndpi that they were drawn on"
                    ))
                })?;
                transform.scale[axis] = 1.0 / (1000.0 * mpp[axis]);
                let middle = f64::from(slide.levels()[0].size[axis]) / 2.0;
                transform.shift[axis] += middle - centre * transform.scale[axis];
            }
        }
        Ok(transform)
    }
}
