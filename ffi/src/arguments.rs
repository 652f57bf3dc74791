//! Checks and converts the pointers that C passes.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use tilecache_client::{Error, Result};

pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format!("the {name} is NULL, or was closed")))
}

pub fn set_output<T>(out: Option<&mut MaybeUninit<T>>, value: T) -> Result<()> {
    required(out, "output pointer")?.write(value);
    Ok(())
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
pub unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a OsStr> {
    // SAFETY: the pointer is not null, so the caller guarantees a C string.
    (!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    required((!start.is_null()).then_some(()), name)?;
    if count > isize::MAX as usize / size_of::<T>() || !start.is_aligned() {
        return Err(Error::invalid(format!("the {name} is misaligned, or has an impossible size")));
    }
    Ok(())
}

/// # Safety
/// `start` is null, or points to `count` values that outlive `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: `check_array` rules out null and misalignment, and the caller guarantees the length.
    check_array(start, count, name).map(|()| unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `start` is null, or points to `size` values that nothing else uses during `'a`.
pub unsafe fn buffer<'a, T>(start: *mut T, size: usize) -> Result<&'a mut [T]> {
    if size == 0 {
        return Ok(&mut []);
    }
    // SAFETY: `check_array` rules out null and misalignment, and the caller guarantees the length
    // and exclusive access. The memory may be uninitialised, but is written before it is read.
    check_array(start, size, "buffer")
        .map(|()| unsafe { std::slice::from_raw_parts_mut(start, size) })
}
