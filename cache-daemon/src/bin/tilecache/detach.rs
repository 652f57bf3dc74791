//! Daemonises the process, to separate it from the client that started it.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io::{self, Stderr, Write};
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{self, ForkResult};
use tilecache_client::Error;

/// An in-memory log is emptied when it exceeds this size.
const MAX_MEMORY_LOG_BYTES: i64 = 1 << 20;

pub struct Detached {
    /// The pipe on which the client waits to hear whether the daemon started.
    status_pipe: File,
    pub log_path: String,
    pub log_is_in_memory: bool,
}

/// Forks, and continues in the child with a new session, none of the client's file descriptors, and
/// standard error redirected to a log. Call this before starting any thread or opening any file.
pub fn detach() -> io::Result<Detached> {
    // SAFETY: the process has only this thread.
    if let ForkResult::Parent { .. } = unsafe { unistd::fork() }? {
        std::process::exit(0);
    }
    unistd::setsid()?;
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let inherited: Vec<i32> =
        names.filter_map(|name| name.to_str()?.parse().ok()).filter(|&number| number > 2).collect();
    for descriptor in inherited {
        // SAFETY: nothing in this program owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    // By default the log is a memfd, so that no file is left behind.
    let configured_log = std::env::var_os("TILECACHE_LOG").map(std::path::absolute).transpose()?;
    let open_log = |path| OpenOptions::new().create(true).append(true).open(path);
    let log_error = |error| io::Error::other(format!("TILECACHE_LOG: {error}"));
    let log = match &configured_log {
        Some(path) => open_log(path).map_err(log_error)?,
        None => File::from(memfd_create("tilecache-log", MFdFlags::MFD_CLOEXEC)?),
    };
    fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    let status_pipe = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    unistd::dup2_stderr(&log)?;
    std::env::set_current_dir("/")?;
    let log_path = configured_log.as_ref().map_or_else(
        || format!("/proc/{}/fd/2", std::process::id()),
        |path| path.display().to_string(),
    );
    Ok(Detached { status_pipe, log_path, log_is_in_memory: configured_log.is_none() })
}

impl Detached {
    /// Tells the waiting client that it can connect, or why the daemon failed to start.
    pub fn report(mut self, failure: Option<&Error>) {
        let _ = writeln!(self.status_pipe, "{}", failure.map(Error::to_string).unwrap_or_default());
    }
}

pub fn log_writer(is_capped: bool) -> Stderr {
    if is_capped
        && nix::sys::stat::fstat(io::stderr()).is_ok_and(|log| log.st_size > MAX_MEMORY_LOG_BYTES)
    {
        let _ = unistd::ftruncate(io::stderr(), 0);
    }
    io::stderr()
}
