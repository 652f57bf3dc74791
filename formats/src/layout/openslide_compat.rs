//! Opens a TIFF as OpenSlide 4.0.1 sees it, for the drop-in: as an Aperio slide, or else as a
//! generic TIFF whatever its ImageDescription says. The rules were found by testing.

use std::sync::Arc;

use super::format::{Candidate, Parsed};
use super::ifd::{Ifd, Tag, Tiff};
use super::openslide;
use super::tiff::pages::tiled_levels;
use super::tiff::pyramid::Pyramid;
use super::tiff::raster::Raster;
use super::tiff::slide::TiffSlide;
use super::tiff::{self, aperio, canonicalise, generic, resolution};
use crate::error::unsupported;
use crate::{Colouring, ErrorKind, Result, Selection};

/// Compression values that tilecache decodes and OpenSlide decodes only in Aperio slides.
const APERIO_ONLY_COMPRESSIONS: [u64; 2] = [33003, 33005];
/// Compression values that tilecache decodes and OpenSlide does not.
const UNSUPPORTED_COMPRESSIONS: [u64; 6] = [33004, 34712, 34892, 34926, 34927, 50001];

pub fn detect(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.selection == Selection::OpenSlide && tiff::detect(candidate)?)
}

pub fn open(candidate: &Candidate) -> Result<Parsed> {
    let (&Candidate { files, file, search, .. }, tiff) = (candidate, candidate.tiff()?);
    if !tiff.first().is_tiled() {
        let refusal =
            unsupported!("it is stored in strips, not tiles: read it with tilecache.open");
        return Err(refusal.with_kind(ErrorKind::NotFound));
    }
    let through_openslide = || {
        let reason = "only OpenSlide converts its samples to RGBA as OpenSlide does";
        let reader = openslide::open(files, file, "TIFF", reason, search).ok()?;
        Some((reader, Selection::OpenSlide))
    };
    let first_image =
        || tiff::open(tiff, Selection::FIRST).map(|slide| (Arc::new(slide) as _, Selection::FIRST));
    let opened = match open_natively(tiff) {
        Ok(Some(slide)) => {
            let delegated = if converts_to_rgba(&slide) { None } else { through_openslide() };
            Ok(delegated.unwrap_or_else(|| canonicalise(tiff, slide, Selection::OpenSlide)))
        }
        Ok(None) => first_image(),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            through_openslide().map_or_else(first_image, Ok)
        }
        Err(error) => Err(error),
    };
    // OpenSlide reports a file with damaged IFDs as unsupported.
    opened.map(Parsed::Opened).map_err(|error| match error.kind() {
        ErrorKind::Damaged => error.with_kind(ErrorKind::Unsupported),
        _ => error,
    })
}

/// Returns `None` if OpenSlide would refuse the file. The default rules then apply.
fn open_natively(tiff: &Tiff) -> Result<Option<TiffSlide>> {
    let is_aperio = aperio::detect(tiff) == Some("aperio");
    let compression = tiff.first().integer_or(tiff.file, Tag::Compression, 1)?;
    let is_big_endian_classic = tiff.file.head().starts_with(b"MM\0*");
    if is_big_endian_classic
        || UNSUPPORTED_COMPRESSIONS.contains(&compression)
        || (APERIO_ONLY_COMPRESSIONS.contains(&compression) && !is_aperio)
    {
        return Ok(None);
    }
    let slide =
        if is_aperio { aperio::open_as_one_plane(tiff)? } else { Some(open_generic(tiff)?) };
    Ok(slide
        .filter(|slide| slide.description.info.levels.is_sorted_by_key(|level| level.downsample)))
}

/// Opens a generic TIFF, whose levels OpenSlide orders by width.
fn open_generic(tiff: &Tiff) -> Result<TiffSlide> {
    let file = tiff.file;
    let mut levels = tiled_levels(tiff)?;
    let width = |ifd: &&Ifd| ifd.integer_or(file, Tag::ImageWidth, 0).ok();
    levels.sort_by_key(|ifd| std::cmp::Reverse(width(ifd)));
    let pyramid = Pyramid::single_plane(levels.iter().map(|ifd| Raster::new(file, ifd)))?;
    let mpp = resolution::from_tags(file, tiff.first());
    Ok(generic::slide(tiff, levels[0], pyramid, mpp))
}

/// Whether a client can convert the slide's samples to the RGBA that OpenSlide would return.
fn converts_to_rgba(slide: &TiffSlide) -> bool {
    match slide.description.info.colouring {
        // OpenSlide treats the second of two channels as alpha.
        Colouring::Grey | Colouring::Palette(_) => slide.description.info.channels != 2,
        Colouring::Rgb | Colouring::Rgba { .. } => true,
        _ => false,
    }
}
