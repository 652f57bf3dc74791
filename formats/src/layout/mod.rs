//! Recognises file formats, and turns regions into read plans. The `table` lists the formats.

mod array;
mod dicom;
mod files;
mod format;
mod ifd;
mod interface;
mod mrxs;
mod nifti;
mod npy;
mod offsets;
pub mod openslide;
mod openslide_compat;
mod properties;
mod signatures;
mod streams;
pub mod table;
mod tiff;
mod version1;
mod vms;
mod zarr;

use std::path::Path;
use std::sync::Arc;

use tilecache_protocol::Subpixel;
use tilecache_storage::{Storage, with_io_check};

pub use self::dicom::series::{
    DicomFileKind, classify_dicom_file, is_named_as_dicom, may_be_dicom,
};
pub use self::files::ImageFiles;
pub use self::format::Shape;
use self::format::{Candidate, Format, Parsed, Reader, Request};
pub use self::interface::Layout;
use self::interface::Opened;
use self::table::FORMATS;
pub use self::tiff::ome::without_other_members;
use crate::error::{damaged, unsupported};
use crate::{Description, Error, ErrorKind, OpenSlideSearch, Result, Selection, names};

/// Opens the files of the image at `path`, which gives its identity without decoding anything.
pub fn open_files(storage: &Storage, path: &Path, selection: Selection) -> Result<ImageFiles> {
    let is_file_name = table::is_file_name(path);
    let request = Request { storage, path, selection, is_file_name, file: Default::default() };
    let find = || match FORMATS.iter().find_map(|format| (format.members)(&request).transpose()) {
        Some(files) => files,
        None => Ok(ImageFiles::new(path, request.file().clone()?)),
    };
    with_io_check(find).map_err(|error| error.at(path.display()))
}

/// A parsed image, with its description as completed from the format table.
pub struct ParsedImage {
    pub layout: Arc<dyn Layout>,
    pub description: Description,
    /// The canonical selection: see [`Opened`].
    pub selection: Selection,
}

pub fn open(
    files: &ImageFiles,
    selection: Selection,
    search: &OpenSlideSearch,
) -> Result<ParsedImage> {
    if selection != Selection::Version1 && names::is_unfinished(files.path(), table::is_slide_name)
    {
        return Err(damaged!(
            "it is an unfinished download: finish it, or rename it if it is complete"
        ));
    }
    let candidate = Candidate::new(files, selection, search);
    for format in FORMATS {
        if (format.detect)(&candidate)? {
            let (layout, selection) = read(format, &candidate)?;
            let mut description = layout.description().clone();
            description.details.subpixel = format.subpixel;
            description.details.cropping = format.cropping;
            return Ok(ParsedImage { layout, description, selection });
        }
    }
    let layout = open_unrecognised(&candidate)?;
    let mut description = layout.description().clone();
    description.details.subpixel = Subpixel::Painted;
    Ok(ParsedImage { layout, description, selection: Selection::FIRST })
}

fn read(format: &Format, candidate: &Candidate) -> Result<Opened> {
    let Format { name, reader, shape, .. } = format;
    let Candidate { files, file, selection, search, .. } = *candidate;
    let canonical = if selection == Selection::Version1 { selection } else { Selection::FIRST };
    match reader {
        Reader::Refused(advice) => {
            Err(unsupported!("it is {name}, which tilecache does not read: {advice}"))
        }
        Reader::OpenSlide => {
            let reason = match selection {
                Selection::Version1 => {
                    "a saved handle of version 1 keeps OpenSlide's levels".into()
                }
                _ => format!("tilecache has no parser for {name}"),
            };
            Ok((openslide::open(files, file, name, &reason, search)?, canonical))
        }
        Reader::Native(_)
            if matches!(shape, Shape::Volume) && selection == Selection::OpenSlide =>
        {
            Err(unsupported!("it is a volume").with_kind(ErrorKind::NotFound))
        }
        Reader::Native(parse) => match parse(candidate)? {
            Parsed::Opened(opened) => Ok(opened),
            Parsed::Declined { reason, file } => {
                let opened = openslide::open(files, &file, name, &reason.to_string(), search);
                let both_causes = |error: Error| match error.kind() {
                    ErrorKind::Unavailable | ErrorKind::Changed => error,
                    _ => unsupported!("{reason}; and with OpenSlide, {error}"),
                };
                Ok((opened.map_err(both_causes)?, canonical))
            }
        },
    }
}

/// Opens a file that no row detects if OpenSlide recognises it, as a newer OpenSlide may.
fn open_unrecognised(candidate: &Candidate) -> Result<Arc<dyn Layout>> {
    let Candidate { files, file, selection, search, .. } = *candidate;
    let failure = match candidate.try_tiff() {
        Err(error) => error,
        Ok(_) if file.is_empty() => unsupported!("the file is empty"),
        Ok(_) => unsupported!(
            "unsupported format: it is not a TIFF or any other image that tilecache recognises"
        ),
    };
    let detected = openslide::detect(file, search);
    match detected.as_deref().filter(|vendor| !matches!(*vendor, "aperio" | "generic-tiff")) {
        Some(vendor) => openslide::open(files, file, vendor, &failure.to_string(), search),
        None if selection == Selection::OpenSlide && !failure.kind().is_storage_failure() => {
            Err(failure.with_kind(ErrorKind::NotFound))
        }
        None => Err(failure),
    }
}
