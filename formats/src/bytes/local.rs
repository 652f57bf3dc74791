//! Local files, read with `pread`: a mapping would turn a truncated file into SIGBUS.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use tilecache_protocol::hash;
use tilecache_remote::CachedObject;

use super::monitor;
use super::source::{BlobReader, ByteSource, Entry, Listing, Version};
use super::stat::{ObservedVersion, Stat};
use crate::error::{from_io, unsupported};
use crate::{ErrorKind, RequestContext, Result};

pub const SOURCE: ByteSource =
    ByteSource { claims: |_| true, open, stamp, is_folder, list, entries };

/// The delays between retries after a storage error, which FUSE and soft NFS mounts can give.
const BACKOFF: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(100), Duration::from_secs(1)];

/// Makes a system call, retrying storage errors with backoff. The monitor records a final failure.
fn with_retries<T>(mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
    let mut delays = BACKOFF.into_iter();
    loop {
        let error = match call().map_err(from_io) {
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            result => return result,
        };
        monitor::check_no_failure()?;
        let Some(delay) = delays.next() else {
            monitor::record_failure(&error);
            return Err(error);
        };
        std::thread::sleep(delay);
    }
}

/// Stats `path`. `None` if the file is missing or inaccessible; only an outage is an error.
fn metadata(path: &Path) -> Result<Option<Metadata>> {
    match with_retries(|| path.metadata()) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        info => Ok(info.ok()),
    }
}

struct LocalFile {
    file: File,
    observed: ObservedVersion,
    /// The file's disk cache entry, if the user has enabled caching for its folder.
    disk_entry: Option<CachedObject>,
}

fn open_for_reading(path: &Path) -> io::Result<File> {
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    match OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        // Samba or an NFS server has a lease on the file, and was just asked to give it up.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => File::open(path),
        opened => opened,
    }
}

fn open(context: &RequestContext, path: &Path) -> Result<Box<dyn BlobReader>> {
    let file = with_retries(|| open_for_reading(path))?;
    let info = with_retries(|| file.metadata())?;
    if !info.is_file() {
        let what = if info.is_dir() { "a directory" } else { "a device, pipe or socket" };
        return Err(unsupported!("it is {what}, not an image file"));
    }
    let observed = ObservedVersion::of(&info);
    // The cache key omits the device number, which changes on every remount.
    let Stat { inode, size, modified, changed, .. } = observed.stat;
    let entry = context.cached_file(path, (inode, size, modified, changed), size)?;
    Ok(Box::new(LocalFile { file, observed, disk_entry: entry.filter(|_| !observed.is_racy()) }))
}

fn stamp_of(info: &Metadata) -> u64 {
    if info.is_file() {
        return ObservedVersion::of(info).digest();
    }
    // A folder's stamp omits the ctime, which changes when the folder is renamed.
    let Stat { inode, size, modified, .. } = Stat::of(info);
    hash((inode, size, modified))
}

fn stamp(_: &RequestContext, path: &Path) -> Option<u64> {
    metadata(path).ok()?.as_ref().map(stamp_of)
}

fn is_folder(_: &RequestContext, path: &Path) -> bool {
    metadata(path).ok().flatten().is_some_and(|info| info.is_dir())
}

fn read_folder(folder: &Path) -> Result<Vec<std::fs::DirEntry>> {
    with_retries(|| folder.read_dir()?.collect())
}

fn list(_: &RequestContext, folder: &Path) -> Result<Listing> {
    let mut files = Vec::new();
    for entry in read_folder(folder)? {
        let path = entry.path();
        let info = metadata(&path)?;
        if info.as_ref().is_none_or(|info| info.is_file()) {
            let may_read = || with_retries(|| Ok(access(&path, AccessFlags::R_OK)?)).is_ok();
            let stamp = info.filter(|_| may_read()).as_ref().map(stamp_of);
            files.push((path, stamp));
        }
    }
    Ok(files)
}

fn entries(_: &RequestContext, folder: &Path) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for entry in read_folder(folder)? {
        let path = entry.path();
        // The listing already has a regular file's type, which saves a `stat` over the network.
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        let is_folder = !is_file && metadata(&path)?.is_some_and(|info| info.is_dir());
        all.push(Entry { is_folder, path });
    }
    Ok(all)
}

/// A local file that is part of a slide, and that OpenSlide opens itself.
pub struct DataFile {
    path: PathBuf,
    observed: ObservedVersion,
}

impl DataFile {
    /// Records the current version of `path`. `None` if it is not a regular file.
    pub fn at(path: PathBuf) -> Result<Option<Self>> {
        let info = metadata(&path)?.filter(Metadata::is_file);
        Ok(info.map(|info| Self { path, observed: ObservedVersion::of(&info) }))
    }

    /// The digest and the lasting digest, as in [`Version`].
    pub(super) fn digests(&self) -> [u64; 2] {
        [self.observed.digest(), self.observed.lasting_digest()]
    }

    pub(super) fn is_unchanged(&self) -> bool {
        with_retries(|| self.path.metadata()).is_ok_and(|info| self.observed.matches(&info))
    }
}

impl LocalFile {
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        with_retries(|| self.file.read_exact_at(out, offset)).inspect_err(monitor::record_failure)
    }
}

impl BlobReader for LocalFile {
    fn version(&self) -> Version {
        let Stat { device, size, modified, .. } = self.observed.stat;
        let digest = hash((self.observed.digest(), self.disk_entry.is_some()));
        Version { device, size, modified, digest, lasting_digest: self.observed.lasting_digest() }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let Some(entry) = self.disk_entry.as_ref().filter(|entry| entry.is_enabled()) else {
            return self.read_at(offset, out);
        };
        let range = offset..offset + out.len() as u64;
        if let Some(bytes) = entry.get(range.clone()) {
            out.copy_from_slice(&bytes);
            return Ok(());
        }
        let span = entry.align_to_blocks(range);
        let mut blocks = vec![0; (span.end - span.start) as usize];
        self.read_at(span.start, &mut blocks)?;
        if self.is_unchanged() {
            entry.put(span.start, &blocks);
        }
        out.copy_from_slice(&blocks[(offset - span.start) as usize..][..out.len()]);
        Ok(())
    }

    fn is_unchanged(&self) -> bool {
        with_retries(|| self.file.metadata()).is_ok_and(|info| self.observed.matches(&info))
    }

    fn is_at_path(&self, name: &Path) -> bool {
        with_retries(|| name.metadata()).is_ok_and(|info| self.observed.matches(&info))
    }

    fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|info| info.nlink() == 0)
    }

    fn disk_entry(&self) -> Option<&CachedObject> {
        self.disk_entry.as_ref()
    }
}
