//! Recognises file formats by content, and turns regions into read plans. To add a layout, write a
//! module with an `open` and list it in [`VOLUME_LAYOUTS`]. For a TIFF dialect, see `tiff`.

mod array;
mod dicom;
mod interface;
mod nifti;
mod npy;
mod offsets;
pub mod openslide;
mod openslide_compat;
mod properties;
mod refused;
mod streams;
mod tiff;
mod vendors;
mod version1;

use std::path::Path;

use tilecache_protocol::url::is_url;

pub use self::dicom::series::{DicomFileKind, classify_dicom_file};
pub use self::interface::Layout;
use self::interface::Opened;
use self::tiff::ifd::Tiff;
pub use self::vendors::mrxs_data_folder;
use crate::error::unsupported;
use crate::{Blob, Error, ErrorKind, OpenSlideSearch, RequestContext, Result, Selection, bytes};

/// An opener returns `None` for a file that is not in its format.
type Opener = fn(&Blob) -> Result<Option<Box<dyn Layout>>>;
const VOLUME_LAYOUTS: &[Opener] = &[npy::open, nifti::open];

/// The steps of opening a file that depend on the selection.
struct Rules {
    /// Joins a file with the other files of its image, such as the rest of a DICOM series.
    join_members: fn(&RequestContext, Blob) -> Result<Blob>,
    /// Opens a slide that is recognised by its signature or its name. `None` for any other file.
    open_by_signature: fn(&Blob, Selection, &OpenSlideSearch) -> Result<Option<Opened>>,
    open_tiff: fn(&Tiff, Selection, &OpenSlideSearch) -> Result<Opened>,
}

fn rules_for(selection: Selection) -> Rules {
    match selection {
        Selection::Version1 => Rules {
            join_members: version1::join_members,
            open_by_signature: version1::open_by_signature,
            open_tiff: version1::open_tiff,
        },
        _ => Rules { join_members: dicom::series::open_from_file, open_by_signature, open_tiff },
    }
}

/// Opens a file and the other files of its image, which gives its identity without parsing it.
pub fn open_blob(context: &RequestContext, path: &Path, selection: Selection) -> Result<Blob> {
    bytes::with_io_check(|| open_with_members(context, path, selection))
}

fn open_with_members(context: &RequestContext, path: &Path, selection: Selection) -> Result<Blob> {
    let at_path = |error: Error| error.at(path.display());
    if let Some((header, pixels)) = nifti::find_pair(context, path) {
        let open =
            |path: &Path| bytes::open(context, path).map_err(|error| error.at(path.display()));
        let pixels = open(&pixels)?;
        return Ok(open(&header)?.with_companion(pixels));
    }
    let file = match bytes::open(context, path) {
        Ok(file) => file,
        Err(error) if bytes::is_folder(context, path) => {
            return open_folder(context, path, error).map_err(at_path);
        }
        Err(error) => return Err(at_path(error)),
    };
    match vendors::data_files(context, &file).map_err(at_path)? {
        Some(files) => Ok(file.with_data_files(files)),
        None => (rules_for(selection).join_members)(context, file).map_err(at_path),
    }
}

/// Opens the DICOM series in a folder. Fails with `not_a_file` if the folder holds no image.
fn open_folder(context: &RequestContext, path: &Path, not_a_file: Error) -> Result<Blob> {
    if is_url(path) {
        // List the prefix once, so that the lookups below need no requests of their own.
        bytes::entries(context, path)?;
    }
    match refused::folder_error(context, path) {
        Some(refusal) => Err(refusal),
        None => dicom::series::open_from_folder(context, path)?.ok_or(not_a_file),
    }
}

/// Opens a vendor's TIFF natively if that variant is supported, and through OpenSlide otherwise.
fn open_vendor_tiff(
    tiff: &Tiff,
    format: &str,
    search: &OpenSlideSearch,
) -> Result<Box<dyn Layout>> {
    let native = match format {
        vendors::PHILIPS => tiff::philips::open(tiff),
        vendors::NDPI => tiff::ndpi::open(tiff).map(Some),
        _ => Ok(None),
    };
    let through_openslide = || openslide::open(tiff.file, format, search);
    match native {
        Ok(Some(slide)) => Ok(slide),
        Ok(None) => through_openslide(),
        Err(error) if error.kind() == ErrorKind::Unsupported => through_openslide().or(Err(error)),
        Err(error) => Err(error),
    }
}

fn open_by_signature(
    file: &Blob,
    selection: Selection,
    search: &OpenSlideSearch,
) -> Result<Option<Opened>> {
    refused::check(file)?;
    Ok(match vendors::detect_by_signature(file) {
        Some(vendors::DICOM) if dicom::series::is_read_as_tiff(file) => None,
        Some(vendors::DICOM) => {
            let fallback = |file: &_| openslide::open(file, vendors::DICOM, search).ok();
            let slide = dicom::open(file, selection, fallback)?;
            let number = slide.description().details.numbers.own;
            Some((slide, Selection::Image(number)))
        }
        Some(format) => Some((openslide::open(file, format, search)?, Selection::FIRST)),
        None => None,
    })
}

fn open_tiff(tiff: &Tiff, selection: Selection, search: &OpenSlideSearch) -> Result<Opened> {
    match vendors::detect_by_tags(tiff)? {
        Some(format) => Ok((open_vendor_tiff(tiff, format, search)?, Selection::FIRST)),
        None if selection == Selection::OpenSlide => openslide_compat::open(tiff, search),
        None => Ok(tiff::canonicalise(tiff, tiff::open(tiff, selection)?, selection)),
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
        Ok(None) => match VOLUME_LAYOUTS.iter().find_map(|open| open(file).transpose()) {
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
