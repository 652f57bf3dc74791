//! The error that crosses the socket and reaches the caller.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a call to tilecache.
pub type Result<T> = std::result::Result<T, Error>;

/// What a caller can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad level, size, buffer or setting.
    InvalidArgument,
    /// The file does not exist.
    NotFound,
    /// The file is no image that tilecache reads, or it is past a limit.
    Unsupported,
    /// The file is cut short or corrupt.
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
    /// A server or a file system is down, or the job's credentials or settings for it do not work.
    /// That says nothing of the file.
    Unavailable,
}

impl ErrorKind {
    /// Whether the bytes could not be had, so that nothing is known of their contents.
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
    /// Makes an error. Its message is made [`printable`].
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()) }
    }

    /// Makes an [`ErrorKind::InvalidArgument`].
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Makes an [`ErrorKind::Io`] for an action that the system refused.
    pub fn io(action: impl fmt::Display, cause: impl Into<std::io::Error>) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {}", cause.into()))
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same failure, as another kind.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts the place where it happened before the message.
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

/// Escapes control characters, so that text from a file cannot drive a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}
