//! Recognises the formats that may need OpenSlide, whether or not it is installed.
//!
//! Several are valid TIFF whose tiles overlap, are padded or are placed by XML. Read as generic
//! TIFF they would give plausible pixels in the wrong places.

use std::path::{Path, PathBuf};

use super::dicom::is_dicom;
use super::tiff::directory::{NDPI_FORMAT, Tag, Tiff};
use crate::{Blob, Result};

/// These three are read natively, but for unusual variants.
pub const DICOM: &str = "DICOM";
pub const NDPI: &str = "Hamamatsu NDPI";
pub const PHILIPS: &str = "Philips TIFF";

/// The folder that is the slide, if `path` names an MRXS. That file is only a preview, or empty.
pub fn data_folder(path: &Path) -> Option<PathBuf> {
    path.extension()?.eq_ignore_ascii_case("mrxs").then(|| path.with_extension(""))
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
        Some("Hamamatsu VMS")
    } else if data_folder(file.path()).is_some() {
        Some("MIRAX MRXS")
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
