//! Puts a file of annotations on its slide.

use std::io::Read;
use std::path::Path;

use tilecache_protocol::{Location, Result, ScannedArea};

use crate::annotations::{self, Classes, Contour, Coordinates};
use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::labels::Shapes;

/// How to turn annotations into labels.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AnnotationOptions {
    /// Must map every class in the file. Without it, every shape is 1.
    pub classes: Option<Classes>,
    /// Level-0 pixels to add to the coordinates, in place of the corner of the scanned area, which
    /// QuPath and HALO may count from.
    pub offset: Option<[f64; 2]>,
}

/// Takes a file's coordinates to level-0 pixels.
struct Transform {
    scale: [f64; 2],
    shift: [f64; 2],
    warning: Option<String>,
}

/// The shift for programs that crop a slide to its scanned area, and a warning where it is a guess.
fn crop_of(slide: &Image, coordinates: Coordinates) -> ([f64; 2], Option<String>) {
    let area = slide.scanned_area().filter(|area| area.origin != [0; 2]);
    let Some(ScannedArea { origin: [x, y], .. }) = area else { return ([0.0; 2], None) };
    let corner = [x as f64, y as f64];
    match (coordinates, &*slide.info().format) {
        (Coordinates::QuPath, "generic-tiff") => (
            [0.0; 2],
            Some(format!(
                "its shapes are not moved, since QuPath up to 0.7 does not crop a TIFF that lacks tiles. If yours did, pass offset=({x}, {y}); offset=(0, 0) ends this warning"
            )),
        ),
        (Coordinates::QuPath, _) => (corner, None),
        (Coordinates::Halo, "mirax") => (
            corner,
            Some(format!(
                "its shapes are moved to the corner of the scanned area, ({x}, {y}). HALO may round that down to a multiple of 256: check a preview, and pass the right offset"
            )),
        ),
        _ => ([0.0; 2], None),
    }
}

impl Client {
    /// A label mask of `slide` from annotations of QuPath, HistomicsTK, ASAP, Aperio, HALO or
    /// Hamamatsu, which may be gzipped. Smaller shapes cover larger ones. Errors and
    /// [`Image::warnings`] call the file by its `name`.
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
        let drawing = annotations::read(file).map_err(in_file)?;
        let Transform { scale, shift, warning } =
            self.transform(slide, drawing.coordinates, options.offset).map_err(in_file)?;
        let had_shapes = drawing.marks > 0 || !drawing.contours.is_empty();
        let has_areas = drawing.contours.iter().any(Contour::has_area);
        let mut rings =
            Classes::rings(options.classes.as_ref(), drawing.contours).map_err(in_file)?;
        let (mut least, mut most) = ([f64::INFINITY; 2], [f64::NEG_INFINITY; 2]);
        for point in rings.iter_mut().flat_map(|ring| &mut ring.points) {
            for axis in 0..2 {
                point[axis] = point[axis] * scale[axis] + shift[axis];
                least[axis] = least[axis].min(point[axis]);
                most[axis] = most[axis].max(point[axis]);
            }
        }
        let size = slide.levels()[0].size;
        let is_outside = |axis: usize| {
            least[axis].is_finite() && (least[axis] >= size[axis].into() || most[axis] <= 0.0)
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
            offset.map_or_else(|| crop_of(slide, coordinates), |offset| (offset, None));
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
