//! Keeps a bug that one file triggers from ending the daemon.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use tilecache_protocol::{Error, ErrorKind, Result};

/// Turns a panic in a parser or codec into an error for the file at `path`.
pub fn catch_panic<T, P: AsRef<Path>>(
    path: impl FnOnce() -> P,
    read: impl FnOnce() -> Result<T>,
) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| {
        let message = "reading it hit a bug in tilecache: see the daemon's log";
        Err(Error::new(ErrorKind::Internal, message).at(path().as_ref().display()))
    })
}
