//! Recognises the formats that may need OpenSlide, whether or not it is installed.
//!
//! Several are valid TIFF whose tiles overlap, are padded or are placed by XML. Read as generic
//! TIFF they would give plausible pixels in the wrong places.

use std::path::{Path, PathBuf};

use super::dicom::is_dicom;
use super::tiff::directory::{NDPI_FORMAT, Tag, Tiff};
use crate::bytes::{self, DataFile};
use crate::{Blob, Caller, Result};

/// These three are read natively, but for unusual variants.
pub const DICOM: &str = "DICOM";
pub const NDPI: &str = "Hamamatsu NDPI";
pub const PHILIPS: &str = "Philips TIFF";
const VMS: &str = "Hamamatsu VMS";
const MRXS: &str = "MIRAX MRXS";
/// The bytes of a VMS index that are searched for the names of files.
const MAX_VMS_BYTES: u64 = 64 << 10;

/// The folder that is the slide, if `path` names an MRXS. That file is only a preview, or empty.
pub fn data_folder(path: &Path) -> Option<PathBuf> {
    path.extension()?.eq_ignore_ascii_case("mrxs").then(|| path.with_extension(""))
}

/// The files that hold the pixels, if `file` only leads to them.
pub fn data_files(caller: &Caller, file: &Blob) -> Result<Option<Vec<DataFile>>> {
    if file.is_remote() {
        return Ok(None);
    }
    let mut paths: Vec<PathBuf> = match by_signature(file) {
        Some(MRXS) => {
            let entries = bytes::entries(caller, &file.path().with_extension(""));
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

pub fn by_signature(file: &Blob) -> Option<&'static str> {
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
    } else if data_folder(file.path()).is_some() {
        Some(MRXS)
    } else {
        None
    }
}

pub fn by_tags(tiff: &Tiff) -> Result<Option<&'static str>> {
    const XMP: Tag = Tag::Unknown(700);
    const ARGOS_METADATA: Tag = Tag::Unknown(65000);
    if tiff.first().get(NDPI_FORMAT).is_some() {
        return Ok(Some(NDPI));
    }
    // These say how the file is laid out. Cut off, they would let it pass for a generic TIFF.
    for tag in [Tag::ImageDescription, Tag::Software, Tag::Make, XMP, ARGOS_METADATA] {
        tiff.first().check_whole(tiff.file, tag)?;
    }
    let text = |tag| tiff.first().text_start(tiff.file, tag);
    let software = text(Tag::Software);
    let description = text(Tag::ImageDescription);
    let signs = [
        (software.starts_with("Philips") || description.contains("DPUfsImport"), PHILIPS),
        (
            description.contains("leica-microsystems.com/scn") && !description.contains("<OME"),
            "Leica SCN",
        ),
        (text(XMP).contains("<iScan"), "Ventana BIF"),
        (software.starts_with("MedScan"), "Trestle TIFF"),
        (text(ARGOS_METADATA).contains("Argos.Scan.Metadata"), "ARGOS"),
        (text(Tag::Make).starts_with("Huron"), "Huron TIFF"),
    ];
    Ok(signs.into_iter().find_map(|(matches, format)| matches.then_some(format)))
}
