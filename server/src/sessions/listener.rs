//! The listening socket. When several daemons start at once, only one succeeds in `bind`.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use tilecache_protocol::address::Address;
use tilecache_protocol::fork::CloseOnFork;
use tilecache_protocol::{Error, ErrorKind, Result};

pub struct Listener {
    pub socket: CloseOnFork<UnixListener>,
    /// The path and inode of the socket file. `None` for an abstract socket.
    file: Option<(PathBuf, u64)>,
}

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    Ok(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?)
}

/// Keeps one daemon from removing a socket that another has just bound, and leaves no lock file.
fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    for _ in 0..400 {
        if !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Some(folder)
}

fn remove_stale_socket(path: &Path, target: &UnixAddr) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.file_type().is_socket() => {
            Err(io::Error::other("it exists, and is not a socket"))
        }
        Ok(_) if socket::connect(new_socket()?.as_raw_fd(), target) == Err(Errno::ECONNREFUSED) => {
            fs::remove_file(path)
        }
        _ => Ok(()),
    }
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self> {
        let target = address.to_socket()?;
        let bind = || {
            let _lock = address.path().and_then(lock_folder);
            address.path().map_or(Ok(()), |path| remove_stale_socket(path, &target))?;
            let socket = CloseOnFork::create(|| new_socket().map(UnixListener::from))?;
            socket::bind(socket.as_raw_fd(), &target)?;
            let mut listener = Self { socket, file: None };
            if let Some(path) = address.path() {
                listener.file = Some((path.into(), fs::metadata(path)?.ino()));
                // Setting the mode this late is safe, because nobody can connect before `listen`.
                fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
            }
            socket::listen(&*listener.socket, Backlog::MAXCONN)?;
            Ok(listener)
        };
        bind().map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                Error::new(ErrorKind::Daemon, format!("a daemon is already running on {address}"))
            }
            _ => Error::io(format_args!("listen on {address}"), error),
        })
    }

    pub fn accept(&self) -> io::Result<CloseOnFork<UnixStream>> {
        let socket = CloseOnFork::create(|| Ok(self.socket.accept()?.0))?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((path, inode)) = &self.file
            && fs::metadata(path).is_ok_and(|found| found.ino() == *inode)
        {
            let _ = fs::remove_file(path);
        }
    }
}
