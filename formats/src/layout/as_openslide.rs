//! A TIFF as OpenSlide 4.0.1 sees it: an Aperio slide, or else a generic one, whatever its
//! description says. These rules were found by testing.

use super::interface::Opened;
use super::openslide;
use super::tiff::directory::{Directory, Tag, Tiff};
use super::tiff::pages::is_reduced;
use super::tiff::pyramid::Pyramid;
use super::tiff::raster::Raster;
use super::tiff::slide::TiffSlide;
use super::tiff::{self, aperio, generic, plainest, resolution};
use crate::error::unsupported;
use crate::{Colouring, ErrorKind, OpenSlideSearch, Result, Selection};

/// Values of Compression that we decode, and OpenSlide does only in Aperio slides, or never.
const ONLY_APERIO: [u64; 2] = [33003, 33005];
const NEVER: [u64; 6] = [33004, 34712, 34892, 34926, 34927, 50001];

pub fn open(tiff: &Tiff, search: &OpenSlideSearch) -> Result<Opened> {
    if !tiff.first().is_tiled() {
        let refusal = unsupported!("it is in strips: read it with tilecache.open");
        return Err(refusal.with_kind(ErrorKind::NotFound));
    }
    let by_openslide = || {
        let reader = openslide::open(tiff.file, "TIFF", search).ok()?;
        Some((reader, Selection::OpenSlide))
    };
    let first_image =
        || tiff::open(tiff, Selection::FIRST).map(|slide| (Box::new(slide) as _, Selection::FIRST));
    let opened = match by_its_rules(tiff) {
        Ok(Some(slide)) => {
            let painted = if can_paint(&slide) { None } else { by_openslide() };
            Ok(painted.unwrap_or_else(|| plainest(tiff, slide, Selection::OpenSlide)))
        }
        Ok(None) => first_image(),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            by_openslide().map_or_else(first_image, Ok)
        }
        Err(error) => Err(error),
    };
    // OpenSlide does not recognise a file whose directories are damaged.
    opened.map_err(|error| match error.kind() {
        ErrorKind::Damaged => error.with_kind(ErrorKind::Unsupported),
        _ => error,
    })
}

/// `None` if OpenSlide would refuse the file, which leaves us free to show all that it has.
fn by_its_rules(tiff: &Tiff) -> Result<Option<TiffSlide>> {
    let is_aperio = aperio::format_of(tiff) == Some("aperio");
    let compression = tiff.first().integer_or(tiff.file, Tag::Compression, 1)?;
    let is_big_endian_classic = tiff.file.head().starts_with(b"MM\0*");
    if is_big_endian_classic
        || NEVER.contains(&compression)
        || (ONLY_APERIO.contains(&compression) && !is_aperio)
    {
        return Ok(None);
    }
    let slide = if is_aperio { aperio::open_as_one_plane(tiff)? } else { Some(as_generic(tiff)?) };
    Ok(slide
        .filter(|slide| slide.description.info.levels.is_sorted_by_key(|level| level.downsample)))
}

/// The levels are directory 0 and all tiled, reduced ones of the main chain, by width.
fn as_generic(tiff: &Tiff) -> Result<TiffSlide> {
    let file = tiff.file;
    let mut levels = vec![tiff.first()];
    for directory in &tiff.directories[1..] {
        if directory.is_tiled() && is_reduced(file, directory)? {
            levels.push(directory);
        }
    }
    let width = |directory: &&Directory| directory.integer_or(file, Tag::ImageWidth, 0).ok();
    levels.sort_by_key(|directory| std::cmp::Reverse(width(directory)));
    let pyramid = Pyramid::of(levels.iter().map(|directory| Raster::new(file, directory)))?;
    let mpp = resolution::from_tags(file, tiff.first());
    Ok(generic::slide(tiff, levels[0], pyramid, mpp))
}

/// Whether a client can turn its samples into OpenSlide's RGBA.
fn can_paint(slide: &TiffSlide) -> bool {
    match slide.description.info.colouring {
        // A second channel is alpha.
        Colouring::Grey | Colouring::Palette(_) => slide.description.info.channels != 2,
        Colouring::Rgb | Colouring::Rgba { .. } => true,
        _ => false,
    }
}
