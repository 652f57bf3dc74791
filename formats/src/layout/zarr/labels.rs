//! Checks that a label image covers its own image, because a mask is stretched over its slide.

use std::path::Path;

use super::groups::Group;
use super::ome::Multiscale;
use crate::error::unsupported;
use crate::{Result, Storage};

/// Where level 0 lies along x or y, in micrometres if its unit is known.
struct Span {
    start: f64,
    step: f64,
    pixels: u64,
    has_unit: bool,
}

impl Span {
    fn of(image: &Multiscale, shape: &[u64]) -> Result<[Self; 2]> {
        let (axes, mapping) = (image.axes(shape)?, image.mapping(&image.datasets[0])?);
        Ok([axes.x, axes.y].map(|axis| {
            let unit = image.micrometres(axis);
            let [start, step] =
                [&mapping.translation, &mapping.scale].map(|all| all[axis] * unit.unwrap_or(1.0));
            Self { start, step: step.abs(), pixels: shape[axis], has_unit: unit.is_some() }
        }))
    }

    fn length(&self) -> f64 {
        self.step * self.pixels as f64
    }
}

/// Fails if `group` is in the `labels` of an image, and covers another area than that image does.
pub fn check_extent(
    storage: &Storage,
    group: &Group,
    labels: &Multiscale,
    shape: &[u64],
) -> Result<()> {
    let folder = group.path.parent().filter(|parent| parent.ends_with("labels"));
    let Some(owner) = folder.and_then(Path::parent) else { return Ok(()) };
    let Some(owner) = Group::open(storage, owner)? else { return Ok(()) };
    let Some(image) = owner.attributes.multiscales.first() else { return Ok(()) };
    let theirs = Span::of(image, &owner.arrays(storage, image, 1)?[0].1.shape)?;
    for (own, theirs) in Span::of(labels, shape)?.iter().zip(theirs) {
        // Some writers give labels no translation and a scale of one, whatever their image has.
        if [0.0, theirs.start].iter().all(|start| (own.start - start).abs() > own.step) {
            return Err(unsupported!(
                "labels with another translation than their image's are not supported"
            ));
        }
        let tolerance = own.step + 0.01 * theirs.length();
        if own.has_unit
            && theirs.has_unit
            && own.pixels != theirs.pixels
            && (own.length() - theirs.length()).abs() > tolerance
        {
            return Err(unsupported!(
                "by their scale, the labels span {} µm where their image spans {} µm: labels of another area are not supported",
                own.length(),
                theirs.length()
            ));
        }
    }
    Ok(())
}
