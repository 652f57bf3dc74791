//! Damage that leaves a valid TIFF behind. A failed copy or a bad disk replaces blocks of a file
//! with zeros, which read as a shorter chain of directories, an empty text or missing chunks.

use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Mutex, PoisonError};

use super::directory::{Directory, Tag, Tiff};
use super::pyramid::Pyramid;
use crate::error::damaged;
use crate::{Blob, Error, ImageInfo, Region, Result, bytes};

/// How much of a description is searched for zeros.
const DESCRIPTION_BYTES: u64 = 4096;
/// Writers pad a description with zeros, to leave room for changes. More than this is damage.
const MAX_PADDING: usize = 128;
/// Levels lie among the first directories, and a stack may have thousands more.
const CHECKED_DIRECTORIES: usize = 64;
/// The number of chunks that are decoded to tell whether a level is blank.
const SAMPLED_CHUNKS: usize = 8;

/// Warns of damage that may have cost an image a lower level or its mpp. `first` is the image's
/// first directory. Call it once all of the image's directories have been read.
pub fn warnings(tiff: &Tiff, first: &Directory, info: &ImageInfo) -> Vec<Error> {
    let mut found = Vec::new();
    tiff.directories.iter().take(CHECKED_DIRECTORIES).for_each(|own| tiff.check_values(own));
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
    let is_lost = |tag| first.get(tag).is_some() && first.real(tiff.file, tag).is_none();
    if info.mpp.is_none() && (is_lost(Tag::XResolution) || is_lost(Tag::YResolution)) {
        found.push(damaged!("its resolution tags are corrupt, so its mpp is missing"));
    }
    found
}

fn has_zeroed_description(file: &Blob, directory: &Directory, info: &ImageInfo) -> bool {
    let entry = directory.get(Tag::ImageDescription);
    let Some(bytes) = entry.and_then(|entry| entry.prefix(file, DESCRIPTION_BYTES).ok()) else {
        return false;
    };
    let length = bytes.iter().take_while(|&&byte| byte != 0).count();
    let zeros = bytes[length..].iter().take_while(|&&byte| byte == 0).count();
    let is_padding = length > 0 && length + zeros == bytes.len();
    // Anonymisers shorten a description in place, which is harmless if the mpp is still there.
    match is_padding {
        true => {
            info.mpp.is_none() && (zeros > MAX_PADDING || (zeros > 2 && info.format == "aperio"))
        }
        false => zeros > 8 && (length == 0 || info.mpp.is_none()),
    }
}

/// For each level and plane that has no chunk: the nearest level that shows it is not blank.
#[derive(Default)]
pub struct EmptyLevels(Mutex<BTreeMap<(usize, usize), Option<usize>>>);

impl EmptyLevels {
    /// Fails if a level has no chunk at all, though the nearest level that has some is not blank.
    pub fn check(&self, file: &Blob, pyramid: &Pyramid, level: usize, plane: usize) -> Result<()> {
        if !pyramid.raster(level, plane)?.is_empty(file)? {
            return Ok(());
        }
        let verdicts = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = verdicts().get(&(level, plane)).copied();
        let witness = match known {
            Some(witness) => witness,
            None => bytes::strictly(|| level_with_tissue(file, pyramid, level, plane))?,
        };
        verdicts().insert((level, plane), witness);
        witness.map_or(Ok(()), |other| {
            Err(damaged!(
                "level {level} has no tiles, though level {other} has tissue: its table of tiles is lost"
            ))
        })
    }
}

fn level_with_tissue(
    file: &Blob,
    pyramid: &Pyramid,
    empty: usize,
    plane: usize,
) -> Result<Option<usize>> {
    bytes::expect_to_wait()?;
    let mut others = Vec::from_iter(0..pyramid.levels.len());
    others.sort_by_key(|other| other.abs_diff(empty));
    for level in others {
        let Ok(raster) = pyramid.raster(level, plane) else { continue };
        if raster.is_empty(file)? {
            continue;
        }
        // The chunks that take the most bytes have the most detail.
        let mut largest = BinaryHeap::new();
        raster.for_each_chunk(file, |cell, bytes| {
            largest.push((std::cmp::Reverse(bytes), cell));
            if largest.len() > SAMPLED_CHUNKS {
                largest.pop();
            }
        })?;
        // A mask's small objects vanish in its coarser levels.
        let step = f64::from(raster.size[0]) / f64::from(pyramid.levels[empty][0].size[0]);
        let whole =
            Region { level, plane, end: [raster.size[0], raster.size[1], 1], ..Region::default() };
        let [width, height] = raster.encoding.chunk;
        let has_tissue = |(_, [column, row]): (_, [u32; 2])| {
            let chunk = whole.within([column, row, 0], [width, height, 1]);
            pyramid.sample_region(file, chunk).is_none_or(|pixels| {
                non_blank_pixels(&pixels, pyramid.pixel_bytes()) as f64 > 16.0 * step * step
            })
        };
        return Ok(largest.into_iter().any(has_tissue).then_some(level));
    }
    Ok(None)
}

/// Counts the pixels that a missing chunk could not stand for: neither zero nor white RGB.
fn non_blank_pixels(pixels: &[u8], pixel_bytes: usize) -> usize {
    let is_blank = |pixel: &[u8]| {
        pixel.iter().all(|&byte| byte == 0)
            || (pixel_bytes == 3 && pixel.iter().all(|&byte| byte > 250))
    };
    pixels.chunks_exact(pixel_bytes).filter(|pixel| !is_blank(pixel)).count()
}
