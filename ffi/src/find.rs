//! Finding slides
//!
//! A `path` is a file, a folder, a glob or a URL. A prefix in an object store counts as a folder.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::path::Path;

use tilecache_client::{Location, Result, check_interrupt};
use tilecache_formats::{Storage, find_files, find_slides, is_listing, read_file};

use crate::arguments::{c_string, required, set_output};
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};

/// # Safety
/// `path` is null or a C string.
unsafe fn parse_path(path: *const c_char) -> Result<Location> {
    // SAFETY: the caller guarantees that `path` is null or a C string.
    Location::parse(Path::new(required(unsafe { c_string(path) }, "path")?))
}

/// Parses a path or URL, and builds the storage for it from this process's environment.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn parse_location(path: *const c_char) -> Result<(Storage, Location)> {
    // SAFETY: the caller guarantees that `path` is null or a C string.
    let path = unsafe { parse_path(path) }?;
    Ok((Storage::for_this_process(&path)?.with_interrupt_check(check_interrupt), path))
}

fn nul_separated(paths: Vec<Location>) -> tilecache_bytes {
    let mut names = Vec::new();
    for path in paths {
        names.extend(path.expose().as_os_str().as_encoded_bytes());
        names.push(0);
    }
    tilecache_bytes::new(names)
}

/// Lists the slides in a folder and its subfolders, or those that match a glob. `out` receives the
/// sorted paths back to back, each followed by a zero byte. A DICOM series, an MRXS slide or a Zarr
/// store is listed once. Unfinished downloads are listed, and the masks of other slides are not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_slides_find(
    path: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let (storage, path) = unsafe { parse_location(path) }?;
        set_output(out, nul_separated(find_slides(&storage, &path)?))
    })
}

/// Like tilecache_slides_find(), but lists files of every kind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_files_find(
    path: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let (storage, path) = unsafe { parse_location(path) }?;
        set_output(out, nul_separated(find_files(&storage, &path)?))
    })
}

/// Sets `out` to true if `path` is a folder or a glob, and to false if it names one file or Zarr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_is_listing(
    path: *const c_char,
    out: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let (storage, path) = unsafe { parse_location(path) }?;
        set_output(out, is_listing(&storage, &path)?)
    })
}

/// Gives the canonical form of a path or URL: `file://` URLs become paths, and paths are unchanged.
/// Fails for a URL that tilecache cannot read. `is_url`, if not NULL, is set if the file is remote.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_path_normalise(
    path: *const c_char,
    is_url: Option<&mut MaybeUninit<bool>>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let path = unsafe { parse_path(path) }?;
        set_output(out, tilecache_bytes::new(path.expose().as_os_str().as_encoded_bytes()))?;
        is_url.map_or(Ok(()), |out| set_output(Some(out), path.is_url()))
    })
}

/// Gives a path or URL in a form that is safe to show: without a URL's user information and query,
/// which may hold credentials. Any text is accepted, even a malformed URL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_path_redact(
    path: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let path = Location::new(required(unsafe { c_string(path) }, "path")?);
        set_output(out, tilecache_bytes::new(path.redacted().into_encoded_bytes()))
    })
}

/// Reads a whole file into memory, such as a table of labels that may be in an object store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_file_read(
    path: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let (storage, path) = unsafe { parse_location(path) }?;
        set_output(out, tilecache_bytes::new(read_file(&storage, path.name())?))
    })
}
