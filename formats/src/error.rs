//! Error constructors for damaged, missing and unsupported files.

macro_rules! damaged {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Damaged, format!($($message)*)) };
}
macro_rules! not_found {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::NotFound, format!($($message)*)) };
}
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*)) };
}
pub(crate) use {damaged, not_found, unsupported};
