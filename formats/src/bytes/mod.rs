//! Where bytes come from. To add a source, write a module with a `SOURCE`, and give it a line in
//! [`SOURCES`].

mod blob;
mod fetched;
mod joined;
mod local;
mod pages;
mod source;

use std::path::Path;

pub use self::blob::{Blob, Identity};
pub use self::fetched::{Fetched, MERGED_GAP};
pub use self::joined::join;
pub use self::source::Entry;
use self::source::{ByteSource, Listed};
use crate::Result;
use crate::error::unsupported;

/// The first that claims a name has it.
const SOURCES: &[ByteSource] = &[local::SOURCE];

fn source_of(name: &Path) -> Result<&'static ByteSource> {
    let found = SOURCES.iter().find(|source| (source.claims)(name));
    found.ok_or_else(|| unsupported!("no source has such names"))
}

pub fn open(name: &Path) -> Result<Blob> {
    Blob::new(name, (source_of(name)?.open)(name)?)
}

/// See [`ByteSource::stamp`].
pub fn stamp(name: &Path) -> Option<u64> {
    (source_of(name).ok()?.stamp)(name)
}

pub fn is_folder(name: &Path) -> bool {
    source_of(name).is_ok_and(|source| (source.is_folder)(name))
}

/// See [`ByteSource::list`].
pub fn list(folder: &Path) -> Result<Listed> {
    (source_of(folder)?.list)(folder)
}

/// See [`ByteSource::entries`].
pub fn entries(folder: &Path) -> Result<Vec<Entry>> {
    (source_of(folder)?.entries)(folder)
}

/// Whether there is a blob or folder of this name.
pub fn exists(name: &Path) -> bool {
    stamp(name).is_some()
}
