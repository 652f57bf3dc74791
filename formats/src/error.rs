//! The usual reasons why a file cannot be read.

use std::io;

use crate::{Error, ErrorKind};

pub fn from_io(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::new(ErrorKind::NotFound, "no such file (not found)"),
        _ => Error::new(ErrorKind::Io, error.to_string()),
    }
}

macro_rules! damaged {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Damaged, format!($($message)*)) };
}
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*)) };
}
pub(crate) use {damaged, unsupported};
