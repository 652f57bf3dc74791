//! Formats that tilecache recognises but does not read. Errors name them and say what to do.

use std::path::Path;

use dicom_dictionary_std::uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE as SLIDE_CLASS;
use memchr::memmem;

use crate::error::{damaged, unsupported};
use crate::{Blob, Error, RequestContext, Result, bytes, names};

const TO_TIFF: &str = "convert it to OME-TIFF";
const TO_NIFTI: &str = "convert it to NIfTI";
const ZARR_FILES: [&str; 4] = [".zarray", ".zgroup", ".zattrs", "zarr.json"];

/// The tag and VR of MediaStorageSOPClassUID in a DICOM file's meta header. Its length follows.
const META_SOP_CLASS_TAG: &[u8] = b"\x02\0\x02\0UI";
/// The tag of SOPClassUID in a DICOM data set. Its VR or length follows.
const SOP_CLASS_TAG: &[u8] = b"\x08\0\x16\0";
const STORAGE_CLASS_PREFIX: &str = "1.2.840.10008.5.1.4.1.1.";

fn refusal(format: &str, advice: &str) -> Error {
    unsupported!("it is {format}, which tilecache does not read: {advice}")
}

/// The error for a folder that holds an image in a refused format.
pub fn folder_error(context: &RequestContext, path: &Path) -> Option<Error> {
    let is_zarr = ZARR_FILES.iter().any(|name| bytes::exists(context, &path.join(name)));
    is_zarr.then(|| refusal("a Zarr store", TO_TIFF))
}

/// Fails for an unfinished download or a refused format. Call it before parsing a TIFF: an Olympus
/// VSI is a valid TIFF whose first page is only a preview.
pub fn check(file: &Blob) -> Result<()> {
    if names::is_unfinished(file.path()) {
        return Err(damaged!(
            "it is an unfinished download: finish it, or rename it if it is complete"
        ));
    }
    let head = file.head();
    let name = names::file_name(file.path()).to_lowercase();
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
    } else if let Some(other) = non_slide_dicom(head) {
        (other, TO_NIFTI)
    } else {
        return Ok(());
    };
    Err(refusal(format, advice))
}

/// A MetaImage header has no signature, only `key = value` lines in any order.
fn is_metaimage(head: &[u8]) -> bool {
    let lines = head.split(|&byte| byte == b'\n').take_while(|line| line.contains(&b'='));
    !head.starts_with(b"II")
        && !head.starts_with(b"MM")
        && lines.take(16).any(|line| line.starts_with(b"NDims"))
}

/// Describes a DICOM file by its SOP class. `None` for a slide, or if the class is not stated.
fn non_slide_dicom(head: &[u8]) -> Option<&'static str> {
    let meta = head.get(128..)?.strip_prefix(b"DICM")?;
    // WSI2DICOM writes the slide SOP class only in the data set, and another in the meta header.
    let data_class = memmem::find(meta, SOP_CLASS_TAG).and_then(|at| meta.get(at + 8..));
    if data_class.is_some_and(|class| class.starts_with(SLIDE_CLASS.as_bytes())) {
        return None;
    }
    let (length, rest) = meta[memmem::find(meta, META_SOP_CLASS_TAG)? + META_SOP_CLASS_TAG.len()..]
        .split_first_chunk()?;
    let class = str::from_utf8(rest.get(..u16::from_le_bytes(*length).into())?).ok()?;
    Some(match class.trim_end_matches(['\0', ' ']).strip_prefix(STORAGE_CLASS_PREFIX)? {
        "77.1.6" => return None,
        "2" | "2.1" | "2.2" => "a DICOM CT image",
        "4" | "4.1" | "4.4" => "a DICOM MR image",
        "128" | "128.1" | "130" => "a DICOM PET image",
        _ => "a DICOM file that is not a whole-slide image",
    })
}
