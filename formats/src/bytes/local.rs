//! Local files, read with `pread`: a mapping would turn a truncated file into SIGBUS.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use tilecache_protocol::hash;
use tilecache_remote::Kept;

use super::source::{ByteSource, Bytes, Entry, Listed, Version};
use crate::error::{from_io, unsupported};
use crate::{Caller, Result};

pub const SOURCE: ByteSource =
    ByteSource { claims: |_| true, open, stamp, is_folder: |_, path| path.is_dir(), list, entries };

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Status {
    device: u64,
    inode: u64,
    size: u64,
    modified: i64,
    changed: i64,
}

impl Status {
    fn of(found: &Metadata) -> Self {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Self {
            device: found.dev(),
            inode: found.ino(),
            size: found.size(),
            modified: nanoseconds(found.mtime(), found.mtime_nsec()),
            changed: nanoseconds(found.ctime(), found.ctime_nsec()),
        }
    }
}

struct LocalFile {
    file: File,
    status: Status,
    /// For a file on a network mount, if the user asks for it.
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
    let file = open_for_reading(path).map_err(from_io)?;
    let found = file.metadata().map_err(from_io)?;
    if !found.is_file() {
        let what = if found.is_dir() { "a directory" } else { "a device, pipe or socket" };
        return Err(unsupported!("it is {what}, not an image file"));
    }
    let status = Status::of(&found);
    // A mount's device number changes each time that it is mounted.
    let version = (status.inode, status.size, status.modified, status.changed);
    Ok(Box::new(LocalFile { file, status, kept: caller.keep_file(path, version, status.size)? }))
}

fn stamp_of(found: &Metadata) -> u64 {
    let status = Status::of(found);
    // A folder's ctime moves when it is renamed.
    let changed = found.is_file().then_some(status.changed);
    hash((status.inode, status.size, status.modified, changed))
}

fn stamp(_: &Caller, path: &Path) -> Option<u64> {
    path.metadata().ok().as_ref().map(stamp_of)
}

fn list(_: &Caller, folder: &Path) -> Result<Listed> {
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(from_io)? {
        let path = entry.map_err(from_io)?.path();
        let found = path.metadata().ok();
        if found.as_ref().is_none_or(|found| found.is_file()) {
            let readable = found.filter(|_| access(&path, AccessFlags::R_OK).is_ok());
            files.push((path, readable.as_ref().map(stamp_of)));
        }
    }
    Ok(files)
}

fn entries(_: &Caller, folder: &Path) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for entry in folder.read_dir().map_err(from_io)? {
        let entry = entry.map_err(from_io)?;
        let path = entry.path();
        // The listing tells a plain file's type, which saves a round trip on a network.
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        all.push(Entry { is_folder: !is_file && path.is_dir(), path });
    }
    Ok(all)
}

impl Bytes for LocalFile {
    fn version(&self) -> Version {
        let Status { device, size, modified, .. } = self.status;
        Version { device, size, modified, digest: hash((self.status, self.kept.is_some())) }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let Some(kept) = self.kept.as_ref().filter(|kept| kept.is_on()) else {
            return self.file.read_exact_at(out, offset).map_err(from_io);
        };
        let range = offset..offset + out.len() as u64;
        if let Some(bytes) = kept.get(range.clone()) {
            out.copy_from_slice(&bytes);
            return Ok(());
        }
        let span = kept.in_blocks(range);
        let mut blocks = vec![0; (span.end - span.start) as usize];
        self.file.read_exact_at(&mut blocks, span.start).map_err(from_io)?;
        if self.is_unchanged() {
            kept.put(span.start, &blocks);
        }
        out.copy_from_slice(&blocks[(offset - span.start) as usize..][..out.len()]);
        Ok(())
    }

    fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|found| Status::of(&found) == self.status)
    }

    fn is_named(&self, name: &Path) -> bool {
        name.metadata().is_ok_and(|found| Status::of(&found) == self.status)
    }

    fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }
}
