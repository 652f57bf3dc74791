//! One cache folder, which is on until it fails.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::libc::{EMFILE, ENFILE};
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use tilecache_protocol::{Stats, printable};

use super::budget::Budget;
use super::settings::Settings;
use crate::counters::Counters;

/// The layout's version. It is in the folder's name, so other versions' files are left alone.
const VERSION: u32 = 1;

/// One folder of the disk cache.
pub struct Disk {
    /// Our own, inside the one that the user named.
    pub(super) folder: PathBuf,
    pub(super) budget: Budget,
    pub(super) counters: Arc<Counters>,
    /// Why it is off.
    failure: OnceLock<String>,
}

/// Makes a folder, or makes sure that it is ours alone.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it is a link, or belongs to another user"));
    }
    match found.mode() & 0o077 {
        0 => Ok(()),
        _ => std::fs::set_permissions(folder, Permissions::from_mode(0o700)),
    }
}

impl Disk {
    pub(super) fn open(settings: &Settings, counters: Arc<Counters>) -> Self {
        let folder = settings.folder.join(format!("tilecache-{VERSION}-{}", geteuid()));
        let made = make_private(&folder);
        let tenth = || statvfs(&folder).map_or(0, |disk| disk.blocks() * disk.fragment_size() / 10);
        let disk = Self {
            budget: Budget::new(&folder, settings.size.unwrap_or_else(tenth)),
            folder,
            counters,
            failure: OnceLock::new(),
        };
        disk.attempt(|| made);
        disk
    }

    pub(super) fn is_on(&self) -> bool {
        self.failure.get().is_none()
    }

    /// Does some work, unless it is off. A failure turns it off.
    pub(super) fn attempt<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Option<T> {
        if !self.is_on() {
            return None;
        }
        let error = match work() {
            Ok(done) => return Some(done),
            Err(error) => error,
        };
        // Neither a lack of descriptors nor somebody who clears the folder is the disk's fault.
        let is_passing = matches!(error.raw_os_error(), Some(EMFILE | ENFILE))
            || (error.kind() == io::ErrorKind::NotFound && make_private(&self.folder).is_ok());
        let message = printable(&format!(
            "the disk cache in {} is turned off: {error}",
            self.folder.display()
        ));
        if !is_passing && self.failure.set(message.clone()).is_ok() {
            tracing::warn!("{message}");
        }
        None
    }

    /// Why it is off, if it is.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(super) fn describe(&self, stats: &mut Stats) {
        stats.disk_size = self.budget.size;
        stats.disk_bytes = self.budget.used();
        stats.disk_error = self.failure.get().cloned();
    }
}
