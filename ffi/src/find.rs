//! Finding slides and the files that go with them, on a disk or on a server.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::path::Path;

use tilecache_client::{Location, Result, check_interrupt};
use tilecache_formats::{Caller, find_files, find_slides, is_listing, read_file};

use crate::arguments::{give, required, text};
use crate::bytes::tilecache_bytes;
use crate::error::{call, tilecache_status};

/// This process, as it asks about a path or URL.
///
/// # Safety
/// `place` is null or a C string.
pub(crate) unsafe fn asking_about(place: *const c_char) -> Result<(Caller, Location)> {
    // SAFETY: as above.
    let place = Location::parse(Path::new(required(unsafe { text(place) }, "folder or glob")?))?;
    Ok((Caller::own(&place)?.with_check(check_interrupt), place))
}

fn joined(paths: Vec<Location>) -> tilecache_bytes {
    let mut names = Vec::new();
    for path in paths {
        names.extend(path.expose().as_os_str().as_encoded_bytes());
        names.push(0);
    }
    tilecache_bytes::new(names)
}

/// Gives the sorted paths of the slides in a folder and below it, or of those that match a glob.
/// A bucket's prefix is a folder. Each path ends in a zero byte. A DICOM series or an MRXS counts
/// once, an unfinished download counts too, and another slide's mask does not. Free them when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_slides_find(
    place: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (caller, place) = unsafe { asking_about(place) }?;
        give(out, joined(find_slides(&caller, &place)?))
    })
}

/// Like tilecache_slides_find(), but it gives files of every kind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_files_find(
    place: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (caller, place) = unsafe { asking_about(place) }?;
        give(out, joined(find_files(&caller, &place)?))
    })
}

/// Tells whether a path or URL is a folder or a glob, and not the name of one file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_is_listing(
    place: *const c_char,
    out: Option<&mut MaybeUninit<bool>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (caller, place) = unsafe { asking_about(place) }?;
        give(out, is_listing(&caller, &place)?)
    })
}

/// Gives all the bytes of a path or URL, such as those of annotations. Free them when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_file_read(
    path: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (caller, path) = unsafe { asking_about(path) }?;
        give(out, tilecache_bytes::new(read_file(&caller, path.name())?))
    })
}
