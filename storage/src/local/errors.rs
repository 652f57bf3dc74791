//! Classifies the errors of system calls.

use std::io;

use nix::libc;
use tilecache_protocol::{Error, ErrorKind};

use crate::store::not_found;

/// The errno values of a file system that is failing, unreachable or overloaded as a whole.
const OUTAGE_ERRNOS: &[i32] = &[
    libc::EIO,
    libc::ESTALE,
    libc::ETIMEDOUT,
    libc::ENOTCONN,
    libc::ECONNABORTED,
    libc::ECONNRESET,
    libc::EHOSTDOWN,
    libc::EHOSTUNREACH,
    libc::ESHUTDOWN,
    libc::EREMOTEIO,
    libc::EAGAIN,
    libc::ENOMEM,
    libc::EMFILE,
    libc::ENFILE,
];

/// Converts an I/O error on a local file. A storage outage becomes [`ErrorKind::Unavailable`].
pub fn from_io(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => not_found(),
        _ if error.raw_os_error().is_some_and(|code| OUTAGE_ERRNOS.contains(&code)) => {
            Error::new(ErrorKind::Unavailable, format!("its storage is failing: {error}"))
        }
        _ => Error::new(ErrorKind::Io, error.to_string()),
    }
}
