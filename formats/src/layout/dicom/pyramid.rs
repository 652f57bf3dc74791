//! Groups a series' levels into one pyramid for each scanned region, and detects padded levels.

use std::cmp::Ordering;

use super::header::Header;

/// The origins of one pyramid's levels may differ by this many millimetres, by
/// [`ORIGIN_TOLERANCE_SHARE`] of level 0's width, or by two level pixels, whichever is largest.
const ORIGIN_TOLERANCE_MM: f64 = 0.02;
const ORIGIN_TOLERANCE_SHARE: f64 = 0.01;
/// The factor by which a level's aspect ratio may differ from level 0's, padding aside.
const ASPECT_TOLERANCE: f64 = 1.1;

impl Header {
    /// Micrometres per pixel, as the mean of both axes.
    pub fn spacing(&self) -> Option<f64> {
        self.mpp.map(|[x, y]| (x + y) / 2.0).filter(|mean| mean.is_normal() && *mean > 0.0)
    }

    /// The smallest possible unpadded size in level pixels: a size of whole frames may be padded.
    fn min_size(&self, axis: usize) -> f64 {
        let may_be_padded =
            (0..2).all(|axis| self.size[axis].is_multiple_of(self.frame_size[axis]));
        let padding = if may_be_padded { self.frame_size[axis].saturating_sub(1) } else { 0 };
        self.size[axis].saturating_sub(padding).into()
    }
}

/// Orders levels largest first. Padding can make two sizes equal, and spacing then decides.
pub fn by_resolution(a: &Header, b: &Header) -> Ordering {
    let spacing = |header: &Header| header.spacing().unwrap_or(0.0);
    b.size.cmp(&a.size).then(spacing(a).total_cmp(&spacing(b)))
}

fn has_origin_of(level: &Header, base: &Header) -> bool {
    let pixel_mm = |header: &Header| header.spacing().unwrap_or(0.0) / 1000.0;
    let width = pixel_mm(base) * f64::from(base.size[0]);
    let tolerance =
        ORIGIN_TOLERANCE_MM.max(ORIGIN_TOLERANCE_SHARE * width).max(2.0 * pixel_mm(level));
    let offsets = (0..2).filter_map(|axis| level.origin[axis].zip(base.origin[axis]));
    offsets.into_iter().all(|(own, theirs)| (own - theirs).abs() <= tolerance)
}

fn has_aspect_ratio_of(level: &Header, base: &Header) -> bool {
    let min_scale = |axis: usize| (level.min_size(axis) - 2.0) / f64::from(base.size[axis]);
    let max_scale = |axis: usize| (f64::from(level.size[axis]) + 2.0) / base.min_size(axis);
    min_scale(0).max(min_scale(1)) <= ASPECT_TOLERANCE * max_scale(0).min(max_scale(1))
}

/// Whether `level` belongs to `pyramid`, whose largest level comes first.
pub fn belongs_to(level: &Header, pyramid: &[&Header]) -> bool {
    let base = pyramid[0];
    if level.has_extended_depth != base.has_extended_depth {
        return false;
    }
    let has_uid = !level.pyramid_uid.is_empty();
    if has_uid && pyramid.iter().any(|other| other.pyramid_uid == level.pyramid_uid) {
        return true;
    }
    // Each optical path or focal plane of one region may have a PyramidUID of its own.
    let is_rival = |other: &&Header| {
        let layer = |header: &Header| (header.paths.clone(), header.shared.depth);
        has_uid && !other.pyramid_uid.is_empty() && layer(other) == layer(level)
    };
    !pyramid.iter().any(is_rival) && has_origin_of(level, base) && has_aspect_ratio_of(level, base)
}

/// Groups `levels` into pyramids. Pyramids, and the levels within each, are sorted largest first.
pub fn group<T>(mut levels: Vec<T>, header: impl Fn(&T) -> &Header) -> Vec<Vec<T>> {
    levels.sort_by(|a, b| by_resolution(header(a), header(b)));
    let mut pyramids = Vec::<Vec<T>>::new();
    for level in levels {
        let fits = |pyramid: &&mut Vec<T>| {
            belongs_to(header(&level), &Vec::from_iter(pyramid.iter().map(&header)))
        };
        match pyramids.iter_mut().find(fits) {
            Some(pyramid) => pyramid.push(level),
            None => pyramids.push(vec![level]),
        }
    }
    pyramids
}

/// The downsample that PixelSpacing implies, if it explains the level's size only with padding to
/// whole frames. Otherwise the caller uses the ratio of sizes, because WSI2DICOM writes level 0's
/// spacing into every level.
pub fn padded_downsample(level: &Header, base: &Header) -> Option<f64> {
    let stated = level.spacing()? / base.spacing()?;
    // PixelSpacing is written with few digits, so snap to an integer within 1%.
    let downsample =
        if (stated / stated.round() - 1.0).abs() < 0.01 { stated.round() } else { stated };
    let is_exact = |downsample: f64| {
        let error =
            |axis: usize| f64::from(base.size[axis]) / downsample - f64::from(level.size[axis]);
        (0..2).all(|axis| error(axis).abs() <= 1.0)
    };
    let explains = |axis: usize| {
        base.min_size(axis) / downsample - 1.0 <= f64::from(level.size[axis])
            && level.min_size(axis) <= f64::from(base.size[axis]) / downsample + 1.0
    };
    let is_padded = !is_exact(stated) && !is_exact(downsample) && (0..2).all(explains);
    (downsample > 1.0 && is_padded).then_some(downsample)
}
