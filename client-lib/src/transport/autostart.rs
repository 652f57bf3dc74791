//! Starts a daemon when none is listening.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tilecache_protocol::address::Address;
use tilecache_protocol::environment::is_job_variable;
use tilecache_protocol::fork::CloseOnFork;
use tilecache_protocol::{Error, ErrorKind, cpus, install};

use super::wait::{Deadline, TransportResult};

/// Finds the `tilecache` command: in `TILECACHE_PROGRAM`, beside this library, or else on `PATH`.
fn program() -> PathBuf {
    if let Some(program) = std::env::var_os("TILECACHE_PROGRAM") {
        return program.into();
    }
    let paths_in = |folder: PathBuf| [folder.join("tilecache"), folder.join("bin/tilecache")];
    let mut candidates = install::folders().into_iter().flat_map(paths_in);
    candidates.find(|path| path.is_file()).unwrap_or_else(|| "tilecache".into())
}

/// Starts a daemon, and returns once it, or one that won the race to bind, listens at `address`.
pub fn start(
    address: &Address,
    settings: &[String],
    deadline: &mut Deadline,
) -> TransportResult<()> {
    let program = program();
    let failed = |cause: &str| {
        Error::new(ErrorKind::Daemon, format!("cannot start a daemon on {address}: {cause}"))
    };
    let mut command = Command::new(&program);
    // Other jobs share the daemon, so it must not inherit credentials. Each query carries them.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(is_job_variable) {
            command.env_remove(name);
        }
    }
    command
        .args(["serve", "--detach", "--socket"])
        .arg(address.as_os_str())
        .args(settings)
        // Jobs may use different OpenSlide libraries, so each query names its own.
        .env_remove("TILECACHE_OPENSLIDE")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut child = cpus::unbound(|| command.spawn()).map_err(|error| {
        failed(&format!(
            "cannot run {}: {error}; put `tilecache` on PATH, or name it in TILECACHE_PROGRAM",
            program.display()
        ))
    })?;
    // The child forks the daemon and exits. The daemon writes one line: empty, or its error.
    let pipe = child.stderr.take().map(std::os::fd::OwnedFd::from);
    let _ = child.wait();
    let pipe = CloseOnFork::create(|| {
        pipe.map(std::fs::File::from).ok_or(std::io::ErrorKind::BrokenPipe.into())
    });
    let pipe = pipe.map_err(|error| failed(&error.to_string()))?;
    let mut output = Vec::new();
    let mut bytes = [0; 1024];
    while !output.contains(&b'\n') {
        if deadline.poll_readable(&*pipe)? {
            match (&*pipe).read(&mut bytes) {
                Ok(count @ 1..) => output.extend_from_slice(&bytes[..count]),
                _ => return Err(failed("it exited without an error message").into()),
            }
        }
    }
    match String::from_utf8_lossy(&output).trim() {
        "" => Ok(()),
        message => Err(failed(message.trim_start_matches("error: ")).into()),
    }
}
