//! Detects damage that leaves a valid TIFF. A failed copy or a bad disk zeroes blocks of a file,
//! which then parse as a shorter IFD chain, an empty ImageDescription or omitted chunks.

use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Mutex, PoisonError};

use super::pyramid::Pyramid;
use crate::error::damaged;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::{Blob, Error, ImageInfo, Region, Result};

/// How many bytes of an ImageDescription are searched for zeros.
const DESCRIPTION_BYTES: u64 = 4096;
/// Writers pad an ImageDescription with zeros for later edits. More bytes than this is damage.
const MAX_PADDING_BYTES: usize = 128;
/// Levels are among the first IFDs, and a stack may have thousands more that go unchecked.
const MAX_CHECKED_IFDS: usize = 64;
/// The number of chunks that are decoded to tell whether a level is blank.
const SAMPLED_CHUNKS: usize = 8;

/// Returns warnings of damage that may have cost an image a lower level or its mpp. `first` is the
/// image's first IFD. Call this after all of the image's IFDs have been read.
pub fn warnings(tiff: &Tiff, first: &Ifd, info: &ImageInfo) -> Vec<Error> {
    let mut found = Vec::new();
    tiff.ifds.iter().take(MAX_CHECKED_IFDS).for_each(|ifd| tiff.check_for_zeroed_values(ifd));
    if let Some(offset) = tiff.zeroed.get() {
        found.push(damaged!(
            "the directory at byte {offset} is overwritten with zeros, so lower levels may be missing"
        ));
    }
    if has_zeroed_description(tiff.file, tiff.first(), info) {
        found.push(damaged!(
            "its description is overwritten with zeros, so its mpp or lower levels may be missing"
        ));
    }
    let is_corrupt = |tag| first.get(tag).is_some() && first.float(tiff.file, tag).is_none();
    if info.mpp.is_none() && (is_corrupt(Tag::XResolution) || is_corrupt(Tag::YResolution)) {
        found.push(damaged!("its resolution tags are corrupt, so its mpp is missing"));
    }
    found
}

fn has_zeroed_description(file: &Blob, ifd: &Ifd, info: &ImageInfo) -> bool {
    let entry = ifd.get(Tag::ImageDescription);
    let Some(bytes) = entry.and_then(|entry| entry.prefix(file, DESCRIPTION_BYTES).ok()) else {
        return false;
    };
    let length = bytes.iter().take_while(|&&byte| byte != 0).count();
    let zeros = bytes[length..].iter().take_while(|&&byte| byte == 0).count();
    let is_padding = length > 0 && length + zeros == bytes.len();
    // Anonymisers shorten a description in place, which is harmless if the mpp is still there.
    if is_padding {
        let is_excessive = zeros > MAX_PADDING_BYTES || (zeros > 2 && info.format == "aperio");
        return is_excessive && info.mpp.is_none();
    }
    zeros > 8 && (length == 0 || info.mpp.is_none())
}

/// Caches the result of [`level_with_tissue`] for each (level, plane) that has no chunks.
#[derive(Default)]
pub struct EmptyLevels(Mutex<BTreeMap<(usize, usize), Option<usize>>>);

impl EmptyLevels {
    /// Fails if a level has no chunks at all, although the nearest level with chunks is not blank.
    pub fn check(&self, pyramid: &Pyramid, level: usize, plane: usize) -> Result<()> {
        if !pyramid.raster(level, plane)?.is_empty()? {
            return Ok(());
        }
        let cache = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = cache().get(&(level, plane)).copied();
        let tissue_level = match cached {
            Some(tissue_level) => tissue_level,
            None => tilecache_storage::with_io_check(|| level_with_tissue(pyramid, level, plane))?,
        };
        cache().insert((level, plane), tissue_level);
        tissue_level.map_or(Ok(()), |other| {
            Err(damaged!(
                "level {level} has no tiles, though level {other} has tissue: its table of tiles is lost"
            ))
        })
    }
}

/// The level nearest to level `empty` that has chunks, unless that level is blank.
fn level_with_tissue(pyramid: &Pyramid, empty: usize, plane: usize) -> Result<Option<usize>> {
    tilecache_storage::require_blocking()?;
    let mut others = Vec::from_iter(0..pyramid.levels.len());
    others.sort_by_key(|other| other.abs_diff(empty));
    for level in others {
        let Ok(raster) = pyramid.raster(level, plane) else { continue };
        if raster.is_empty()? {
            continue;
        }
        // The chunks that take the most bytes have the most detail.
        let mut largest = BinaryHeap::new();
        raster.for_each_chunk(|cell, bytes| {
            largest.push((std::cmp::Reverse(bytes), cell));
            if largest.len() > SAMPLED_CHUNKS {
                largest.pop();
            }
        })?;
        // A mask's small objects vanish in coarser levels, so the threshold scales with `step`.
        let step = f64::from(raster.size[0]) / f64::from(pyramid.levels[empty][0].size[0]);
        let whole =
            Region { level, plane, end: [raster.size[0], raster.size[1], 1], ..Region::default() };
        let has_tissue = |(_, [column, row]): (_, [u32; 2])| {
            let chunk = whole.clip_to_cell([column, row, 0], raster.chunk());
            pyramid.sample_region(chunk).is_none_or(|pixels| {
                non_blank_pixels(&pixels, pyramid.pixel_bytes()) as f64 > 16.0 * step * step
            })
        };
        return Ok(largest.into_iter().any(has_tissue).then_some(level));
    }
    Ok(None)
}

/// Counts the pixels that an omitted chunk cannot stand for: neither zero nor near-white RGB.
fn non_blank_pixels(pixels: &[u8], pixel_bytes: usize) -> usize {
    let is_blank = |pixel: &[u8]| {
        pixel.iter().all(|&byte| byte == 0)
            || (pixel_bytes == 3 && pixel.iter().all(|&byte| byte > 250))
    };
    pixels.chunks_exact(pixel_bytes).filter(|pixel| !is_blank(pixel)).count()
}
