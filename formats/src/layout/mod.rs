//! Recognises files by their content, and turns regions into recipes. To add a layout, write a
//! module with an `open`, and give it a line in [`OTHER_LAYOUTS`]; for a kind of TIFF, see `tiff`.

mod array;
mod as_openslide;
mod dicom;
mod foreign;
mod interface;
mod nifti;
mod npy;
mod offsets;
pub mod openslide;
mod properties;
mod refused;
mod streams;
mod tiff;

use std::path::Path;

use tilecache_protocol::url::is_url;

pub use self::dicom::series::{DicomPart, dicom_part};
pub use self::foreign::data_folder;
pub use self::interface::Layout;
use self::interface::Opened;
use self::tiff::directory::Tiff;
use crate::error::unsupported;
use crate::{Blob, Caller, Error, ErrorKind, OpenSlideSearch, Result, Selection, bytes};

/// Each gives `None` for a file that is not its own.
type Opener = fn(&Blob) -> Result<Option<Box<dyn Layout>>>;
const OTHER_LAYOUTS: &[Opener] = &[npy::open, nifti::open];

/// Opens a file with those that belong to it, and learns its identity, without parsing it.
pub fn open_blob(caller: &Caller, path: &Path, selection: Selection) -> Result<Blob> {
    bytes::strictly(|| open_with_its_parts(caller, path, selection))
}

fn open_with_its_parts(caller: &Caller, path: &Path, selection: Selection) -> Result<Blob> {
    let at_path = |error: Error| error.at(path.display());
    if let Some((header, pixels)) = nifti::pair(caller, path) {
        let open =
            |path: &Path| bytes::open(caller, path).map_err(|error| error.at(path.display()));
        let pixels = open(&pixels)?;
        return Ok(open(&header)?.with_companion(pixels));
    }
    let file = match bytes::open(caller, path) {
        Ok(file) => file,
        Err(error) if bytes::is_folder(caller, path) => {
            return open_folder(caller, path, error).map_err(at_path);
        }
        Err(error) => return Err(at_path(error)),
    };
    match foreign::data_files(caller, &file).map_err(at_path)? {
        Some(files) => Ok(file.with_data_files(files)),
        // A stored handle has the fingerprint of one file.
        None if selection == Selection::Legacy => Ok(file),
        None => dicom::series::around(caller, file).map_err(at_path),
    }
}

fn open_folder(caller: &Caller, path: &Path, otherwise: Error) -> Result<Blob> {
    if is_url(path) {
        // One request answers all that follows.
        bytes::entries(caller, path)?;
    }
    match refused::folder(caller, path) {
        Some(refusal) => Err(refusal),
        None => dicom::series::in_folder(caller, path)?.ok_or(otherwise),
    }
}

/// Reads a vendor's TIFF natively where we can.
fn open_vendors(tiff: &Tiff, format: &str, search: &OpenSlideSearch) -> Result<Box<dyn Layout>> {
    let native = match format {
        foreign::PHILIPS => tiff::philips::open(tiff),
        foreign::NDPI => tiff::ndpi::open(tiff).map(Some),
        _ => Ok(None),
    };
    let by_openslide = || openslide::open(tiff.file, format, Selection::FIRST, search);
    match native {
        Ok(Some(slide)) => Ok(slide),
        Ok(None) => by_openslide(),
        Err(error) if error.kind() == ErrorKind::Unsupported => by_openslide().or(Err(error)),
        Err(error) => Err(error),
    }
}

pub fn open(file: &Blob, selection: Selection, search: &OpenSlideSearch) -> Result<Opened> {
    // A stored handle goes on with what it had.
    let is_legacy = selection == Selection::Legacy;
    let plainest = if is_legacy { selection } else { Selection::FIRST };
    let through_openslide =
        |format| Ok((openslide::open(file, format, plainest, search)?, plainest));
    if !is_legacy {
        refused::check(file)?;
    }
    match foreign::by_signature(file) {
        Some(foreign::DICOM) if !is_legacy && dicom::series::is_taken_for_tiff(file) => {}
        Some(foreign::DICOM) if !is_legacy => {
            let otherwise = |file: &_| openslide::open(file, foreign::DICOM, plainest, search).ok();
            let slide = dicom::open(file, selection, otherwise)?;
            let number = slide.description().details.numbers.own;
            return Ok((slide, Selection::Image(number)));
        }
        Some(format) => return through_openslide(format),
        None => {}
    }
    let failure = match Tiff::open(file) {
        Ok(Some(tiff)) => {
            return match foreign::by_tags(&tiff)? {
                Some(format) if is_legacy => through_openslide(format),
                Some(format) => Ok((open_vendors(&tiff, format, search)?, plainest)),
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
        Err(error) => error,
    };
    let detected = openslide::detect(file, search);
    match detected.as_deref().filter(|format| !matches!(*format, "aperio" | "generic-tiff")) {
        Some(format) => through_openslide(format),
        None if selection == Selection::OpenSlide && !failure.kind().is_storage_failure() => {
            Err(failure.with_kind(ErrorKind::NotFound))
        }
        None => Err(failure),
    }
}
