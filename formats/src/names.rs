//! Classifies a file by its name: as a slide, an unfinished download or another slide's mask.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// iSyntax, VSI and Zarr slides are listed too, so that opening one reports it as unsupported.
const SLIDE_EXTENSIONS: &[&str] = &[
    "avs", "bif", "btf", "czi", "mrxs", "ndpi", "qptiff", "scn", "svs", "svslide", "tf2", "tf8",
    "tif", "tiff", "vms", "vmu", "isyntax", "vsi", "zarr",
];
const DICOM_EXTENSIONS: &[&str] = &["dcm", "dicom"];
pub const TIFF_EXTENSIONS: &[&str] = &["tif", "tiff"];
/// Extensions that gdc-client, rclone, browsers, WinSCP, gsutil and scripts add during a download.
const UNFINISHED_EXTENSIONS: &[&str] =
    &["partial", "part", "crdownload", "download", "filepart", "gstmp", "tmp"];
/// Words that end the name of a mask, or of a folder of masks.
const MASK_WORDS: &[&str] = &["mask", "masks", "annotation", "annotations", "label", "labels"];
/// Words that make a folder one of slides when they precede a mask word, as in `without_masks`.
const MASK_QUALIFIERS: &[&str] = &["no", "non", "with", "without", "has", "missing"];

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ext| extensions.iter().any(|known| ext.eq_ignore_ascii_case(known)))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn is_named_as_slide(path: &Path) -> bool {
    has_extension(&completed_path(path), SLIDE_EXTENSIONS)
}

pub fn is_named_as_dicom(path: &Path) -> bool {
    has_extension(&completed_path(path), DICOM_EXTENSIONS)
}

/// Whether the name allows DICOM, whose files are often named by a UID or have no extension.
pub fn may_be_dicom(path: &Path) -> bool {
    is_named_as_dicom(path) || completed_path(path).extension().is_none_or(is_number)
}

/// The path that an unfinished slide download will have once complete. Other paths are unchanged.
pub fn completed_path(path: &Path) -> PathBuf {
    let bare = path.with_extension("");
    let is_marked = has_extension(path, UNFINISHED_EXTENSIONS);
    if is_marked || has_random_extension(path) {
        // gsutil writes `a.svs_.gstmp`, and rclone `a.svs.1f2e3d4c.partial`.
        let name = bare.as_os_str().as_bytes();
        let trimmed = Path::new(OsStr::from_bytes(name.strip_suffix(b"_").unwrap_or(name)));
        for path in [trimmed.into(), bare.with_extension("")] {
            if has_extension(&path, SLIDE_EXTENSIONS) || has_extension(&path, DICOM_EXTENSIONS) {
                return path;
            }
        }
    }
    // A DICOM file may be named by its UID.
    if is_marked && bare.extension().is_some_and(is_number) { bare } else { path.into() }
}

/// Whether the extension is the eight hexadecimal digits that AWS tools add during a download.
/// Eight decimal digits do not count, because they may be a date.
fn has_random_extension(path: &Path) -> bool {
    let is_hex = |text: &OsStr| text.as_bytes().iter().all(u8::is_ascii_hexdigit);
    path.extension().is_some_and(|ext| ext.len() == 8 && is_hex(ext) && !is_number(ext))
}

fn is_number(text: &OsStr) -> bool {
    text.as_bytes().iter().all(u8::is_ascii_digit)
}

pub fn is_unfinished(path: &Path) -> bool {
    completed_path(path) != path
}

/// Whether `path` is an unfinished download whose completed file is among `paths`.
pub fn is_leftover(path: &Path, paths: &HashSet<&PathBuf>) -> bool {
    is_unfinished(path) && paths.contains(&completed_path(path))
}

/// The stems that a slide's mask may be named after: `a.b.svs`, `a.b` and `a` for `a.b.svs`.
pub fn stems(path: &Path) -> [String; 3] {
    let path = completed_path(path);
    let name = file_name(&path);
    let first = name.split('.').next().unwrap_or_default().into();
    [name, stem(&path), first]
}

fn stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_suffix(".ome").unwrap_or(&stem).into()
}

/// Splits `a_mask` into `a` and `mask`.
fn last_word(name: &str) -> (&str, String) {
    let (rest, word) = name.rsplit_once(['-', '_', '.', ' ']).unwrap_or(("", name));
    (rest, word.to_lowercase())
}

/// Whether a folder is named for masks, as `train_masks` is and `no_masks` is not.
fn is_mask_folder(folder: &Path) -> bool {
    let name = file_name(folder);
    let (rest, word) = last_word(&name);
    MASK_WORDS.contains(&&*word) && !MASK_QUALIFIERS.contains(&&*last_word(rest).1)
}

pub struct MaskName {
    /// The stem of the mask's slide: `a` for both `a_mask.tif` and `masks/a.tif`.
    pub slide: String,
    /// Whether a slide could also have this name, as with `a_tissue.tif`. Such a file counts as a
    /// mask only if its slide is in the same folder.
    pub is_ambiguous: bool,
}

pub fn as_mask(path: &Path) -> Option<MaskName> {
    let path = completed_path(path);
    if !has_extension(&path, TIFF_EXTENSIONS) {
        return None;
    }
    let (stem, folder) = (stem(&path), path.parent()?);
    let (slide, word) = last_word(&stem);
    if !slide.is_empty() && (MASK_WORDS.contains(&&*word) || word == "tissue") {
        let is_in_mask_folder = is_mask_folder(folder) || last_word(&file_name(folder)).1 == word;
        let is_ambiguous = word == "tissue" && !is_in_mask_folder;
        return Some(MaskName { slide: slide.into(), is_ambiguous });
    }
    is_mask_folder(folder).then_some(MaskName { slide: stem, is_ambiguous: false })
}
