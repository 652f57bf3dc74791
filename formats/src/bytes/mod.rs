//! Byte sources, local and remote. To add one, list a new module's `SOURCE` in [`SOURCES`].

mod blob;
mod concatenated;
mod fetched;
mod local;
mod monitor;
mod pages;
mod remote;
mod source;
mod stat;

use std::path::Path;

pub use self::blob::{Blob, DamagedSibling, FileIdentity};
pub use self::concatenated::concatenate;
pub use self::fetched::{FetchedBytes, MAX_COALESCE_GAP, download};
pub use self::local::DataFile;
pub use self::monitor::{require_blocking, with_io_check, with_outage_check, without_blocking};
pub use self::remote::inspect_all;
pub use self::source::Entry;
use self::source::{ByteSource, Listing};
use crate::error::unsupported;
use crate::{RequestContext, Result, limits};

/// A name belongs to the first source in this list that claims it.
const SOURCES: &[ByteSource] = &[remote::SOURCE, local::SOURCE];

fn source_of(name: &Path) -> Result<&'static ByteSource> {
    let found = SOURCES.iter().find(|source| (source.claims)(name));
    found.ok_or_else(|| unsupported!("no byte source handles this path or URL"))
}

pub fn open(context: &RequestContext, name: &Path) -> Result<Blob> {
    Blob::new(name, (source_of(name)?.open)(context, name)?)
}

/// Reads the whole of a small file that is not an image, such as an annotation file.
pub fn read_file(context: &RequestContext, name: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = open(context, name)?;
        limits::check("its size in bytes", file.len(), limits::MAX_WHOLE_FILE_BYTES)?;
        file.read_range(0..file.len())
    };
    read().map_err(|error| error.at(name.display()))
}

pub fn stamp(context: &RequestContext, name: &Path) -> Option<u64> {
    (source_of(name).ok()?.stamp)(context, name)
}

pub fn is_folder(context: &RequestContext, name: &Path) -> bool {
    source_of(name).is_ok_and(|source| (source.is_folder)(context, name))
}

pub fn list(context: &RequestContext, folder: &Path) -> Result<Listing> {
    (source_of(folder)?.list)(context, folder)
}

pub fn entries(context: &RequestContext, folder: &Path) -> Result<Vec<Entry>> {
    (source_of(folder)?.entries)(context, folder)
}

pub fn exists(context: &RequestContext, name: &Path) -> bool {
    stamp(context, name).is_some()
}
