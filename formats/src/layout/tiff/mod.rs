//! TIFF and its dialects. `ifd` reads the tags, a `raster` is one IFD's strips or tiles, and a
//! `pyramid` arranges rasters into levels and planes. To add a dialect, write a module with an
//! `open` and list it in [`DIALECTS`].

pub mod aperio;
mod axes;
mod damage;
pub mod generic;
pub mod ifd;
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

use self::ifd::Tiff;
use self::slide::TiffSlide;
use super::interface::Opened;
use crate::{Result, Selection};

/// A dialect returns `None` for other files. A file that no dialect claims is a generic TIFF.
type Dialect = fn(&Tiff, Selection) -> Result<Option<TiffSlide>>;
const DIALECTS: &[Dialect] = &[aperio::open, ome::open, qptiff::open];

pub fn open(tiff: &Tiff, selection: Selection) -> Result<TiffSlide> {
    let claimed = DIALECTS.iter().find_map(|open| open(tiff, selection).transpose());
    let mut slide = claimed.unwrap_or_else(|| generic::open(tiff, selection))?;
    padding::trim(tiff.file, &slide.pyramid, &mut slide.description.info.levels);
    Ok(slide)
}

/// Replaces `slide` with image 0 of the default rules if the two are equivalent, as they are for
/// most files. Readers with either selection then share cached tiles.
pub fn canonicalise(tiff: &Tiff, slide: TiffSlide, selection: Selection) -> Opened {
    if !matches!(selection, Selection::Image(_))
        && let Ok(first) = open(tiff, Selection::FIRST)
        && first.is_equivalent(&slide, tiff.file)
    {
        return (Box::new(first), Selection::FIRST);
    }
    (Box::new(slide), selection)
}
