//! Version
//!
//! The macros give the version of this header, and tilecache_version_get() gives that of the
//! library. A program keeps working with every later library that has the same soname.

use std::ffi::c_char;

/// Returns the library's version as a static string, in the form "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_version_get() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
