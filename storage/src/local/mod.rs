//! Local files, read with `pread`: a mapping would turn a truncated file into SIGBUS.

mod errors;
mod stat;

use std::fs::{DirEntry, File, Metadata, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};
use nix::unistd::{AccessFlags, access};
use tilecache_protocol::{Error, ErrorKind, Result};

pub use self::errors::from_io;
use self::stat::StatFields;
use crate::backoff::with_retries;
use crate::fetch::Fetch;
use crate::ranges::read_coalesced;
use crate::store::{
    self, Entry, Opened, Profile, Stamp, Stat, Store, StoredFile, TreeLimit, Version,
};

/// Reads of this size are not joined across wide gaps, whose bytes would cost more than the calls.
const CHEAP_READ_BYTES: u64 = 2 << 10;

pub struct LocalStore;

fn system_call<T>(mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
    with_retries(|| call().map_err(from_io))
}

/// Stats `path`. `None` if the file is missing or inaccessible; only an outage is an error.
fn metadata(path: &Path) -> Result<Option<Metadata>> {
    match system_call(|| path.metadata()) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        info => Ok(info.ok()),
    }
}

fn open_for_reading(path: &Path) -> io::Result<File> {
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    match OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        // Samba or an NFS server has a lease on the file, and was just asked to give it up.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => File::open(path),
        Err(error) => Err(error),
        // Lustre honours the flag for regular files too, and would fail reads during a migration.
        Ok(file) => Ok(fcntl(&file, FcntlArg::F_SETFL(OFlag::empty())).map(|_| file)?),
    }
}

fn describe(entry: DirEntry, with_stamp: bool) -> Result<Entry> {
    let path = entry.path();
    // The listing already has a regular file's type, which saves a `stat` over the network.
    if !with_stamp && entry.file_type().is_ok_and(|kind| kind.is_file()) {
        return Ok(Entry { path, is_folder: false, stamp: None });
    }
    let info = metadata(&path)?;
    let is_folder = info.as_ref().is_some_and(Metadata::is_dir);
    let may_read = || system_call(|| Ok(access(&path, AccessFlags::R_OK)?)).is_ok();
    let info = info.filter(|info| with_stamp && info.is_file() && may_read());
    Ok(Entry { is_folder, stamp: info.as_ref().map(stat::file_stamp), path })
}

impl Store for LocalStore {
    fn profile(&self) -> &'static Profile {
        &Profile::FILE_SYSTEM
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        Ok(match metadata(path)? {
            None if path.is_symlink() => Stat::BrokenLink,
            None => Stat::Missing,
            Some(info) if info.is_dir() => Stat::Folder(stat::folder_stamp(&info)),
            Some(info) => Stat::File(stat::file_stamp(&info)),
        })
    }

    fn list(&self, folder: &Path, with_stamps: bool) -> Fetch<Vec<Entry>> {
        let list = || {
            let entries: Vec<_> = system_call(|| folder.read_dir()?.collect())?;
            entries.into_iter().map(|entry| describe(entry, with_stamps)).collect()
        };
        Fetch::Ready(list())
    }

    fn list_tree(&self, folder: &Path, limit: TreeLimit) -> Fetch<Option<Vec<Entry>>> {
        store::walk(self, folder, limit).into()
    }

    fn open(&self, path: &Path, head_bytes: u64) -> Fetch<Opened> {
        let open = || {
            let file = system_call(|| open_for_reading(path))?;
            let info = system_call(|| file.metadata())?;
            if !info.is_file() {
                let what = if info.is_dir() { "a directory" } else { "a device, pipe or socket" };
                let message = format!("it is {what}, not an image file");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            let (fields, stamp) = (StatFields::of(&info), stat::file_stamp(&info));
            let file = LocalFile { file, fields, stamp };
            let head = file.read_now(0..head_bytes.min(stamp.size))?;
            Ok((Arc::new(file) as _, head))
        };
        open().into()
    }
}

struct LocalFile {
    file: File,
    fields: StatFields,
    stamp: Stamp,
}

impl LocalFile {
    fn read_now(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        system_call(|| self.file.read_exact_at(&mut bytes, range.start))?;
        Ok(bytes.into())
    }

    fn matches(&self, current: impl FnMut() -> io::Result<Metadata>) -> bool {
        system_call(current).is_ok_and(|info| self.stamp.matches(&StatFields::of(&info).stamp()))
    }
}

impl StoredFile for LocalFile {
    fn version(&self) -> Version {
        let StatFields { device, modified, .. } = self.fields;
        let [digest, lasting_digest] = self.stamp.digests();
        Version { stamp: self.stamp, device, modified, checksum: 0, digest, lasting_digest }
    }

    fn read(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes> {
        self.read_now(range).into()
    }

    fn read_ranges(self: Arc<Self>, ranges: Vec<Range<u64>>) -> Fetch<Vec<Result<Bytes>>> {
        read_coalesced(ranges, CHEAP_READ_BYTES, |span| self.read_now(span).into())
    }

    fn is_unchanged(&self) -> bool {
        self.matches(|| self.file.metadata())
    }

    fn is_at_path(&self, path: &Path) -> bool {
        self.matches(|| path.metadata())
    }

    fn is_gone(&self) -> bool {
        self.file.metadata().is_ok_and(|info| info.nlink() == 0)
    }

    /// The key omits the device number, which changes on every remount.
    fn cache_key(&self, path: &Path) -> Option<Vec<u8>> {
        let StatFields { inode, size, modified, changed, .. } = self.fields;
        let identity = (path.as_os_str().as_encoded_bytes(), (inode, size, modified, changed));
        serde_json::to_vec(&identity).ok().filter(|_| self.stamp.racy.is_none())
    }

    /// Replacing a file within its folder changes the ctime, so the folder's inode number
    /// identifies it as well as its own does. A FUSE mount may renumber its folders too.
    fn lasting_cache_key(&self, path: &Path) -> Option<Vec<u8>> {
        let StatFields { size, modified, changed, .. } = self.fields;
        let resolved = path.canonicalize().ok()?;
        let folder = match fstatfs(&self.file).ok()?.filesystem_type() {
            FUSE_SUPER_MAGIC => 0,
            _ => resolved.parent()?.metadata().ok()?.ino(),
        };
        let name = resolved.as_os_str().as_encoded_bytes();
        serde_json::to_vec(&(name, folder, size, modified, changed)).ok()
    }
}
