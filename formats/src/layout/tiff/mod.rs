//! TIFF and its dialects. `directory` reads the tags, a `raster` is one directory's chunks, and a
//! `pyramid` puts rasters together. To add a dialect, write a module with an `open`, and give it a
//! line in [`DIALECTS`].

pub mod aperio;
mod axes;
mod colouring;
mod damage;
pub mod directory;
pub mod generic;
mod imagej;
pub mod ndpi;
pub mod ome;
mod padding;
pub mod pages;
pub mod philips;
mod properties;
pub mod pyramid;
pub mod qptiff;
pub mod raster;
mod redraw;
pub mod resolution;
pub mod slide;
mod xml;

use self::directory::Tiff;
use self::slide::TiffSlide;
use super::interface::Opened;
use crate::{Result, Selection};

/// Each gives `None` for a file that is not its own. What none claims is a generic TIFF.
type Dialect = fn(&Tiff, Selection) -> Result<Option<TiffSlide>>;
const DIALECTS: &[Dialect] = &[aperio::open, ome::open, qptiff::open];

pub fn open(tiff: &Tiff, selection: Selection) -> Result<TiffSlide> {
    let claimed = DIALECTS.iter().find_map(|open| open(tiff, selection).transpose());
    let mut slide = claimed.unwrap_or_else(|| generic::open(tiff, selection))?;
    padding::trim(tiff.file, &slide.pyramid, &mut slide.description.info.levels);
    Ok(slide)
}

/// For most files all rules give the first image, and their readers can then share its tiles.
pub fn plainest(tiff: &Tiff, slide: TiffSlide, selection: Selection) -> Opened {
    if !matches!(selection, Selection::Image(_))
        && let Ok(first) = open(tiff, Selection::FIRST)
        && first.reads_like(&slide, tiff.file)
    {
        return (Box::new(first), Selection::FIRST);
    }
    (Box::new(slide), selection)
}
