//! Recognises files by their content, and turns regions into recipes. To add a layout, write a
//! module with an `open`, and give it a line in [`OTHER_LAYOUTS`]; for a kind of TIFF, see `tiff`.

mod array;
mod as_openslide;
mod foreign;
mod interface;
mod nifti;
mod npy;
pub mod openslide;
mod refused;
mod tiff;

use std::path::Path;

pub use self::interface::Layout;
use self::interface::Opened;
use self::tiff::directory::Tiff;
use crate::error::unsupported;
use crate::{Blob, ErrorKind, OpenSlideSearch, Result, Selection, bytes};

/// Each gives `None` for a file that is not its own.
type Opener = fn(&Blob) -> Result<Option<Box<dyn Layout>>>;
const OTHER_LAYOUTS: &[Opener] = &[npy::open, nifti::open];

/// Opens a file with those that belong to it, and learns its identity, without parsing it.
pub fn open_blob(path: &Path) -> Result<Blob> {
    let open = |path: &Path| {
        bytes::open(path).map_err(|error| refused::folder(path).unwrap_or(error).at(path.display()))
    };
    if let Some((header, pixels)) = nifti::pair(path) {
        let pixels = open(&pixels)?;
        return Ok(open(&header)?.with_companion(pixels));
    }
    let file = open(path)?;
    // The file of an MRXS is a mere stub, which other slides may share.
    match foreign::data_folder(path).and_then(|folder| bytes::stamp(&folder)) {
        Some(stamp) => Ok(file.with_stamp(stamp)),
        None => Ok(file),
    }
}

pub fn open(file: &Blob, selection: Selection, search: &OpenSlideSearch) -> Result<Opened> {
    let through_openslide = |format| Ok((openslide::open(file, format, search)?, Selection::FIRST));
    // A stored handle goes on with what it had.
    if selection != Selection::Legacy {
        refused::check(file)?;
    }
    if let Some(format) = foreign::by_signature(file) {
        return through_openslide(format);
    }
    let failure = match Tiff::open(file) {
        Ok(Some(tiff)) => {
            return match foreign::by_tags(&tiff)? {
                Some(format) => through_openslide(format),
                None if selection == Selection::OpenSlide => as_openslide::open(&tiff, search),
                None => tiff::open(&tiff, selection)
                    .map(|slide| tiff::plainest(&tiff, slide, selection)),
            };
        }
        Ok(None) if file.len() == 0 => unsupported!("the file is empty"),
        Ok(None) => match OTHER_LAYOUTS.iter().find_map(|open| open(file).transpose()) {
            Some(_) if selection == Selection::OpenSlide => unsupported!("it is a volume"),
            Some(opened) => return Ok((opened?, Selection::FIRST)),
            None => unsupported!(
                "unsupported format: it is not a TIFF or any other image that tilecache recognises"
            ),
        },
        // Hamamatsu's files are not valid TIFF once they pass 4 GiB.
        Err(error) => error,
    };
    let detected = openslide::detect(file, search);
    match detected.as_deref().filter(|format| !matches!(*format, "aperio" | "generic-tiff")) {
        Some(format) => through_openslide(format),
        None if selection == Selection::OpenSlide && failure.kind() != ErrorKind::Io => {
            Err(failure.with_kind(ErrorKind::NotFound))
        }
        None => Err(failure),
    }
}
