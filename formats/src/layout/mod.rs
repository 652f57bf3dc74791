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
mod version1;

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

/// The steps of opening a file that depend on the selection.
struct Rules {
    /// Joins a file with the other files of its image, such as the rest of a DICOM series.
    join_members: fn(&Caller, Blob) -> Result<Blob>,
    /// Opens a slide that is recognised by its signature or its name. `None` for any other file.
    open_by_signature: fn(&Blob, Selection, &OpenSlideSearch) -> Result<Option<Opened>>,
    open_tiff: fn(&Tiff, Selection, &OpenSlideSearch) -> Result<Opened>,
}

fn rules_for(selection: Selection) -> Rules {
    match selection {
        Selection::Legacy => Rules {
            join_members: version1::join_members,
            open_by_signature: version1::open_by_signature,
            open_tiff: version1::open_tiff,
        },
        _ => Rules { join_members: dicom::series::around, open_by_signature, open_tiff },
    }
}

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
        None => (rules_for(selection).join_members)(caller, file).map_err(at_path),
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
    let by_openslide = || openslide::open(tiff.file, format, search);
    match native {
        Ok(Some(slide)) => Ok(slide),
        Ok(None) => by_openslide(),
        Err(error) if error.kind() == ErrorKind::Unsupported => by_openslide().or(Err(error)),
        Err(error) => Err(error),
    }
}

fn open_by_signature(
    file: &Blob,
    selection: Selection,
    search: &OpenSlideSearch,
) -> Result<Option<Opened>> {
    refused::check(file)?;
    Ok(match foreign::by_signature(file) {
        Some(foreign::DICOM) if dicom::series::is_taken_for_tiff(file) => None,
        Some(foreign::DICOM) => {
            let otherwise = |file: &_| openslide::open(file, foreign::DICOM, search).ok();
            let slide = dicom::open(file, selection, otherwise)?;
            let number = slide.description().details.numbers.own;
            Some((slide, Selection::Image(number)))
        }
        Some(format) => Some((openslide::open(file, format, search)?, Selection::FIRST)),
        None => None,
    })
}

fn open_tiff(tiff: &Tiff, selection: Selection, search: &OpenSlideSearch) -> Result<Opened> {
    match foreign::by_tags(tiff)? {
        Some(format) => Ok((open_vendors(tiff, format, search)?, Selection::FIRST)),
        None if selection == Selection::OpenSlide => as_openslide::open(tiff, search),
        None => Ok(tiff::plainest(tiff, tiff::open(tiff, selection)?, selection)),
    }
}

pub fn open(file: &Blob, selection: Selection, search: &OpenSlideSearch) -> Result<Opened> {
    let rules = rules_for(selection);
    if let Some(opened) = (rules.open_by_signature)(file, selection, search)? {
        return Ok(opened);
    }
    let failure = match Tiff::open(file) {
        Ok(Some(tiff)) => return (rules.open_tiff)(&tiff, selection, search),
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
        Some(format) => Ok((openslide::open(file, format, search)?, Selection::FIRST)),
        None if selection == Selection::OpenSlide && !failure.kind().is_storage_failure() => {
            Err(failure.with_kind(ErrorKind::NotFound))
        }
        None => Err(failure),
    }
}
