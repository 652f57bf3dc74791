//! Tells slides from other DICOM images by their SOP class, from a file's first bytes alone.

use dicom_dictionary_std::uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE as SLIDE_CLASS;
use memchr::memmem;

use crate::Blob;

/// The tag and VR of MediaStorageSOPClassUID in a DICOM file's meta header. Its length follows.
const META_SOP_CLASS_TAG: &[u8] = b"\x02\0\x02\0UI";
/// The tag of SOPClassUID in a DICOM data set. Its VR or length follows.
const SOP_CLASS_TAG: &[u8] = b"\x08\0\x16\0";
const STORAGE_CLASS_PREFIX: &str = "1.2.840.10008.5.1.4.1.1.";

// The storage classes of each modality, without their common prefix.
pub const CT: &[&str] = &["2", "2.1", "2.2"];
pub const MR: &[&str] = &["4", "4.1", "4.4"];
pub const PET: &[&str] = &["128", "128.1", "130"];

pub fn is_modality(file: &Blob, classes: &[&str]) -> bool {
    non_slide_class(file.head()).is_some_and(|class| classes.contains(&class))
}

pub fn is_not_a_slide(file: &Blob) -> bool {
    non_slide_class(file.head()).is_some()
}

/// A DICOM file's storage class without its prefix. `None` for a slide, or if it is not stated.
fn non_slide_class(head: &[u8]) -> Option<&str> {
    let meta = head.get(128..)?.strip_prefix(b"DICM")?;
    // WSI2DICOM writes the slide SOP class only in the data set, and another in the meta header.
    let data_class = memmem::find(meta, SOP_CLASS_TAG).and_then(|at| meta.get(at + 8..));
    if data_class.is_some_and(|class| class.starts_with(SLIDE_CLASS.as_bytes())) {
        return None;
    }
    let (length, rest) = meta[memmem::find(meta, META_SOP_CLASS_TAG)? + META_SOP_CLASS_TAG.len()..]
        .split_first_chunk()?;
    let class = str::from_utf8(rest.get(..u16::from_le_bytes(*length).into())?).ok()?;
    let class = class.trim_end_matches(['\0', ' ']);
    class.strip_prefix(STORAGE_CLASS_PREFIX).filter(|_| class != SLIDE_CLASS)
}
