//! Byte sources: local files and remote objects. To add a source, write a module with a `SOURCE`
//! constant, and list it in [`SOURCES`].

mod blob;
mod fetched;
mod joined;
mod local;
mod pages;
mod remote;
mod source;
mod status;
mod watch;

use std::path::Path;

pub use self::blob::{Blob, Identity, Stray};
pub use self::fetched::{Fetched, MERGED_GAP, download};
pub use self::joined::join;
pub use self::local::DataFile;
pub use self::remote::look_at_all;
pub use self::source::Entry;
use self::source::{ByteSource, Listed};
pub use self::watch::{expect_to_wait, strictly, unless_unavailable, without_waiting};
use crate::error::unsupported;
use crate::{Caller, Result, limits};

/// A name belongs to the first source in this list that claims it.
const SOURCES: &[ByteSource] = &[remote::SOURCE, local::SOURCE];

fn source_of(name: &Path) -> Result<&'static ByteSource> {
    let found = SOURCES.iter().find(|source| (source.claims)(name));
    found.ok_or_else(|| unsupported!("no source has such names"))
}

pub fn open(caller: &Caller, name: &Path) -> Result<Blob> {
    Blob::new(name, (source_of(name)?.open)(caller, name)?)
}

/// Reads the whole of a small file that is not an image, such as an annotation file.
pub fn read_file(caller: &Caller, name: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = open(caller, name)?;
        limits::check("its size in bytes", file.len(), limits::WHOLE_FILE_BYTES)?;
        file.read_range(0..file.len())
    };
    read().map_err(|error| error.at(name.display()))
}

/// See [`ByteSource::stamp`].
pub fn stamp(caller: &Caller, name: &Path) -> Option<u64> {
    (source_of(name).ok()?.stamp)(caller, name)
}

pub fn is_folder(caller: &Caller, name: &Path) -> bool {
    source_of(name).is_ok_and(|source| (source.is_folder)(caller, name))
}

/// See [`ByteSource::list`].
pub fn list(caller: &Caller, folder: &Path) -> Result<Listed> {
    (source_of(folder)?.list)(caller, folder)
}

/// See [`ByteSource::entries`].
pub fn entries(caller: &Caller, folder: &Path) -> Result<Vec<Entry>> {
    (source_of(folder)?.entries)(caller, folder)
}

/// Whether there is a blob or folder of this name.
pub fn exists(caller: &Caller, name: &Path) -> bool {
    stamp(caller, name).is_some()
}
