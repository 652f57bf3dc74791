//! The interface that every kind of storage implements.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use tilecache_protocol::{Error, ErrorKind, Result, hash};

use crate::fetch::Fetch;
use crate::ranges;

/// What a store's operations cost. Callers adapt to this, and not to the kind of store.
#[derive(Debug)]
pub struct Profile {
    /// Whether reads are [pending](Fetch::Pending), so that they hold no thread. Such a store also
    /// retries through an outage for as long as the job's timeout allows.
    pub is_async: bool,
    /// Whether an open file holds a descriptor, folders have timestamps, and other libraries can
    /// open files by their paths.
    pub is_file_system: bool,
    /// Whether opening or listing takes a round trip, so that its result is worth keeping.
    pub is_slow_to_open: bool,
    /// The unit in which headers and tables are read and cached.
    pub page_bytes: u64,
    /// The most pages that one read fetches ahead while a parser reads sequentially.
    pub max_readahead_pages: u64,
    /// The number of blocking operations that one caller should run at once, to hide latency.
    pub concurrency: usize,
}

impl Profile {
    /// The profile of local disks and network mounts.
    pub const FILE_SYSTEM: Self = Self {
        is_async: false,
        is_file_system: true,
        is_slow_to_open: false,
        page_bytes: 4 << 10,
        max_readahead_pages: 1,
        concurrency: 1,
    };
    /// The profile of buckets and web servers, where a request costs far more than extra bytes.
    pub const OBJECT_STORE: Self = Self {
        is_async: true,
        is_file_system: false,
        is_slow_to_open: true,
        page_bytes: 64 << 10,
        max_readahead_pages: 64,
        concurrency: 64,
    };
}

/// Distinguishes the versions of a file or folder. Opening, listing and `stat` give equal stamps.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The size in bytes.
    pub size: u64,
    pub(crate) version: u64,
    /// Like `version`, without what differs between mounts and machines.
    pub(crate) lasting_version: u64,
    /// Set if the file may yet change without a new `version`: a random nonce that makes the digest
    /// unique, and the time at which the stamp expires.
    pub(crate) racy: Option<(u64, SystemTime)>,
}

impl Stamp {
    pub(crate) fn new(size: u64, version: u64) -> Self {
        Self { size, version, lasting_version: version, racy: None }
    }

    /// A hash that changes whenever the contents may have changed.
    pub fn digest(&self) -> u64 {
        hash((self.version, self.racy))
    }

    /// The digest, and one that is also the same after a remount and on other machines.
    pub fn digests(&self) -> [u64; 2] {
        [self.digest(), hash((self.lasting_version, self.racy))]
    }

    /// Whether the version that this stamp recorded is still the `current` one.
    pub fn matches(&self, current: &Self) -> bool {
        self.version == current.version
            && self.racy.is_none_or(|(_, expiry)| SystemTime::now() < expiry)
    }
}

/// What a store knows about a path without a round trip.
pub enum Stat {
    Missing,
    /// A symbolic link to nothing, such as DataLad leaves for a file that it has not fetched.
    BrokenLink,
    File(Stamp),
    Folder(Stamp),
    /// Only opening the path can tell. The store has no folders.
    MaybeFile,
    /// Only opening or listing the path can tell.
    MaybeFileOrFolder,
}

/// A file or subfolder in a listing.
#[derive(Clone)]
pub struct Entry {
    /// The listed folder's path, joined with the entry's name.
    pub path: PathBuf,
    /// Whether the entry is a folder, or a link to one.
    pub is_folder: bool,
    /// `None` for a folder, for a file that cannot be read, or if stamps were not requested.
    pub stamp: Option<Stamp>,
}

/// When to abandon a recursive listing.
#[derive(Clone, Copy)]
pub struct TreeLimit {
    pub max_files: usize,
    pub stops_at: fn(&Path) -> bool,
}

/// An open file, and its first bytes.
pub type Opened = (Arc<dyn StoredFile>, Bytes);

/// A place that holds files by path: a file system, a bucket or a web server.
pub trait Store: Send + Sync {
    /// What the store's operations cost.
    fn profile(&self) -> &'static Profile;

    /// Looks up `path`. A file that cannot be accessed is missing; only an outage is an error.
    fn stat(&self, path: &Path) -> Result<Stat>;

    /// The files and subfolders in `folder`. Stamps may be left out unless `with_stamps` is set.
    fn list(&self, folder: &Path, with_stamps: bool) -> Fetch<Vec<Entry>>;

    /// Every file below `folder`, with its stamp. `None` if the listing runs into `limit`.
    fn list_tree(&self, folder: &Path, limit: TreeLimit) -> Fetch<Option<Vec<Entry>>>;

    /// Opens the current version of a file, and reads up to `head_bytes` from its start.
    fn open(&self, path: &Path, head_bytes: u64) -> Fetch<Opened>;
}

/// Distinguishes one version of an open file from all other files and versions.
#[derive(Clone, Copy)]
pub struct Version {
    pub stamp: Stamp,
    /// The device or host that stores the file.
    pub device: u64,
    /// The modification time, in nanoseconds since the Unix epoch.
    pub modified: i64,
    /// A CRC-32 of an object's ETag or date, and otherwise zero. Saved handles depend on it.
    pub checksum: u32,
    /// A hash of everything that the store knows about the version and the job's access to it.
    pub digest: u64,
    /// Like `digest`, without what differs between mounts, machines and jobs.
    pub lasting_digest: u64,
}

/// The version of a file that [`Store::open`] found. Reads never mix in another version unnoticed.
pub trait StoredFile: Send + Sync {
    fn version(&self) -> Version;

    /// Reads a range, which must lie inside the file, with one request.
    fn read(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes>;

    /// Reads many ranges with few requests. The results are in the order of `ranges`.
    fn read_ranges(self: Arc<Self>, ranges: Vec<Range<u64>>) -> Fetch<Vec<Result<Bytes>>> {
        ranges::read_coalesced(ranges, u64::MAX, |span| self.clone().read(span))
    }

    /// Whether every byte read so far belongs to the version that was opened.
    fn is_unchanged(&self) -> bool;

    /// Whether `path` still leads to the version that was opened.
    fn is_at_path(&self, path: &Path) -> bool;

    /// Whether the file was deleted while open, or no longer accepts the job's credentials.
    fn is_gone(&self) -> bool;

    /// The text from which the disk cache names this version. `None` if it must not be cached.
    /// Caches outlive releases, so the text of a given version must never change.
    fn cache_key(&self, _path: &Path) -> Option<Vec<u8>> {
        None
    }

    /// Like [`Self::cache_key`], without what a remount may change. Other files may share it.
    fn lasting_cache_key(&self, _path: &Path) -> Option<Vec<u8>> {
        None
    }

    /// Why the disk cache that should hold this file's bytes has been disabled, once it has.
    fn disk_failure(&self) -> Option<DiskFailure> {
        None
    }
}

/// A disk cache's warning, which is set when an I/O error disables the cache.
pub type DiskFailure = Arc<std::sync::OnceLock<String>>;

pub fn changed() -> Error {
    Error::new(ErrorKind::Changed, "the file changed after it was opened")
}

pub fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "no such file (not found)")
}

/// Implements [`Store::list_tree`] for a store whose listings are always ready.
pub fn walk(store: &dyn Store, folder: &Path, limit: TreeLimit) -> Result<Option<Vec<Entry>>> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_path_buf()]);
    // Folders have a limit too, which ends a cycle of symbolic links.
    for _ in 0..limit.max_files {
        let Some(folder) = folders.pop() else { return Ok(Some(files)) };
        for entry in store.list(&folder, true).wait()? {
            if files.len() == limit.max_files || (limit.stops_at)(&entry.path) {
                return Ok(None);
            }
            if entry.is_folder { folders.push(entry.path) } else { files.push(entry) }
        }
    }
    Ok(None)
}
