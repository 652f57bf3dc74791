//! [`ImageFiles`]: the files that make up one image, which give its identity.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilecache_protocol::hash;
use tilecache_storage::{FileIdentity, Folder, Profile};

use super::interface::Layout;
use crate::{Blob, Result};

/// A file next to a DICOM series that may belong to it, but is too damaged to tell.
#[derive(Clone)]
pub struct DamagedSibling {
    pub path: PathBuf,
    pub bytes: u64,
    pub is_zeroed: bool,
}

/// One version of each file of an image. Saved handles depend on how the fingerprints combine.
#[derive(Clone)]
pub struct ImageFiles {
    path: PathBuf,
    /// The files that stay open. There is at least one.
    open: Vec<Blob>,
    folders: Vec<Arc<Folder>>,
    identity: FileIdentity,
    pub(super) damaged_siblings: Vec<DamagedSibling>,
    /// The image's layout, if finding its files took parsing them.
    pub(super) layout: Option<Arc<dyn Layout>>,
}

impl ImageFiles {
    /// The image at `path`, whose fingerprint is that of the file `main`.
    pub(super) fn new(path: &Path, main: Blob) -> Self {
        let (folders, damaged_siblings, layout) = Default::default();
        let identity = main.identity();
        Self { path: path.into(), open: vec![main], folders, identity, damaged_siblings, layout }
    }

    /// An image whose pixels are stored apart from its header.
    pub(super) fn pair(header: Blob, pixels: Blob) -> Self {
        Self::new(header.path(), header.clone()).with_sample(&pixels).with_file(pixels)
    }

    /// Makes a file of pixels part of the fingerprint, without keeping it open.
    pub(super) fn with_sample(mut self, pixels: &Blob) -> Self {
        let combined = &mut self.identity.fingerprint;
        let other = pixels.identity().fingerprint;
        combined.size = combined.size.wrapping_add(other.size);
        combined.modified = combined.modified.wrapping_add(other.modified);
        combined.header |= other.header << 32;
        self
    }

    /// An image of files that are peers, in a fixed order. The identity does not depend on `path`.
    pub(super) fn series(path: &Path, members: Vec<Blob>) -> Self {
        let mut files = Self::new(path, members[0].clone());
        // The fingerprint starts from the first 4 KiB of the members' concatenation.
        let heads = members.iter().flat_map(|member| member.head().iter().copied());
        let combined = &mut files.identity.fingerprint;
        combined.header = crc32fast::hash(&heads.take(4096).collect::<Vec<_>>()).into();
        (combined.size, combined.modified) = (0, 0);
        for other in members.iter().map(|member| member.identity().fingerprint) {
            combined.size = combined.size.saturating_add(other.size);
            combined.modified = combined.modified.wrapping_add(other.modified);
            combined.header = combined.header.rotate_left(7) ^ other.header;
        }
        members.into_iter().skip(1).fold(files, Self::with_file)
    }

    /// Makes a file part of the identity, but not of the fingerprint.
    pub(super) fn with_version_of(mut self, file: &Blob) -> Self {
        self.identity.mix([file.identity().digest, file.identity().version]);
        self
    }

    /// Like [`Self::with_version_of`], and keeps the file open.
    pub(super) fn with_file(mut self, file: Blob) -> Self {
        self.open.push(file.clone());
        self.with_version_of(&file)
    }

    /// Like [`Self::with_file`], for a folder of member files.
    pub(super) fn with_folder(mut self, folder: Arc<Folder>) -> Self {
        self.identity.mix(folder.digests());
        self.folders.push(folder);
        self
    }

    pub(super) fn with_damaged_siblings(mut self, files: Vec<DamagedSibling>) -> Self {
        files.iter().for_each(|file| self.identity.mix([hash(file.path.file_name()); 2]));
        Self { damaged_siblings: files, ..self }
    }

    /// Mixes `stamp`, the version of something that the image depends on, into the identity.
    pub(super) fn with_stamp(mut self, stamp: u64) -> Self {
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

    /// Whether a change to any pixel changes the identity. If not, as for a Zarr store with too
    /// many chunks to list, what was read before the image was opened may be stale.
    pub fn is_fully_identified(&self) -> bool {
        self.folders.iter().all(|folder| folder.is_listed())
    }

    /// The file whose contents give the image's format.
    pub fn main(&self) -> &Blob {
        &self.open[0]
    }

    /// The paths of the files that stay open.
    pub fn open_paths(&self) -> impl Iterator<Item = &Path> {
        self.open.iter().map(Blob::path)
    }

    /// What reading the files costs.
    pub fn profile(&self) -> &'static Profile {
        self.main().profile()
    }

    pub(super) fn open_files(&self) -> &[Blob] {
        &self.open
    }

    pub(super) fn folders(&self) -> &[Arc<Folder>] {
        &self.folders
    }

    /// The number of file descriptors that stay open.
    pub fn descriptor_count(&self) -> usize {
        if self.profile().is_file_system { self.open.len() } else { 0 }
    }

    /// The approximate memory that the open files and the folders' listings take, in bytes.
    pub(crate) fn memory_bytes(&self) -> usize {
        let listings = self.folders.iter().map(|folder| folder.memory_bytes());
        (5 << 10) * self.open.len() + listings.sum::<usize>()
    }

    /// Whether reopening would list folders again.
    pub(crate) fn has_folders(&self) -> bool {
        !self.folders.is_empty()
    }

    /// Whether a file was deleted while open, or the job can no longer reach it.
    pub fn is_gone(&self) -> bool {
        self.open.iter().any(Blob::is_gone)
            || self.folders.iter().any(|folder| folder.is_unreachable())
    }

    /// Fails if an open file was written, replaced or deleted since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        self.open.iter().try_for_each(Blob::check_unchanged)
    }

    /// Fails if a path now leads to another file (by a symlink, say), or a folder has changed.
    pub fn check_paths(&self) -> Result<()> {
        self.open.iter().try_for_each(Blob::check_path)?;
        self.folders.iter().try_for_each(|folder| folder.check_members())
    }
}
