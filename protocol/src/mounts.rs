//! Tells whether a path names the same file for a client and for its daemon.
//!
//! Each container has its own mounts, and the daemon opens files with its own. So when a query
//! comes from other mounts, the daemon reports what it found at each path that it looked up. The
//! client looks too, and leaves that daemon if it finds anything else.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::fork::PerProcess;

fn device_and_inode(path: impl AsRef<Path>) -> Option<[u64; 2]> {
    std::fs::metadata(path).ok().map(|info| [info.dev(), info.ino()])
}

/// Identifies this process's mount namespace and root folder. Processes with the same id resolve
/// absolute paths alike.
pub fn mounts_id() -> u64 {
    crate::hash(["/proc/self/ns/mnt", "/"].map(device_and_inode))
}

/// Like [`mounts_id`], for comparing with a process that may have exited: the kernel gives its
/// namespace's number to the next container.
pub fn lasting_mounts_id() -> u64 {
    static TABLE: PerProcess<OnceLock<u64>> = PerProcess::new();
    let table = TABLE.get().get_or_init(|| crate::hash(std::fs::read("/proc/self/mountinfo").ok()));
    crate::hash((mounts_id(), table))
}

/// What one process found at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    /// The absolute path.
    pub path: OsString,
    /// The device and inode of the file or folder, if there is one.
    found: Option<[u64; 2]>,
}

impl Lookup {
    /// Looks up `path`.
    pub fn new(path: impl Into<OsString>) -> Self {
        let path = path.into();
        Self { found: device_and_inode(&path), path }
    }

    /// Whether the calling process finds the same.
    pub fn holds_here(&self) -> bool {
        device_and_inode(&self.path) == self.found
    }
}
