//! Finding slides.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::path::Path;

use crate::arguments::{give, required, text};
use crate::bytes::tilecache_bytes;
use crate::error::{call, tilecache_status};

/// Gives the sorted paths of the slides in a folder and below it, or of those that match a glob.
/// Each ends in a zero byte. A DICOM series or an MRXS counts once. Free them when done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_slides_find(
    place: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let place = required(unsafe { text(place) }, "folder or glob")?;
        let mut names = Vec::new();
        for path in tilecache_formats::find_slides(Path::new(place))? {
            names.extend(path.as_os_str().as_encoded_bytes());
            names.push(0);
        }
        give(out, tilecache_bytes::new(names))
    })
}
