//! The interface that a byte source implements.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_remote::{CachedObject, Object};

use crate::{RequestContext, Result};

/// The operations of one kind of storage, such as local files or remote objects.
pub struct ByteSource {
    /// Whether this source handles the given path or URL.
    pub claims: fn(&Path) -> bool,
    pub open: fn(&RequestContext, &Path) -> Result<Box<dyn BlobReader>>,
    /// A hash that changes when the named blob or folder does. `None` if it does not exist.
    pub stamp: fn(&RequestContext, &Path) -> Option<u64>,
    pub is_folder: fn(&RequestContext, &Path) -> bool,
    pub list: fn(&RequestContext, &Path) -> Result<Listing>,
    /// Every file and subfolder in a folder, readable or not.
    pub entries: fn(&RequestContext, &Path) -> Result<Vec<Entry>>,
}

pub struct Entry {
    pub path: PathBuf,
    pub is_folder: bool,
}

/// The blobs in a folder, each with its stamp, or with `None` if it cannot be opened.
pub type Listing = Vec<(PathBuf, Option<u64>)>;

/// Distinguishes one version of a blob from all others.
#[derive(Clone, Copy)]
pub struct Version {
    /// The device or remote host that stores the blob.
    pub device: u64,
    pub size: u64,
    /// The modification time in nanoseconds.
    pub modified: i64,
    /// A hash of everything that the source knows about the version.
    pub digest: u64,
    /// Like `digest`, without what differs between mounts, machines and jobs.
    pub lasting_digest: u64,
}

pub trait BlobReader: Send + Sync {
    fn version(&self) -> Version;

    /// Fills `out` with the bytes at `offset`. The range must lie inside the blob.
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// Whether every byte read so far belongs to the version that was opened.
    fn is_unchanged(&self) -> bool;

    /// Whether `name` still resolves to the version that was opened.
    fn is_at_path(&self, name: &Path) -> bool;

    /// Whether the blob has been deleted while open. A local file's space is freed only on close.
    fn is_deleted(&self) -> bool;

    fn disk_entry(&self) -> Option<&CachedObject> {
        None
    }

    fn object(&self) -> Option<&Arc<Object>> {
        None
    }
}
