//! Starts a daemon when nobody listens.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tilecache_protocol::address::Address;
use tilecache_protocol::environment::is_the_jobs_own;
use tilecache_protocol::fork::ProcessLocal;
use tilecache_protocol::{Error, ErrorKind, install};

use super::wait::{Deadline, LinkResult};

/// The command that was installed with this library, else the one on `PATH`.
fn program() -> PathBuf {
    if let Some(program) = std::env::var_os("TILECACHE_PROGRAM") {
        return program.into();
    }
    let mut beside = install::folders()
        .into_iter()
        .flat_map(|folder| [folder.join("tilecache"), folder.join("bin/tilecache")]);
    beside.find(|path| path.is_file()).unwrap_or_else(|| "tilecache".into())
}

/// Returns once a daemon listens at `address`, be it this one or a rival's.
pub fn start(address: &Address, settings: &[String], deadline: &mut Deadline) -> LinkResult<()> {
    let program = program();
    let failed = |cause: &str| {
        Error::new(ErrorKind::Daemon, format!("cannot start a daemon on {address}: {cause}"))
    };
    let mut command = Command::new(&program);
    // Keys go with each question, and have no place in a process that other jobs share.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(is_the_jobs_own) {
            command.env_remove(name);
        }
    }
    let mut child = command
        .args(["serve", "--detach", "--socket"])
        .arg(address.as_os_str())
        .args(settings)
        // Other jobs share the daemon, so each one names its library in its calls instead.
        .env_remove("TILECACHE_OPENSLIDE")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| {
            failed(&format!(
                "cannot run {}: {error}; put `tilecache` on PATH, or name it in TILECACHE_PROGRAM",
                program.display()
            ))
        })?;
    // This process ends at once. The daemon that it forks writes one line: empty, or its error.
    let pipe = child.stderr.take().map(std::os::fd::OwnedFd::from);
    let _ = child.wait();
    let pipe = ProcessLocal::create(|| {
        pipe.map(std::fs::File::from).ok_or(std::io::ErrorKind::BrokenPipe.into())
    });
    let pipe = pipe.map_err(|error| failed(&error.to_string()))?;
    let mut said = Vec::new();
    let mut bytes = [0; 1024];
    while !said.contains(&b'\n') {
        if deadline.readable(&*pipe)? {
            match (&*pipe).read(&mut bytes) {
                Ok(count @ 1..) => said.extend_from_slice(&bytes[..count]),
                _ => return Err(failed("it exited without a word").into()),
            }
        }
    }
    match String::from_utf8_lossy(&said).trim() {
        "" => Ok(()),
        complaint => Err(failed(complaint.trim_start_matches("error: ")).into()),
    }
}
