//! What a source of bytes implements.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_remote::{Kept, Object};

use crate::{Caller, Result};

/// A place where blobs are kept.
pub struct ByteSource {
    /// Whether a name is one of its own.
    pub claims: fn(&Path) -> bool,
    pub open: fn(&Caller, &Path) -> Result<Box<dyn Bytes>>,
    /// A number that changes with the blob or folder of this name, if there is one.
    pub stamp: fn(&Caller, &Path) -> Option<u64>,
    pub is_folder: fn(&Caller, &Path) -> bool,
    pub list: fn(&Caller, &Path) -> Result<Listed>,
    /// All that a folder holds, whether or not it can be read.
    pub entries: fn(&Caller, &Path) -> Result<Vec<Entry>>,
}

pub struct Entry {
    pub path: PathBuf,
    pub is_folder: bool,
}

/// The blobs in a folder, each with its stamp, or with `None` if it cannot be opened.
pub type Listed = Vec<(PathBuf, Option<u64>)>;

/// What tells one version of a blob from all others.
#[derive(Clone, Copy)]
pub struct Version {
    /// The disk or host that has it.
    pub device: u64,
    pub size: u64,
    /// In nanoseconds.
    pub modified: i64,
    /// A hash of all that the source knows of it.
    pub digest: u64,
}

/// One version of one blob, opened.
pub trait Bytes: Send + Sync {
    fn version(&self) -> Version;

    /// Fills `out` from a range that lies inside it.
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// Whether all that was read so far is of this version.
    fn is_unchanged(&self) -> bool;

    /// Whether its name still leads to this version.
    fn is_named(&self, name: &Path) -> bool;

    /// Whether only our use of it keeps its space from being freed.
    fn is_deleted(&self) -> bool;

    /// Its place in the disk cache, if it has one.
    fn kept(&self) -> Option<&Kept> {
        None
    }

    /// The object, if it is on a server.
    fn object(&self) -> Option<&Arc<Object>> {
        None
    }
}
