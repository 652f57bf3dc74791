//! TIFF and its dialects. A `raster` is one IFD's strips or tiles, and a
//! `pyramid` arranges rasters into levels and planes. To add a dialect, write a module with an
//! `open` and list it in [`DIALECTS`].

pub mod aperio;
mod axes;
mod damage;
pub mod generic;
mod imagej;
pub mod ndpi;
pub mod ome;
mod padding;
pub mod pages;
pub mod philips;
mod photometric;
mod properties;
pub mod pyramid;
pub mod qptiff;
pub mod raster;
mod redraw;
pub mod resolution;
pub mod slide;
mod xml;

use std::sync::Arc;

use self::slide::TiffSlide;
use super::format::{Candidate, Parsed};
use super::ifd::Tiff;
use super::interface::Opened;
use crate::{Result, Selection};

/// A dialect returns `None` for other files. A file that no dialect claims is a generic TIFF.
type Dialect = fn(&Tiff, Selection) -> Result<Option<TiffSlide>>;
const DIALECTS: &[Dialect] = &[aperio::open, ome::open, qptiff::open];

pub fn detect(candidate: &Candidate) -> Result<bool> {
    candidate.is_tiff_with(|_| Ok(true))
}

pub fn open_candidate(candidate: &Candidate) -> Result<Parsed> {
    let (tiff, selection) = (candidate.tiff()?, candidate.selection);
    Ok(Parsed::Opened(canonicalise(tiff, open(tiff, selection)?, selection)))
}

pub fn open(tiff: &Tiff, selection: Selection) -> Result<TiffSlide> {
    let claimed = DIALECTS.iter().find_map(|open| open(tiff, selection).transpose());
    let mut slide = claimed.unwrap_or_else(|| generic::open(tiff, selection))?;
    padding::trim(&slide.pyramid, &mut slide.description.info.levels);
    Ok(slide)
}

/// Replaces `slide` with image 0 of the default rules if the two are equivalent, as they are for
/// most files. Readers with either selection then share cached tiles.
pub fn canonicalise(tiff: &Tiff, slide: TiffSlide, selection: Selection) -> Opened {
    if !matches!(selection, Selection::Image(_))
        && let Ok(first) = open(tiff, Selection::FIRST)
        && first.is_equivalent(&slide)
    {
        return (Arc::new(first), Selection::FIRST);
    }
    (Arc::new(slide), selection)
}
