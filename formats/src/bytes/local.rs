//! Local files, read with `pread`: a mapping would turn a truncated file into SIGBUS.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use tilecache_protocol::hash;
use tilecache_remote::Kept;

use super::source::{ByteSource, Bytes, Entry, Listed, Version};
use super::status::{Sighting, Status};
use super::watch;
use crate::error::{from_io, unsupported};
use crate::{Caller, ErrorKind, Result};

pub const SOURCE: ByteSource =
    ByteSource { claims: |_| true, open, stamp, is_folder, list, entries };

/// The delays between retries of a system call after a storage error, as on FUSE or soft NFS
/// mounts.
const BACKOFF: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(100), Duration::from_secs(1)];

/// Makes a system call, retrying storage errors with backoff. If every retry fails, the I/O monitor
/// records the error.
fn retrying<T>(mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
    let mut pauses = BACKOFF.into_iter();
    loop {
        let error = match call().map_err(from_io) {
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            result => return result,
        };
        watch::check()?;
        let Some(pause) = pauses.next() else {
            watch::note_failure(&error);
            return Err(error);
        };
        std::thread::sleep(pause);
    }
}

/// Stats `path`. `None` if the file is missing or inaccessible; only an outage is an error.
fn metadata(path: &Path) -> Result<Option<Metadata>> {
    match retrying(|| path.metadata()) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        found => Ok(found.ok()),
    }
}

struct LocalFile {
    file: File,
    seen: Sighting,
    /// The file's disk cache entry, if the user has enabled caching for its folder.
    kept: Option<Kept>,
}

fn open_for_reading(path: &Path) -> io::Result<File> {
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    match OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        // Samba or an NFS server has a lease on the file, and was just asked to give it up.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => File::open(path),
        opened => opened,
    }
}

fn open(caller: &Caller, path: &Path) -> Result<Box<dyn Bytes>> {
    let file = retrying(|| open_for_reading(path))?;
    let found = retrying(|| file.metadata())?;
    if !found.is_file() {
        let what = if found.is_dir() { "a directory" } else { "a device, pipe or socket" };
        return Err(unsupported!("it is {what}, not an image file"));
    }
    let seen = Sighting::of(&found);
    // The cache key omits the device number, which changes on every remount.
    let Status { inode, size, modified, changed, .. } = seen.status;
    let kept = caller.keep_file(path, (inode, size, modified, changed), size)?;
    Ok(Box::new(LocalFile { file, seen, kept: kept.filter(|_| !seen.is_racy()) }))
}

fn stamp_of(found: &Metadata) -> u64 {
    if found.is_file() {
        return Sighting::of(found).digest();
    }
    // A folder's stamp omits the ctime, which changes when the folder is renamed.
    let Status { inode, size, modified, .. } = Status::of(found);
    hash((inode, size, modified))
}

fn stamp(_: &Caller, path: &Path) -> Option<u64> {
    metadata(path).ok()?.as_ref().map(stamp_of)
}

fn is_folder(_: &Caller, path: &Path) -> bool {
    metadata(path).ok().flatten().is_some_and(|found| found.is_dir())
}

fn read_folder(folder: &Path) -> Result<Vec<std::fs::DirEntry>> {
    retrying(|| folder.read_dir()?.collect())
}

fn list(_: &Caller, folder: &Path) -> Result<Listed> {
    let mut files = Vec::new();
    for entry in read_folder(folder)? {
        let path = entry.path();
        let found = metadata(&path)?;
        if found.as_ref().is_none_or(|found| found.is_file()) {
            let may_read = || retrying(|| Ok(access(&path, AccessFlags::R_OK)?)).is_ok();
            let stamp = found.filter(|_| may_read()).as_ref().map(stamp_of);
            files.push((path, stamp));
        }
    }
    Ok(files)
}

fn entries(_: &Caller, folder: &Path) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for entry in read_folder(folder)? {
        let path = entry.path();
        // The listing already has a regular file's type, which saves a `stat` over the network.
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        let is_folder = !is_file && metadata(&path)?.is_some_and(|found| found.is_dir());
        all.push(Entry { is_folder, path });
    }
    Ok(all)
}

/// A local file that is part of a slide, and that OpenSlide opens itself.
pub struct DataFile {
    path: PathBuf,
    seen: Sighting,
}

impl DataFile {
    /// Records the current version of `path`. `None` if it is not a regular file.
    pub fn at(path: PathBuf) -> Result<Option<Self>> {
        let found = metadata(&path)?.filter(Metadata::is_file);
        Ok(found.map(|found| Self { path, seen: Sighting::of(&found) }))
    }

    pub(super) fn digest(&self) -> u64 {
        self.seen.digest()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        retrying(|| self.path.metadata()).is_ok_and(|found| self.seen.matches(&found))
    }
}

impl LocalFile {
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        retrying(|| self.file.read_exact_at(out, offset)).inspect_err(watch::note_failure)
    }
}

impl Bytes for LocalFile {
    fn version(&self) -> Version {
        let Status { device, size, modified, .. } = self.seen.status;
        Version { device, size, modified, digest: hash((self.seen.digest(), self.kept.is_some())) }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let Some(kept) = self.kept.as_ref().filter(|kept| kept.is_on()) else {
            return self.read_at(offset, out);
        };
        let range = offset..offset + out.len() as u64;
        if let Some(bytes) = kept.get(range.clone()) {
            out.copy_from_slice(&bytes);
            return Ok(());
        }
        let span = kept.in_blocks(range);
        let mut blocks = vec![0; (span.end - span.start) as usize];
        self.read_at(span.start, &mut blocks)?;
        if self.is_unchanged() {
            kept.put(span.start, &blocks);
        }
        out.copy_from_slice(&blocks[(offset - span.start) as usize..][..out.len()]);
        Ok(())
    }

    fn is_unchanged(&self) -> bool {
        retrying(|| self.file.metadata()).is_ok_and(|found| self.seen.matches(&found))
    }

    fn is_named(&self, name: &Path) -> bool {
        retrying(|| name.metadata()).is_ok_and(|found| self.seen.matches(&found))
    }

    fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }

    fn kept(&self) -> Option<&Kept> {
        self.kept.as_ref()
    }
}
