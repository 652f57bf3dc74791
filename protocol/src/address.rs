//! Where a daemon listens.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::socket::UnixAddr;

use crate::{Error, Result, VERSION};

const PRIVATE: &str = "@tilecache-private-";

/// A Unix socket: a path, or `@name` for an abstract socket, which leaves no file behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(PathBuf);

impl Address {
    /// Reads an address. A relative path is fixed against today's working directory.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        let address = Self(text.as_ref().into());
        match address.path().map(std::path::absolute) {
            Some(Ok(path)) => Self(path),
            _ => address,
        }
    }

    /// `TILECACHE_SOCKET`, else a name shared by processes that can share a daemon: those of one
    /// user, protocol version, view of the file system and SLURM job.
    pub fn from_env() -> Self {
        if let Some(socket) = std::env::var_os("TILECACHE_SOCKET").filter(|s| !s.is_empty()) {
            return Self::new(socket);
        }
        let mounts = std::fs::metadata("/proc/self/ns/mnt").map_or(0, |ns| ns.ino());
        let user = nix::unistd::geteuid();
        let mut name = OsString::from(format!("@tilecache-v{VERSION}-{user}-{mounts}"));
        if let Some(job) = std::env::var_os("SLURM_JOB_ID") {
            name.extend([OsStr::new("-"), &job]);
        }
        Self::new(name)
    }

    /// A name that no other daemon has.
    pub fn private() -> Self {
        Self::new(format!("{PRIVATE}{:016x}", crate::random()))
    }

    /// Whether it is from [`Address::private`].
    pub fn is_private(&self) -> bool {
        self.as_os_str().as_bytes().starts_with(PRIVATE.as_bytes())
    }

    /// The address as [`Address::new`] reads it.
    pub fn as_os_str(&self) -> &OsStr {
        self.0.as_os_str()
    }

    /// The socket's file, unless it is abstract.
    pub fn path(&self) -> Option<&Path> {
        (!self.as_os_str().as_bytes().starts_with(b"@")).then_some(&self.0)
    }

    /// The address for `bind` and `connect`.
    pub fn to_socket(&self) -> Result<UnixAddr> {
        match self.path() {
            Some(path) => UnixAddr::new(path),
            None => UnixAddr::new_abstract(&self.as_os_str().as_bytes()[1..]),
        }
        .map_err(|_| {
            Error::invalid(format!("the socket name {self} is too long: Linux allows 107 bytes"))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
