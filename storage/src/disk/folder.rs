//! A disk cache folder, which is used until an I/O error disables it.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::libc::{EMFILE, ENFILE};
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use tilecache_protocol::{Stats, printable};

use super::budget::Budget;
use super::settings::DiskSettings;
use crate::counters::Counters;
use crate::store::DiskFailure;

/// The on-disk layout's version. Each version has its own folder, and leaves the others alone.
const VERSION: u32 = 1;

/// A disk cache: a folder and its budget.
pub struct DiskCache {
    /// The private subfolder that holds the cache, inside the folder that the user configured.
    pub(super) folder: PathBuf,
    pub(super) budget: Budget,
    pub(super) counters: Arc<Counters>,
    /// The message of the error that disabled this cache.
    failure: DiskFailure,
}

/// Creates a folder that only this user can access. An existing folder must belong to this user and
/// not be a symbolic link, and has its permissions tightened.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it is a link, or belongs to another user"));
    }
    match metadata.mode() & 0o077 {
        0 => Ok(()),
        _ => std::fs::set_permissions(folder, Permissions::from_mode(0o700)),
    }
}

impl DiskCache {
    pub(super) fn open(settings: &DiskSettings, counters: Arc<Counters>) -> Self {
        let folder = settings.folder.join(format!("tilecache-{VERSION}-{}", geteuid()));
        let created = create_private_folder(&folder);
        let tenth_of_disk =
            || statvfs(&folder).map_or(0, |disk| disk.blocks() * disk.fragment_size() / 10);
        let disk = Self {
            budget: Budget::new(&folder, settings.size.unwrap_or_else(tenth_of_disk)),
            folder,
            counters,
            failure: Arc::default(),
        };
        disk.attempt(|| created);
        disk
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.failure.get().is_none()
    }

    /// Runs `work` unless the cache is disabled. An error that is not transient disables the cache.
    pub(super) fn attempt<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Option<T> {
        if !self.is_enabled() {
            return None;
        }
        let error = match work() {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        // Running out of file descriptors, or someone deleting the folder, is not a disk failure.
        let is_transient = matches!(error.raw_os_error(), Some(EMFILE | ENFILE))
            || (error.kind() == io::ErrorKind::NotFound
                && create_private_folder(&self.folder).is_ok());
        let folder = self.folder.display();
        let message = printable(&format!("the disk cache in {folder} is turned off: {error}"));
        if !is_transient && self.failure.set(message.clone()).is_ok() {
            tracing::warn!("{message}");
        }
        None
    }

    pub(super) fn failure(&self) -> DiskFailure {
        self.failure.clone()
    }

    pub(super) fn fill_stats(&self, stats: &mut Stats) {
        stats.disk_size = self.budget.size;
        stats.disk_bytes = self.budget.used();
        stats.disk_error = self.failure.get().cloned();
    }
}
