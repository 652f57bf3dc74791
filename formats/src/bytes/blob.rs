//! [`Blob`]: one version of an open file, local or remote.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_protocol::{Fingerprint, hash};
use tilecache_remote::{CachedObject, DiskCache, Object};

use super::local::DataFile;
use super::pages::{self, PAGE_BYTES, Page};
use super::source::{BlobReader, Version};
use crate::error::damaged;
use crate::{Error, ErrorKind, Result};

/// Identifies one version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    /// The device or remote host that stores the file.
    pub device: u64,
    /// The size, modification time and header checksum, which a copy of the file shares.
    pub fingerprint: Fingerprint,
    /// A hash that distinguishes this version from all other files and versions.
    pub digest: u64,
    /// Like `digest`, but the same after a remount, on other machines and for other credentials.
    pub version: u64,
}

impl FileIdentity {
    /// Mixes another digest and version into `digest` and `version`.
    fn mix(&mut self, others: [u64; 2]) {
        for (own, other) in [&mut self.digest, &mut self.version].into_iter().zip(others) {
            *own = own.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29) ^ other;
        }
    }
}

/// A file next to a DICOM series that may belong to it, but is too damaged to tell.
#[derive(Clone)]
pub struct DamagedSibling {
    pub path: PathBuf,
    pub bytes: u64,
    pub is_zeroed: bool,
}

/// An open file, with its companion file if the pixels are stored apart from the header.
#[derive(Clone)]
pub struct Blob {
    path: PathBuf,
    reader: Arc<dyn BlobReader>,
    len: u64,
    identity: FileIdentity,
    head: Page,
    companion: Option<Box<Blob>>,
    members: Option<Arc<[Blob]>>,
    damaged_siblings: Option<Arc<[DamagedSibling]>>,
    data_files: Option<Arc<[DataFile]>>,
}

fn changed() -> Error {
    Error::new(ErrorKind::Changed, "the file changed after it was opened")
}

impl Blob {
    pub(super) fn new(path: &Path, reader: Box<dyn BlobReader>) -> Result<Self> {
        let Version { device, size, modified, digest, lasting_digest } = reader.version();
        let mut head = vec![0; size.min(PAGE_BYTES as u64) as usize];
        reader.read(0, &mut head)?;
        // Objects have no `touch`, so a new ETag means new bytes, which a handle must not accept.
        let etag = reader.object().map_or(0, |object| object.version_checksum());
        let header = (crc32fast::hash(&head) ^ etag).into();
        let fingerprint = Fingerprint { size, modified, header };
        let mut identity = FileIdentity { device, fingerprint, digest, version: lasting_digest };
        identity.mix([header; 2]);
        Ok(Self {
            path: path.into(),
            reader: reader.into(),
            len: size,
            identity,
            head: head.into(),
            companion: None,
            members: None,
            damaged_siblings: None,
            data_files: None,
        })
    }

    pub(crate) fn with_companion(mut self, pixels: Self) -> Self {
        let combined = &mut self.identity.fingerprint;
        let other = pixels.identity.fingerprint;
        combined.size += other.size;
        combined.modified = combined.modified.wrapping_add(other.modified);
        combined.header |= other.header << 32;
        self.identity.mix([pixels.identity.digest, pixels.identity.version]);
        self.companion = Some(Box::new(pixels));
        self
    }

    /// Attaches a concatenation's members, so that a change to any of them changes the identity.
    pub(super) fn with_members(mut self, members: Arc<[Self]>) -> Self {
        for member in members.iter() {
            let combined = &mut self.identity.fingerprint;
            let other = member.identity.fingerprint;
            combined.modified = combined.modified.wrapping_add(other.modified);
            combined.header = combined.header.rotate_left(7) ^ other.header;
            self.identity.mix([member.identity.digest, member.identity.version]);
        }
        self.members = Some(members);
        self
    }

    pub(crate) fn with_damaged_siblings(mut self, files: Vec<DamagedSibling>) -> Self {
        files.iter().for_each(|file| self.identity.mix([hash(file.path.file_name()); 2]));
        self.damaged_siblings = Some(files.into());
        self
    }

    pub(crate) fn with_data_files(mut self, files: Vec<DataFile>) -> Self {
        files.iter().for_each(|file| self.identity.mix(file.digests()));
        self.data_files = Some(files.into());
        self
    }

    /// Mixes `stamp`, the version of something that the image depends on, into the identity.
    pub(crate) fn with_stamp(mut self, stamp: u64) -> Self {
        self.identity.mix([stamp; 2]);
        self
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version that was opened.
    pub fn identity(&self) -> FileIdentity {
        self.identity
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The first 4 KiB of the file, or all of a shorter file.
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(crate) fn companion(&self) -> Option<&Self> {
        self.companion.as_deref()
    }

    pub(crate) fn damaged_siblings(&self) -> &[DamagedSibling] {
        self.damaged_siblings.as_deref().unwrap_or_default()
    }

    /// The member files of a concatenation, or else this blob alone.
    pub(crate) fn members_or_self(&self) -> &[Self] {
        self.members.as_deref().unwrap_or(std::slice::from_ref(self))
    }

    pub(super) fn object(&self) -> Option<&Arc<Object>> {
        self.reader.object()
    }

    /// The disk cache that stores the blob's bytes, if there is one.
    pub fn disk_cache(&self) -> Option<&Arc<DiskCache>> {
        self.members_or_self()[0].reader.disk_entry().map(CachedObject::disk)
    }

    /// Whether the blob is on an HTTP server or in an object store.
    pub fn is_remote(&self) -> bool {
        self.members_or_self()[0].object().is_some()
    }

    /// The number of file descriptors that the blob keeps open.
    pub fn descriptor_count(&self) -> usize {
        if self.is_remote() {
            return 0;
        }
        self.members_or_self().len() + usize::from(self.companion.is_some())
    }

    pub(crate) fn pixel_file(&self) -> &Self {
        self.companion().unwrap_or(self)
    }

    /// Whether the file or its companion has been deleted while open.
    pub fn is_deleted(&self) -> bool {
        self.reader.is_deleted() || self.companion().is_some_and(Self::is_deleted)
    }

    /// Fails if the file was written, replaced or deleted since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        if !self.reader.is_unchanged() {
            return Err(changed());
        }
        self.companion().map_or(Ok(()), Self::check_unchanged)
    }

    /// Fails if the path now leads to another file (by a symlink, say), or a data file has changed.
    pub fn check_path(&self) -> Result<()> {
        let data_files = self.data_files.as_deref().unwrap_or_default();
        let is_same =
            self.reader.is_at_path(&self.path) && data_files.iter().all(DataFile::is_unchanged);
        if is_same { Ok(()) } else { Err(changed()) }
    }

    pub(crate) fn check_range(&self, offset: u64, bytes: u64) -> Result<()> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.len) {
            return Err(damaged!(
                "{bytes} bytes at offset {offset} lie past the end of the file, which has {}: it is truncated or corrupt",
                self.len
            ));
        }
        Ok(())
    }

    pub(crate) fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check_range(offset, out.len() as u64)?;
        self.reader.read(offset, out)
    }

    pub(crate) fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.check_range(range.start, range.end - range.start)?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.reader.read(range.start, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads through the page cache. Meant for directories and tables, not pixels.
    pub(crate) fn read_cached(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        self.check_range(offset, out.len() as u64)?;
        if out.len() > 2 * PAGE_BYTES {
            return self.reader.read(offset, out);
        }
        while !out.is_empty() {
            let page = self.page(offset / PAGE_BYTES as u64)?;
            let part = &page[offset as usize % PAGE_BYTES..];
            let (now, later) = out.split_at_mut(part.len().min(out.len()));
            now.copy_from_slice(&part[..now.len()]);
            offset += now.len() as u64;
            out = later;
        }
        Ok(())
    }

    fn page(&self, number: u64) -> Result<Page> {
        if number == 0 {
            return Ok(self.head.clone());
        }
        let start = number * PAGE_BYTES as u64;
        let end = self.len.min(start + PAGE_BYTES as u64);
        pages::get(self.identity.digest, number, || self.read_range(start..end))
    }
}
