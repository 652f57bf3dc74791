//! Where bytes come from. To add a source, write a module with a `SOURCE`, and give it a line in
//! [`SOURCES`].

mod blob;
mod fetched;
mod local;
mod pages;
mod source;

use std::path::Path;

pub use self::blob::{Blob, Identity};
pub use self::fetched::{Fetched, MERGED_GAP};
use self::source::ByteSource;
use crate::Result;
use crate::error::unsupported;

/// The first that claims a name has it.
const SOURCES: &[ByteSource] = &[local::SOURCE];

fn source_of(name: &Path) -> Option<&'static ByteSource> {
    SOURCES.iter().find(|source| (source.claims)(name))
}

pub fn open(name: &Path) -> Result<Blob> {
    let source = source_of(name).ok_or_else(|| unsupported!("no source has such names"))?;
    Blob::new(name, (source.open)(name)?)
}

/// See [`ByteSource::stamp`].
pub fn stamp(name: &Path) -> Option<u64> {
    (source_of(name)?.stamp)(name)
}

/// Whether there is a blob or folder of this name.
pub fn exists(name: &Path) -> bool {
    stamp(name).is_some()
}
