//! The settings of a new daemon, the socket, and any daemon that listens on it.

use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, connect, socket};
use nix::unistd::{AccessFlags, access};
use tilecache_client::{Address, Client, ConnectOptions, Result};
use tilecache_protocol::address::batch_job;
use tilecache_protocol::settings::DaemonSettings;
use tilecache_protocol::size::format_size;
use tilecache_server::Config;

use super::finding::Finding;

/// A daemon that does not answer within this time is stopped or stuck.
const TIMEOUT: Duration = Duration::from_secs(3);

fn settings(address: &Address) -> Finding {
    match ConnectOptions::from_env().and_then(|_| Config::new(address.clone()).settings()) {
        Ok(DaemonSettings { memory, threads, file_memory, .. }) => {
            let [memory, files] = [memory, file_memory].map(format_size);
            Finding::new(
                "settings",
                format!("{memory} arena, {threads} threads, {files} file memory"),
            )
        }
        Err(error) => Finding::new("settings", "invalid").fail(error),
    }
}

fn is_listening(address: &Address) -> Result<bool> {
    let target = address.to_socket()?;
    let probe = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_NONBLOCK, None);
    let connected = probe.and_then(|probe| connect(probe.as_raw_fd(), &target));
    Ok(!matches!(connected, Err(Errno::ECONNREFUSED | Errno::ENOENT)))
}

fn socket_finding(address: &Address, is_listening: bool) -> Finding {
    let job = batch_job().map(|(name, id)| format!(", in the job {name}={id}"));
    let folder = address.path().and_then(|path| path.parent()).filter(|_| !is_listening);
    let is_unusable = folder.is_some_and(|folder| access(folder, AccessFlags::W_OK).is_err());
    Finding::new("socket", format!("{address}{}", job.unwrap_or_default())).fail_if(
        is_unusable,
        "its folder is missing or read-only: create it, or unset TILECACHE_SOCKET",
    )
}

fn running(mut options: ConnectOptions, address: Address) -> Result<Finding> {
    (options.address, options.timeout) = (address, TIMEOUT);
    (options.autostart, options.quiet) = (false, true);
    let client = Client::connect(options)?;
    let stats = client.stats()?;
    let (arena, others) = (format_size(stats.arena_bytes), stats.clients.saturating_sub(1));
    let mut value = format!(
        "pid {}, {arena} arena, {} threads, {others} clients, {} errors",
        stats.pid, stats.threads, stats.errors
    );
    value.extend(stats.log.map(|log| format!(", log {log}")));
    let warnings = [client.warning(), stats.disk_error.as_deref()].into_iter().flatten();
    Ok(warnings.fold(Finding::new("daemon", value), |finding, it| finding.warn_if(true, it)))
}

pub fn check(address: Address) -> Vec<Finding> {
    let settings = settings(&address);
    let is_listening = match is_listening(&address) {
        Ok(is_listening) => is_listening,
        Err(error) => return vec![settings, Finding::new("socket", address).fail(error)],
    };
    let socket = socket_finding(&address, is_listening);
    let daemon = ConnectOptions::from_env().and_then(|options| match is_listening {
        true => running(options, address),
        false => Ok(Finding::new("daemon", "not running").fail_if(
            !options.autostart,
            "TILECACHE_AUTOSTART keeps clients from starting one: run `tilecache serve`",
        )),
    });
    vec![
        settings,
        socket,
        daemon.unwrap_or_else(|error| Finding::new("daemon", "unusable").fail(error)),
    ]
}
