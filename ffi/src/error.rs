//! Errors and interruption
//!
//! Error details are kept per thread. Copy a message if you need it after the thread's next call.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tilecache_client::{Error, ErrorKind, Failures, Result};
use tilecache_protocol::allocation::ensure_room;

/// The result of a call. Zero is success.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum tilecache_status {
    /// The call succeeded.
    TILECACHE_OK = 0,
    /// A level, size or option is invalid, a pointer is NULL, or a buffer is too small.
    TILECACHE_ERROR_INVALID_ARGUMENT = 1,
    /// The file, property or associated image does not exist.
    TILECACHE_ERROR_NOT_FOUND = 2,
    /// The file is not in a format that tilecache reads, or exceeds one of its limits.
    TILECACHE_ERROR_UNSUPPORTED = 3,
    /// The file is truncated or corrupt.
    TILECACHE_ERROR_DAMAGED = 4,
    /// The file changed after it was opened.
    TILECACHE_ERROR_CHANGED = 5,
    /// The operating system or a remote server refused a request, or the storage is down.
    /// tilecache_error_is_outage() tells the two cases apart.
    TILECACHE_ERROR_IO = 6,
    /// The call made no progress for the whole timeout.
    TILECACHE_ERROR_TIMEOUT = 7,
    /// The callback given to tilecache_interrupt_set() cancelled the call.
    TILECACHE_ERROR_INTERRUPTED = 8,
    /// The daemon is unreachable, refused this client or crashed repeatedly.
    TILECACHE_ERROR_DAEMON = 9,
    /// A bug in tilecache.
    TILECACHE_ERROR_INTERNAL = 10,
}

use tilecache_status::*;

/// The parts of an error that its status code does not convey.
#[derive(Default)]
struct ErrorDetails {
    message: CString,
    is_outage: bool,
}

thread_local! {
    static LAST_ERROR: RefCell<ErrorDetails> = RefCell::default();
    static PATCH_ERRORS: RefCell<BTreeMap<usize, ErrorDetails>> = RefCell::default();
}

fn status_of(error: &Error) -> tilecache_status {
    match error.kind() {
        ErrorKind::InvalidArgument => TILECACHE_ERROR_INVALID_ARGUMENT,
        ErrorKind::NotFound => TILECACHE_ERROR_NOT_FOUND,
        ErrorKind::Unsupported => TILECACHE_ERROR_UNSUPPORTED,
        ErrorKind::Damaged => TILECACHE_ERROR_DAMAGED,
        ErrorKind::Changed => TILECACHE_ERROR_CHANGED,
        ErrorKind::Io | ErrorKind::Unavailable => TILECACHE_ERROR_IO,
        ErrorKind::Timeout => TILECACHE_ERROR_TIMEOUT,
        ErrorKind::Interrupted => TILECACHE_ERROR_INTERRUPTED,
        ErrorKind::Daemon => TILECACHE_ERROR_DAEMON,
        _ => TILECACHE_ERROR_INTERNAL,
    }
}

fn details_of(error: &Error) -> ErrorDetails {
    ErrorDetails {
        message: CString::new(error.to_string()).unwrap_or_default(),
        is_outage: error.kind() == ErrorKind::Unavailable,
    }
}

fn with_patch_error<T>(index: usize, get: impl FnOnce(&ErrorDetails) -> T) -> Option<T> {
    PATCH_ERRORS.try_with(|patches| patches.borrow().get(&index).map(get)).ok().flatten()
}

/// Runs a C function's body. An error or panic becomes a status, and is saved in `LAST_ERROR`.
pub(crate) fn catch_errors(body: impl FnOnce() -> Result<()>) -> tilecache_status {
    let body = || ensure_room(0).and_then(|()| body());
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Internal, "a bug in tilecache: see standard error"))
    });
    let Err(error) = result else { return TILECACHE_OK };
    let _ = LAST_ERROR.try_with(|last| last.replace(details_of(&error)));
    status_of(&error)
}

/// Writes a status for each patch or file, and saves the details for `tilecache_error_get_patch`.
///
/// # Safety
/// `statuses` is null, or has room for `count` statuses.
pub(crate) unsafe fn write_statuses(
    failures: &Failures,
    statuses: *mut tilecache_status,
    count: usize,
) {
    if statuses.is_null() {
        return;
    }
    for index in 0..count {
        // SAFETY: the caller guarantees that `statuses` has room for every patch.
        unsafe { statuses.add(index).write(failures.get(&index).map_or(TILECACHE_OK, status_of)) };
    }
    PATCH_ERRORS.set(failures.iter().map(|(&index, error)| (index, details_of(error))).collect());
}

/// Returns the UTF-8 message of this thread's last failed call. The library owns the string.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_get() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the message for patch or file number `index` of this thread's last call that filled in
/// `statuses`, or "" if that patch or file succeeded. The library owns the string.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_get_patch(index: usize) -> *const c_char {
    with_patch_error(index, |details| details.message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns whether this thread's last failed call failed because of an outage: a remote server or a
/// file system is down, or the credentials or settings for it do not work. The file itself may be
/// fine, so retry later instead of skipping it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_is_outage() -> bool {
    LAST_ERROR.try_with(|last| last.borrow().is_outage).unwrap_or(false)
}

/// Like tilecache_error_is_outage(), for the error that tilecache_error_get_patch() describes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_is_patch_outage(index: usize) -> bool {
    with_patch_error(index, |details| details.is_outage).unwrap_or(false)
}

/// Sets a callback that can cancel this thread's blocking calls, for example on Ctrl-C. A call that
/// is waiting runs `check(context)` about every 50 ms, and fails with TILECACHE_ERROR_INTERRUPTED
/// if the result is true. Pass NULL to remove the callback. `check` and `context` must stay valid
/// until they are replaced. A forked child inherits them.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_interrupt_set(
    check: Option<extern "C" fn(context: *mut c_void) -> bool>,
    context: *mut c_void,
) {
    tilecache_client::set_interrupt_check(check.map(|check| Box::new(move || check(context)) as _));
}
