//! The error type that the daemon sends over the socket and that callers receive.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a call to tilecache.
pub type Result<T> = std::result::Result<T, Error>;

/// The category of an error, by which a caller can decide how to react.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad level, size, buffer or setting.
    InvalidArgument,
    /// The file does not exist.
    NotFound,
    /// The file is not in a format that tilecache reads, or exceeds one of its limits.
    Unsupported,
    /// The file is truncated or corrupt.
    Damaged,
    /// The file is no longer the one that was opened.
    Changed,
    /// The operating system or a server refused something, such as access to this file.
    Io,
    /// Nothing arrived within the timeout.
    Timeout,
    /// The thread's interrupt check ended a wait.
    Interrupted,
    /// The daemon cannot be reached, refused this client or died.
    Daemon,
    /// A bug in tilecache.
    Internal,
    /// A server or file system is down, or the job's credentials or settings for it do not work.
    /// The file itself may be fine.
    Unavailable,
}

impl ErrorKind {
    /// Whether the file's bytes could not be read, so that nothing is known about its contents.
    pub fn is_storage_failure(self) -> bool {
        matches!(self, Self::Io | Self::Unavailable)
    }
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Creates an error. Control characters in the message are escaped with [`printable`].
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()) }
    }

    /// Creates an [`ErrorKind::InvalidArgument`] error.
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Creates an [`ErrorKind::Io`] error with the message "cannot `action`: `cause`".
    pub fn io(action: impl fmt::Display, cause: impl Into<std::io::Error>) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {}", cause.into()))
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Changes the error's kind, and keeps its message.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Prefixes the message with where the error happened, such as a file or a tile.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Escapes control characters, so that a file's text cannot drive a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}
