//! Formats that we recognise and do not read. A refusal names each, and says what to do.

use std::path::Path;

use dicom_dictionary_std::uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE as SLIDE_CLASS;
use memchr::memmem;

use crate::error::{damaged, unsupported};
use crate::{Blob, Caller, Error, Result, bytes, names};

const TO_TIFF: &str = "convert it to OME-TIFF";
const TO_NIFTI: &str = "convert it to NIfTI";
const ZARR_FILES: [&str; 4] = [".zarray", ".zgroup", ".zattrs", "zarr.json"];

/// Starts a DICOM file's MediaStorageSOPClassUID, before its length.
const DICOM_CLASS: &[u8] = b"\x02\0\x02\0UI";
/// Starts the SOPClassUID of a DICOM file's data set, before its type or length.
const DICOM_DATA_CLASS: &[u8] = b"\x08\0\x16\0";
const DICOM_STORAGE: &str = "1.2.840.10008.5.1.4.1.1.";

fn refusal(format: &str, advice: &str) -> Error {
    unsupported!("it is {format}, which tilecache does not read: {advice}")
}

/// The refusal of a folder that holds an image.
pub fn folder(caller: &Caller, path: &Path) -> Option<Error> {
    let is_zarr = ZARR_FILES.iter().any(|name| bytes::exists(caller, &path.join(name)));
    is_zarr.then(|| refusal("a Zarr store", TO_TIFF))
}

/// Some of these are valid TIFF, whose first page is a mere preview.
pub fn check(file: &Blob) -> Result<()> {
    if names::is_unfinished(file.path()) {
        return Err(damaged!(
            "it is an unfinished download: finish it, or rename it if it is complete"
        ));
    }
    let head = file.head();
    let name = file.path().file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_tiff = head.starts_with(b"II*\0");
    let is_zarr =
        ZARR_FILES.contains(&&*name) || (head.starts_with(b"PK") && name.contains(".zarr"));
    let (format, advice) = if is_tiff && head.get(8..12) == Some(b"\x18\0IS") {
        ("an Olympus VSI slide", TO_TIFF)
    } else if head.starts_with(b"SIS\0") {
        ("part of an Olympus VSI slide", TO_TIFF)
    } else if is_zarr {
        ("a Zarr store", TO_TIFF)
    } else if head.starts_with(b"NRRD000") {
        ("an NRRD volume", TO_NIFTI)
    } else if is_metaimage(head) {
        ("a MetaImage volume", TO_NIFTI)
    } else if let Some(other) = other_dicom(head) {
        (other, TO_NIFTI)
    } else {
        return Ok(());
    };
    Err(refusal(format, advice))
}

/// Its header is lines of text, in any order.
fn is_metaimage(head: &[u8]) -> bool {
    let lines = head.split(|&byte| byte == b'\n').take_while(|line| line.contains(&b'='));
    !head.starts_with(b"II")
        && !head.starts_with(b"MM")
        && lines.take(16).any(|line| line.starts_with(b"NDims"))
}

/// What a DICOM file is, unless it is a slide or does not say.
fn other_dicom(head: &[u8]) -> Option<&'static str> {
    let meta = head.get(128..)?.strip_prefix(b"DICM")?;
    // WSI2DICOM writes another class into the meta header than into the data set.
    let data_class = memmem::find(meta, DICOM_DATA_CLASS).and_then(|at| meta.get(at + 8..));
    if data_class.is_some_and(|class| class.starts_with(SLIDE_CLASS.as_bytes())) {
        return None;
    }
    let (length, rest) =
        meta[memmem::find(meta, DICOM_CLASS)? + DICOM_CLASS.len()..].split_first_chunk()?;
    let class = str::from_utf8(rest.get(..u16::from_le_bytes(*length).into())?).ok()?;
    Some(match class.trim_end_matches(['\0', ' ']).strip_prefix(DICOM_STORAGE)? {
        "77.1.6" => return None,
        "2" | "2.1" | "2.2" => "a DICOM CT image",
        "4" | "4.1" | "4.4" => "a DICOM MR image",
        "128" | "128.1" | "130" => "a DICOM PET image",
        _ => "a DICOM file that is no whole-slide image",
    })
}
