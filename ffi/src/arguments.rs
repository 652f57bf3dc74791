//! Checks and converts what C passes.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use tilecache_client::{Error, Result};

pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format!("the {name} is NULL, or was closed")))
}

pub fn give<T>(out: Option<&mut MaybeUninit<T>>, value: T) -> Result<()> {
    required(out, "output pointer")?.write(value);
    Ok(())
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Option<&'a OsStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    required((!start.is_null()).then_some(()), name)?;
    let possible = count <= isize::MAX as usize / size_of::<T>() && start.is_aligned();
    possible.then_some(()).ok_or_else(|| {
        Error::invalid(format!("the {name} is misaligned, or has an impossible size"))
    })
}

/// # Safety
/// `start` is null, or points to `count` values that outlive `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise, and the checks.
    check_array(start, count, name).map(|()| unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `start` is null, or points to `size` values that nothing else uses during `'a`.
pub unsafe fn buffer<'a, T>(start: *mut T, size: usize) -> Result<&'a mut [T]> {
    if size == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the caller's promise, and the checks. Values are read only after they are written.
    check_array(start, size, "buffer")
        .map(|()| unsafe { std::slice::from_raw_parts_mut(start, size) })
}
