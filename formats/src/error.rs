//! Why a file cannot be read.

use std::fmt;

/// The result of reading a file.
pub type Result<T> = std::result::Result<T, Error>;

/// The kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The caller asked for something that the file does not have.
    InvalidArgument,
    /// There is no such file or associated image.
    NotFound,
    /// The file is no image that we read, or it is past a limit.
    Unsupported,
    /// The file is cut short or corrupt.
    Damaged,
    /// The file changed after it was opened.
    Changed,
    /// The operating system refused.
    Io,
}

/// A failure. Its message reads from the file down to the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The kind of failure.
    pub kind: ErrorKind,
    /// What went wrong, and where.
    pub message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The same failure, as another kind.
    pub(crate) fn into_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts the place where it happened before the message.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{place}: {}", self.message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::NotFound => {
                Self::new(ErrorKind::NotFound, "no such file (not found)")
            }
            _ => Self::new(ErrorKind::Io, error.to_string()),
        }
    }
}

macro_rules! damaged {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Damaged, format!($($message)*)) };
}
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*)) };
}
pub(crate) use {damaged, unsupported};
