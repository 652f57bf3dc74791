//! The rules by which a saved handle of version 1 finds its levels and planes. Only the client's
//! migration of such a handle selects these rules, so that the handle's level and plane numbers
//! keep their meaning. The differences from the default rules are:
//!
//! - OpenSlide reads DICOM, NDPI and Philips TIFF, and an Olympus VSI is a generic TIFF.
//! - A level that is padded to whole tiles keeps its padding.
//! - Every tiled IFD of an Aperio slide is a level, and so is every SubIFD of an OME-TIFF.
//! - Motic and ImageJ files are generic TIFFs, and a generic TIFF has only one image.
//!
//! Tile and chunk shapes are not among the rules: a migrated handle takes the daemon's.

use std::cmp::Reverse;

use super::files::ImageFiles;
use super::format::{Candidate, Parsed, Request};
use super::ifd::Tiff;
use super::tiff::ome::{self, SubIfdLevels};
use super::tiff::pages::{is_image, is_reduced};
use super::tiff::pyramid::Pyramid;
use super::tiff::raster::Raster;
use super::tiff::slide::TiffSlide;
use super::tiff::{aperio, canonicalise, generic, qptiff, resolution};
use super::{dicom, signatures};
use crate::{Result, Selection};

/// Leaves a DICOM file apart from its series, because the handle has that one file's fingerprint.
pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    if request.selection != Selection::Version1 {
        return Ok(None);
    }
    let file = request.file().iter().find(|file| dicom::is_dicom(file));
    Ok(file.map(|file| ImageFiles::new(request.path, file.clone())))
}

pub fn needs_openslide(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.selection == Selection::Version1
        && (dicom::is_dicom(candidate.file)
            || signatures::is_ndpi(candidate)?
            || signatures::is_philips(candidate)?))
}

pub fn is_plain_tiff(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.selection == Selection::Version1 && super::tiff::detect(candidate)?)
}

pub fn open_tiff(candidate: &Candidate) -> Result<Parsed> {
    let tiff = candidate.tiff()?;
    let slide = if let Some(slide) = aperio::open_as_one_plane(tiff)? {
        slide
    } else if let Some(slide) = ome::open_with(tiff, &[], Selection::FIRST, SubIfdLevels::All)? {
        slide
    } else if let Some(slide) = qptiff::open(tiff, Selection::FIRST)? {
        slide
    } else {
        open_generic(tiff)?
    };
    Ok(Parsed::Opened(canonicalise(tiff, slide, candidate.selection)))
}

/// The levels are IFD 0 and every reduced-resolution IFD or SubIFD, ordered by width. In a file
/// with no reduced IFD, each page with the size and chunk shape of IFD 0 is a plane.
fn open_generic(tiff: &Tiff) -> Result<TiffSlide> {
    let file = tiff.file;
    let base = Raster::new(file, tiff.first())?;
    let mut levels = vec![base.clone()];
    let mut pages = vec![Ok(base.clone())];
    let sub_ifds = tiff.sub_ifds(tiff.first())?;
    for ifd in tiff.ifds[1..].iter().chain(&sub_ifds) {
        let Ok(raster) = Raster::new(file, ifd) else { continue };
        if !is_image(file, ifd) || !raster.has_same_pixel_type(&base) {
            continue;
        }
        if is_reduced(file, ifd)? {
            if (raster.tiled || !base.tiled) && raster.size[0] <= base.size[0] {
                levels.push(raster);
            }
        } else if (raster.size, raster.encoding.chunk) == (base.size, base.encoding.chunk) {
            pages.push(Ok(raster));
        }
    }
    levels.sort_by_key(|raster| Reverse(raster.size[0]));
    let pyramid = match (levels.len(), pages.len()) {
        (1, planes) => Pyramid::new(vec![pages], planes)?,
        _ => Pyramid::single_plane(levels.into_iter().map(Ok))?,
    };
    let mpp = resolution::from_tags(file, tiff.first());
    Ok(generic::slide(tiff, tiff.first(), pyramid, mpp))
}
