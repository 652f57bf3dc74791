//! Sorts a series' levels into pyramids, one for each scanned region, and finds their scale.

use std::cmp::Ordering;

use super::header::Header;

/// The origins of one pyramid's levels may differ by this many millimetres, or by this share of its
/// width, or by two pixels.
const ORIGIN_SLACK: f64 = 0.02;
const ORIGIN_SLACK_SHARE: f64 = 0.01;
/// How far the proportions of a level may be from those of level 0, beyond rounding and padding.
const ASPECT_SLACK: f64 = 1.1;

impl Header {
    /// Micrometres per pixel, as the mean of both axes.
    pub fn spacing(&self) -> Option<f64> {
        self.mpp.map(|[x, y]| (x + y) / 2.0).filter(|mean| mean.is_normal() && *mean > 0.0)
    }

    /// The fewest columns or rows that are picture: a size of whole frames may include padding.
    fn unpadded(&self, axis: usize) -> f64 {
        let may_be_padded =
            (0..2).all(|axis| self.size[axis].is_multiple_of(self.frame_size[axis]));
        let padding = if may_be_padded { self.frame_size[axis].saturating_sub(1) } else { 0 };
        self.size[axis].saturating_sub(padding).into()
    }
}

/// Orders levels from the largest. Padding can give two levels one size.
pub fn by_resolution(a: &Header, b: &Header) -> Ordering {
    let spacing = |header: &Header| header.spacing().unwrap_or(0.0);
    b.size.cmp(&a.size).then(spacing(a).total_cmp(&spacing(b)))
}

fn has_origin_of(level: &Header, base: &Header) -> bool {
    let pixel = |header: &Header| header.spacing().unwrap_or(0.0) / 1000.0;
    let width = pixel(base) * f64::from(base.size[0]);
    let slack = ORIGIN_SLACK.max(ORIGIN_SLACK_SHARE * width).max(2.0 * pixel(level));
    let offsets = (0..2).filter_map(|axis| level.origin[axis].zip(base.origin[axis]));
    offsets.into_iter().all(|(own, theirs)| (own - theirs).abs() <= slack)
}

fn has_proportions_of(level: &Header, base: &Header) -> bool {
    let least = |axis: usize| (level.unpadded(axis) - 2.0) / f64::from(base.size[axis]);
    let most = |axis: usize| (f64::from(level.size[axis]) + 2.0) / base.unpadded(axis);
    least(0).max(least(1)) <= ASPECT_SLACK * most(0).min(most(1))
}

/// Whether `level` belongs with the levels of a `pyramid`, the largest of which comes first.
pub fn belongs(level: &Header, pyramid: &[&Header]) -> bool {
    let base = pyramid[0];
    if level.is_fused != base.is_fused {
        return false;
    }
    let has_uid = !level.pyramid.is_empty();
    if has_uid && pyramid.iter().any(|other| other.pyramid == level.pyramid) {
        return true;
    }
    // Each optical path or focal plane of one region may have a PyramidUID of its own.
    let is_rival = |other: &&Header| {
        let layer = |header: &Header| (header.paths.clone(), header.shared.depth);
        has_uid && !other.pyramid.is_empty() && layer(other) == layer(level)
    };
    !pyramid.iter().any(is_rival) && has_origin_of(level, base) && has_proportions_of(level, base)
}

/// The pyramids among `levels`, largest first, each with its levels from the largest.
pub fn group<T>(mut levels: Vec<T>, header: impl Fn(&T) -> &Header) -> Vec<Vec<T>> {
    levels.sort_by(|a, b| by_resolution(header(a), header(b)));
    let mut pyramids = Vec::<Vec<T>>::new();
    for level in levels {
        let fits = |pyramid: &&mut Vec<T>| {
            belongs(header(&level), &Vec::from_iter(pyramid.iter().map(&header)))
        };
        match pyramids.iter_mut().find(fits) {
            Some(pyramid) => pyramid.push(level),
            None => pyramids.push(vec![level]),
        }
    }
    pyramids
}

/// The downsample that PixelSpacing gives a level, if that explains its size with padding to whole
/// frames and not without. Otherwise the ratio of sizes holds: WSI2DICOM writes level 0's spacing
/// into every level.
pub fn padded_downsample(level: &Header, base: &Header) -> Option<f64> {
    let stated = level.spacing()? / base.spacing()?;
    // Spacings are written with few digits.
    let downsample =
        if (stated / stated.round() - 1.0).abs() < 0.01 { stated.round() } else { stated };
    let is_exact = |downsample: f64| {
        let error =
            |axis: usize| f64::from(base.size[axis]) / downsample - f64::from(level.size[axis]);
        (0..2).all(|axis| error(axis).abs() <= 1.0)
    };
    let explains = |axis: usize| {
        base.unpadded(axis) / downsample - 1.0 <= f64::from(level.size[axis])
            && level.unpadded(axis) <= f64::from(base.size[axis]) / downsample + 1.0
    };
    let is_padded = !is_exact(stated) && !is_exact(downsample) && (0..2).all(explains);
    (downsample > 1.0 && is_padded).then_some(downsample)
}
