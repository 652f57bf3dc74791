//! Statuses and messages. No panic gets past this module.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tilecache_client::{Error, ErrorKind, Failures, Result};

/// How a call ended.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum tilecache_status {
    /// It succeeded.
    TILECACHE_OK = 0,
    /// A bad level, size or setting, a NULL, or a buffer that is too small.
    TILECACHE_ERROR_INVALID_ARGUMENT = 1,
    /// There is no such file, property or associated image.
    TILECACHE_ERROR_NOT_FOUND = 2,
    /// The file is no image that tilecache reads, or it is past a limit.
    TILECACHE_ERROR_UNSUPPORTED = 3,
    /// The file is cut short or corrupt.
    TILECACHE_ERROR_DAMAGED = 4,
    /// The file changed after it was opened.
    TILECACHE_ERROR_CHANGED = 5,
    /// The operating system or a server refused something, or is down: see tilecache_error_is_outage().
    TILECACHE_ERROR_IO = 6,
    /// Nothing arrived within the timeout.
    TILECACHE_ERROR_TIMEOUT = 7,
    /// The thread's interrupt check ended a wait.
    TILECACHE_ERROR_INTERRUPTED = 8,
    /// The daemon cannot be reached, refused this client or kept dying.
    TILECACHE_ERROR_DAEMON = 9,
    /// A bug in tilecache.
    TILECACHE_ERROR_INTERNAL = 10,
}

use tilecache_status::*;

/// What a status leaves out of an error.
#[derive(Default)]
struct Details {
    message: CString,
    is_outage: bool,
}

thread_local! {
    static LAST: RefCell<Details> = RefCell::default();
    static PATCHES: RefCell<BTreeMap<usize, Details>> = RefCell::default();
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

fn details_of(error: &Error) -> Details {
    Details {
        message: CString::new(error.to_string()).unwrap_or_default(),
        is_outage: error.kind() == ErrorKind::Unavailable,
    }
}

fn of_patch<T>(index: usize, get: impl FnOnce(&Details) -> T) -> Option<T> {
    PATCHES.try_with(|patches| patches.borrow().get(&index).map(get)).ok().flatten()
}

/// Runs the body of a C call.
pub(crate) fn call(body: impl FnOnce() -> Result<()>) -> tilecache_status {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Internal, "a bug in tilecache: see standard error"))
    });
    result.map_or_else(
        |error| {
            let _ = LAST.try_with(|last| last.replace(details_of(&error)));
            status_of(&error)
        },
        |()| TILECACHE_OK,
    )
}

/// # Safety
/// `statuses` is null, or has room for `count` statuses.
pub(crate) unsafe fn report_patches(
    failures: &Failures,
    statuses: *mut tilecache_status,
    count: usize,
) {
    if statuses.is_null() {
        return;
    }
    for index in 0..count {
        // SAFETY: the caller's promise.
        unsafe { statuses.add(index).write(failures.get(&index).map_or(TILECACHE_OK, status_of)) };
    }
    PATCHES.set(failures.iter().map(|(&index, error)| (index, details_of(error))).collect());
}

/// The message of this thread's last failed call, in UTF-8. It is the library's, and lasts until
/// the thread's next call.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_get() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Why patch or file `index` failed in this thread's last call that took statuses, or "". It is the
/// library's, and lasts until the thread's next call.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_get_patch(index: usize) -> *const c_char {
    of_patch(index, |details| details.message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Whether this thread's last failed call met an outage: a server or a file system is down, or the
/// credentials or settings for it do not work. That says nothing of the file, so do not skip it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_is_outage() -> bool {
    LAST.try_with(|last| last.borrow().is_outage).unwrap_or(false)
}

/// The same for file `index` of this thread's last call that took statuses.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_error_is_patch_outage(index: usize) -> bool {
    of_patch(index, |details| details.is_outage).unwrap_or(false)
}

/// Sets a function that this thread's waits call about every 50 ms, or none if it is NULL. If it
/// returns true, the waiting call fails with TILECACHE_ERROR_INTERRUPTED. The function and `context`
/// must last until they are replaced. A forked child keeps them.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_interrupt_set(
    check: Option<extern "C" fn(context: *mut c_void) -> bool>,
    context: *mut c_void,
) {
    tilecache_client::set_interrupt_check(check.map(|check| Box::new(move || check(context)) as _));
}
