//! An open blob, whichever source it is from.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_protocol::{Fingerprint, hash};
use tilecache_remote::{Disk, Kept, Object};

use super::local::DataFile;
use super::pages::{self, PAGE_BYTES, Page};
use super::source::Bytes;
use crate::error::damaged;
use crate::{Error, ErrorKind, Result};

/// One version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The device or host that has the file.
    pub device: u64,
    /// What a copy of it has too.
    pub fingerprint: Fingerprint,
    /// A hash of all that tells it from other files and versions.
    pub digest: u64,
}

impl Identity {
    fn mix(&mut self, other: u64) {
        self.digest = self.digest.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29) ^ other;
    }
}

/// A file beside a joined blob's members that may be one of them, but is too damaged to tell.
#[derive(Clone)]
pub struct Stray {
    pub path: PathBuf,
    pub bytes: u64,
    /// Its start is overwritten with zeros.
    pub is_zeroed: bool,
}

/// An open file, with the file of its pixels if they are apart from the header.
#[derive(Clone)]
pub struct Blob {
    path: PathBuf,
    bytes: Arc<dyn Bytes>,
    len: u64,
    identity: Identity,
    head: Page,
    companion: Option<Box<Blob>>,
    /// The files that it is joined from, if it is.
    members: Option<Arc<[Blob]>>,
    strays: Option<Arc<[Stray]>>,
    data_files: Option<Arc<[DataFile]>>,
}

fn changed() -> Error {
    Error::new(ErrorKind::Changed, "the file changed after it was opened")
}

impl Blob {
    pub(super) fn new(path: &Path, bytes: Box<dyn Bytes>) -> Result<Self> {
        let version = bytes.version();
        let mut head = vec![0; version.size.min(PAGE_BYTES as u64) as usize];
        bytes.read(0, &mut head)?;
        // Nobody touches an object: another ETag means other bytes, which no handle may go on with.
        let header = (crc32fast::hash(&head) ^ bytes.object().map_or(0, |own| own.mark())).into();
        let fingerprint = Fingerprint { size: version.size, modified: version.modified, header };
        let mut identity = Identity { device: version.device, fingerprint, digest: version.digest };
        identity.mix(header);
        Ok(Self {
            path: path.into(),
            bytes: bytes.into(),
            len: version.size,
            identity,
            head: head.into(),
            companion: None,
            members: None,
            strays: None,
            data_files: None,
        })
    }

    /// The pair of this header and the file of its pixels.
    pub(crate) fn with_companion(mut self, pixels: Self) -> Self {
        let own = &mut self.identity.fingerprint;
        let other = pixels.identity.fingerprint;
        own.size += other.size;
        own.modified = own.modified.wrapping_add(other.modified);
        own.header |= other.header << 32;
        self.identity.mix(pixels.identity.digest);
        self.companion = Some(Box::new(pixels));
        self
    }

    /// Makes a joined blob another version for each change to a member.
    pub(super) fn with_members(mut self, members: Arc<[Self]>) -> Self {
        for member in members.iter() {
            let own = &mut self.identity.fingerprint;
            let other = member.identity.fingerprint;
            own.modified = own.modified.wrapping_add(other.modified);
            own.header = own.header.rotate_left(7) ^ other.header;
            self.identity.mix(member.identity.digest);
        }
        self.members = Some(members);
        self
    }

    /// The same blob, as another version for each set of strays.
    pub(crate) fn with_strays(mut self, strays: Vec<Stray>) -> Self {
        strays.iter().for_each(|stray| self.identity.mix(hash(stray.path.file_name())));
        self.strays = Some(strays.into());
        self
    }

    /// The same blob, as another version for each change to a file that OpenSlide reads with it.
    pub(crate) fn with_data_files(mut self, files: Vec<DataFile>) -> Self {
        files.iter().for_each(|file| self.identity.mix(file.digest()));
        self.data_files = Some(files.into());
        self
    }

    /// The same blob, as another version for each `stamp` of something that belongs to it.
    pub(crate) fn with_stamp(mut self, stamp: u64) -> Self {
        self.identity.mix(stamp);
        self
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version that was opened.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The first 4 KiB.
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(crate) fn companion(&self) -> Option<&Self> {
        self.companion.as_deref()
    }

    /// The files that it is joined from. Most blobs have none.
    pub(crate) fn members(&self) -> &[Self] {
        self.members.as_deref().unwrap_or_default()
    }

    pub(crate) fn strays(&self) -> &[Stray] {
        self.strays.as_deref().unwrap_or_default()
    }

    /// Its members, or else itself.
    pub(super) fn parts(&self) -> &[Self] {
        self.members.as_deref().unwrap_or(std::slice::from_ref(self))
    }

    pub(super) fn object(&self) -> Option<&Arc<Object>> {
        self.bytes.object()
    }

    /// The disk cache that keeps its bytes.
    pub fn disk(&self) -> Option<&Arc<Disk>> {
        self.parts()[0].bytes.kept().map(Kept::disk)
    }

    /// Whether it is on a server.
    pub fn is_remote(&self) -> bool {
        self.parts()[0].object().is_some()
    }

    /// The files that it keeps open.
    pub fn files(&self) -> usize {
        if self.is_remote() {
            return 0;
        }
        self.members().len().max(1) + usize::from(self.companion.is_some())
    }

    /// The blob that has the pixels.
    pub(crate) fn data(&self) -> &Self {
        self.companion().unwrap_or(self)
    }

    /// Whether the file is gone, but for our use of it.
    pub fn is_deleted(&self) -> bool {
        self.bytes.is_deleted() || self.companion().is_some_and(Self::is_deleted)
    }

    /// Fails if the file was written, replaced or deleted since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        if !self.bytes.is_unchanged() {
            return Err(changed());
        }
        self.companion().map_or(Ok(()), Self::check_unchanged)
    }

    /// Fails if the path now leads to another file, as when a link was changed, or if one of its
    /// data files has changed.
    pub fn check_path(&self) -> Result<()> {
        let data_files = self.data_files.as_deref().unwrap_or_default();
        let is_same =
            self.bytes.is_named(&self.path) && data_files.iter().all(DataFile::is_unchanged);
        if is_same { Ok(()) } else { Err(changed()) }
    }

    /// Fails unless the file has `bytes` bytes at `offset`.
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
        self.bytes.read(offset, out)
    }

    pub(crate) fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.check_range(range.start, range.end - range.start)?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.bytes.read(range.start, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads bytes that will be wanted again: directories and tables, not pixels.
    pub(crate) fn read_cached(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        self.check_range(offset, out.len() as u64)?;
        if out.len() > 2 * PAGE_BYTES {
            return self.bytes.read(offset, out);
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
