//! Detects the formats that have no parser of their own here, and vendors' TIFFs.

use memchr::memmem;

use super::format::Candidate;
use super::ifd::{NDPI_FORMAT, Tag};
use crate::{Result, names};

const XMP: Tag = Tag::Unknown(700);
const ARGOS_METADATA: Tag = Tag::Unknown(65000);

/// Applies `test` to the start of a text tag in a TIFF's first directory. A truncated tag is an
/// error, so that a vendor's file cannot pass as a plain TIFF.
fn has_text(candidate: &Candidate, tag: Tag, test: impl Fn(&str) -> bool) -> Result<bool> {
    candidate.is_tiff_with(|tiff| {
        tiff.first().check_not_truncated(tiff.file, tag)?;
        Ok(test(&tiff.first().text_prefix(tiff.file, tag)))
    })
}

pub fn is_ndpi(candidate: &Candidate) -> Result<bool> {
    candidate.is_tiff_with(|tiff| Ok(tiff.first().get(NDPI_FORMAT).is_some()))
}

pub fn is_philips(candidate: &Candidate) -> Result<bool> {
    Ok(has_text(candidate, Tag::ImageDescription, |text| text.contains("DPUfsImport"))?
        || has_text(candidate, Tag::Software, |text| text.starts_with("Philips"))?)
}

pub fn is_leica(candidate: &Candidate) -> Result<bool> {
    let is_scn = |text: &str| text.contains("leica-microsystems.com/scn") && !text.contains("<OME");
    has_text(candidate, Tag::ImageDescription, is_scn)
}

pub fn is_ventana(candidate: &Candidate) -> Result<bool> {
    has_text(candidate, XMP, |text| text.contains("<iScan"))
}

pub fn is_trestle(candidate: &Candidate) -> Result<bool> {
    has_text(candidate, Tag::Software, |text| text.starts_with("MedScan"))
}

pub fn is_argos(candidate: &Candidate) -> Result<bool> {
    has_text(candidate, ARGOS_METADATA, |text| text.contains("Argos.Scan.Metadata"))
}

pub fn is_huron(candidate: &Candidate) -> Result<bool> {
    has_text(candidate, Tag::Make, |text| text.starts_with("Huron"))
}

pub fn is_czi(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.file.head().starts_with(b"ZISRAWFILE"))
}

pub fn is_sakura(Candidate { file, .. }: &Candidate) -> Result<bool> {
    Ok(file.head().starts_with(b"SQLite format 3")
        && names::has_extension(file.path(), &["svslide"]))
}

pub fn is_vsi(Candidate { file, .. }: &Candidate) -> Result<bool> {
    Ok(file.head().starts_with(b"II*\0") && file.head().get(8..12) == Some(b"\x18\0IS"))
}

pub fn is_vsi_data(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.file.head().starts_with(b"SIS\0"))
}

pub fn is_isyntax(Candidate { file, .. }: &Candidate) -> Result<bool> {
    Ok(file.head().starts_with(b"<") && memmem::find(file.head(), b"DPUfsImport").is_some())
}

pub fn is_zipped_zarr(Candidate { file, .. }: &Candidate) -> Result<bool> {
    let name = names::file_name(file.path()).to_lowercase();
    Ok(file.head().starts_with(b"PK") && (name.contains(".zarr") || name.ends_with(".ozx")))
}

pub fn is_nrrd(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.file.head().starts_with(b"NRRD000"))
}

/// A MetaImage header has no signature, only `key = value` lines in any order.
pub fn is_metaimage(candidate: &Candidate) -> Result<bool> {
    let lines = candidate.file.head().split(|&byte| byte == b'\n');
    Ok(lines
        .take_while(|line| line.contains(&b'='))
        .take(16)
        .any(|line| line.starts_with(b"NDims")))
}
