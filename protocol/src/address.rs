//! The socket address at which a daemon listens.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::socket::UnixAddr;

use crate::mounts::mounts_id;
use crate::{Error, Result, VERSION, hash};

const PRIVATE_PREFIX: &str = "@tilecache-private-";
/// The variables in which SLURM, PBS and LSF give a job's id.
const JOB_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

/// The variable that names this process's batch job, and the job's id.
pub fn batch_job() -> Option<(&'static str, String)> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (name, id) = JOB_VARIABLES.into_iter().find_map(|name| Some((name, variable(name)?)))?;
    // The jobs of an LSF array share one id.
    let index = variable("LSB_JOBINDEX").filter(|index| name == "LSB_JOBID" && index != "0");
    Some((name, index.map_or(id.clone(), |index| format!("{id}[{index}]"))))
}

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

    /// The address in `TILECACHE_SOCKET`. The default is an abstract socket for each user, protocol
    /// version and batch job. Outside a batch job, each container has its own.
    pub fn from_env() -> Self {
        if let Some(socket) = std::env::var_os("TILECACHE_SOCKET").filter(|s| !s.is_empty()) {
            return Self::new(socket);
        }
        Self::for_user(&match batch_job() {
            // A PBS id ends with its server's name, which could make the address too long.
            Some((_, id)) if id.len() > 48 => format!("job-{:016x}", hash(id)),
            Some((_, id)) => format!("job-{id}"),
            None => format!("{:016x}", mounts_id()),
        })
    }

    /// The address for this container's processes, if the daemon at `self` sees other files.
    pub fn for_own_mounts(&self) -> Self {
        Self::for_user(&format!("{:016x}", hash((&self.0, mounts_id()))))
    }

    fn for_user(name: &str) -> Self {
        Self::new(format!("@tilecache-v{VERSION}-{}-{name}", nix::unistd::geteuid()))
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
