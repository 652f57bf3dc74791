//! File names: their extensions, and the marks of an unfinished download.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

pub const TIFF_EXTENSIONS: &[&str] = &["tif", "tiff"];
/// Extensions that gdc-client, rclone, browsers, WinSCP, gsutil and scripts add during a download.
const UNFINISHED_EXTENSIONS: &[&str] =
    &["partial", "part", "crdownload", "download", "filepart", "gstmp", "tmp"];

/// Whether a path has the extension of an image that may be downloading.
pub type IsImageName = fn(&Path) -> bool;

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ext| extensions.iter().any(|known| ext.eq_ignore_ascii_case(known)))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The path that an unfinished slide download will have once complete. Other paths are unchanged.
pub fn completed_path(path: &Path, is_image_name: IsImageName) -> PathBuf {
    let bare = path.with_extension("");
    let is_marked = has_extension(path, UNFINISHED_EXTENSIONS);
    if is_marked || has_random_extension(path) {
        // gsutil writes `a.svs_.gstmp`, and rclone `a.svs.1f2e3d4c.partial`.
        let name = bare.as_os_str().as_bytes();
        let trimmed = Path::new(OsStr::from_bytes(name.strip_suffix(b"_").unwrap_or(name)));
        for path in [trimmed.into(), bare.with_extension("")] {
            if is_image_name(&path) {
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

pub fn is_number(text: &OsStr) -> bool {
    text.as_bytes().iter().all(u8::is_ascii_digit)
}

pub fn is_unfinished(path: &Path, is_image_name: IsImageName) -> bool {
    completed_path(path, is_image_name) != path
}

/// Whether `path` is an unfinished download whose completed file is among `paths`.
pub fn is_leftover(path: &Path, paths: &HashSet<&PathBuf>, is_image_name: IsImageName) -> bool {
    is_unfinished(path, is_image_name) && paths.contains(&completed_path(path, is_image_name))
}

/// Whether a relative path from a file's metadata stays inside the folder that it is joined to.
pub fn is_inside_folder(name: &str) -> bool {
    let mut components = Path::new(name).components();
    !name.contains(['?', '#']) && components.all(|part| matches!(part, Component::Normal(_)))
}
