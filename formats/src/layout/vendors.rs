//! Detects the vendor formats that may need OpenSlide, whether or not OpenSlide is installed.
//!
//! Several are valid TIFFs whose tiles overlap, are padded or are positioned by XML. Read as
//! generic TIFFs, they would give plausible pixels at the wrong locations.

use std::path::{Path, PathBuf};

use super::dicom::is_dicom;
use super::tiff::ifd::{NDPI_FORMAT, Tag, Tiff};
use crate::bytes::{self, DataFile};
use crate::{Blob, RequestContext, Result};

// DICOM, NDPI and Philips TIFF are read natively, except for unusual variants.
pub const DICOM: &str = "DICOM";
pub const NDPI: &str = "Hamamatsu NDPI";
pub const PHILIPS: &str = "Philips TIFF";
const VMS: &str = "Hamamatsu VMS";
const MRXS: &str = "MIRAX MRXS";
/// How many bytes of a VMS index file are searched for the names of its data files.
const MAX_VMS_BYTES: u64 = 64 << 10;

/// The data folder of an `.mrxs` file, which is itself only a preview, or empty.
pub fn mrxs_data_folder(path: &Path) -> Option<PathBuf> {
    path.extension()?.eq_ignore_ascii_case("mrxs").then(|| path.with_extension(""))
}

/// The data files of a local MRXS or VMS slide. `None` for any other file.
pub fn data_files(context: &RequestContext, file: &Blob) -> Result<Option<Vec<DataFile>>> {
    if file.is_remote() {
        return Ok(None);
    }
    let mut paths: Vec<PathBuf> = match detect_by_signature(file) {
        Some(MRXS) => {
            let entries = bytes::entries(context, &file.path().with_extension(""));
            entries.into_iter().flatten().map(|entry| entry.path).collect()
        }
        Some(VMS) => {
            let index = file.read_range(0..file.len().min(MAX_VMS_BYTES))?;
            let text = String::from_utf8_lossy(&index);
            let values = text.lines().filter_map(|line| Some(line.split_once('=')?.1.trim()));
            values.map(|name| file.path().with_file_name(name)).collect()
        }
        _ => return Ok(None),
    };
    paths.sort();
    let files = paths.into_iter().filter_map(|path| DataFile::at(path).transpose());
    files.collect::<Result<_>>().map(Some)
}

pub fn detect_by_signature(file: &Blob) -> Option<&'static str> {
    let head = file.head();
    let is_ini =
        |section: &[u8]| memchr::memmem::find(&head[..head.len().min(64)], section).is_some();
    if is_dicom(file) {
        Some(DICOM)
    } else if head.starts_with(b"ZISRAWFILE") {
        Some("Zeiss CZI")
    } else if is_ini(b"[Virtual Microscope Specimen]")
        || is_ini(b"[Uncompressed Virtual Microscope Specimen]")
    {
        Some(VMS)
    } else if mrxs_data_folder(file.path()).is_some() {
        Some(MRXS)
    } else {
        None
    }
}

pub fn detect_by_tags(tiff: &Tiff) -> Result<Option<&'static str>> {
    const XMP: Tag = Tag::Unknown(700);
    const ARGOS_METADATA: Tag = Tag::Unknown(65000);
    if tiff.first().get(NDPI_FORMAT).is_some() {
        return Ok(Some(NDPI));
    }
    // These tags identify the vendor. A truncated one must not let the file pass as generic TIFF.
    for tag in [Tag::ImageDescription, Tag::Software, Tag::Make, XMP, ARGOS_METADATA] {
        tiff.first().check_not_truncated(tiff.file, tag)?;
    }
    let text = |tag| tiff.first().text_prefix(tiff.file, tag);
    let software = text(Tag::Software);
    let description = text(Tag::ImageDescription);
    let is_leica = description.contains("leica-microsystems.com/scn");
    let signatures = [
        (software.starts_with("Philips") || description.contains("DPUfsImport"), PHILIPS),
        (is_leica && !description.contains("<OME"), "Leica SCN"),
        (text(XMP).contains("<iScan"), "Ventana BIF"),
        (software.starts_with("MedScan"), "Trestle TIFF"),
        (text(ARGOS_METADATA).contains("Argos.Scan.Metadata"), "ARGOS"),
        (text(Tag::Make).starts_with("Huron"), "Huron TIFF"),
    ];
    Ok(signatures.into_iter().find_map(|(matches, format)| matches.then_some(format)))
}
