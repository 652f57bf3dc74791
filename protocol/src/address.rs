//! The socket address at which a daemon listens.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::socket::UnixAddr;

use crate::{Error, Result, VERSION};

const PRIVATE_PREFIX: &str = "@tilecache-private-";

/// A Unix socket's address: a path, or `@name` for an abstract socket, which has no file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(PathBuf);

impl Address {
    /// Parses an address. A relative path is resolved against the current working directory.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        let address = Self(text.as_ref().into());
        match address.path().map(std::path::absolute) {
            Some(Ok(path)) => Self(path),
            _ => address,
        }
    }

    /// The address in `TILECACHE_SOCKET`. The default is an abstract socket shared by all processes
    /// with the same user, protocol version, mount namespace and SLURM job.
    pub fn from_env() -> Self {
        if let Some(socket) = std::env::var_os("TILECACHE_SOCKET").filter(|s| !s.is_empty()) {
            return Self::new(socket);
        }
        let mount_namespace = std::fs::metadata("/proc/self/ns/mnt").map_or(0, |ns| ns.ino());
        let user = nix::unistd::geteuid();
        let mut name = OsString::from(format!("@tilecache-v{VERSION}-{user}-{mount_namespace}"));
        if let Some(job) = std::env::var_os("SLURM_JOB_ID") {
            name.extend([OsStr::new("-"), &job]);
        }
        Self::new(name)
    }

    /// A random abstract address, for a daemon that is not shared.
    pub fn private() -> Self {
        Self::new(format!("{PRIVATE_PREFIX}{:016x}", crate::random()))
    }

    /// Whether this address was made by [`Address::private`].
    pub fn is_private(&self) -> bool {
        self.as_os_str().as_bytes().starts_with(PRIVATE_PREFIX.as_bytes())
    }

    /// The address in the form that [`Address::new`] parses.
    pub fn as_os_str(&self) -> &OsStr {
        self.0.as_os_str()
    }

    /// The socket's path, or `None` for an abstract socket.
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
