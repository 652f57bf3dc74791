//! What a daemon is started with, and what the environment asks of it.

use std::time::Duration;

use crate::size::parse_size;
use crate::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The settings of a running daemon. Its arena has them, so that clients can pass them on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The arena's budget in bytes.
    pub memory: u64,
    /// The decodes that could run at once when it started.
    pub threads: usize,
    /// Whether that number was asked for. If not, it grows with the clients' CPUs.
    pub has_fixed_threads: bool,
    /// The budget in bytes for keeping files open that are slow to open.
    pub file_memory: u64,
}

/// `TILECACHE_MEMORY`.
pub fn memory_from_env() -> Result<Option<u64>> {
    variable("TILECACHE_MEMORY", parse_size)
}

/// `TILECACHE_FILE_MEMORY`.
pub fn file_memory_from_env() -> Result<Option<u64>> {
    variable("TILECACHE_FILE_MEMORY", parse_size)
}

/// `TILECACHE_THREADS`.
pub fn threads_from_env() -> Result<Option<usize>> {
    variable("TILECACHE_THREADS", |text| {
        let invalid = |_| Error::invalid(format!("{text:?} is not a number of threads"));
        text.trim().parse().map_err(invalid)
    })
}

/// Whether a variable's value turns its switch on.
pub fn is_on(value: &str) -> bool {
    !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off")
}

/// `TILECACHE_TIMEOUT`, or a minute.
pub fn timeout_from_env() -> Result<Duration> {
    let given = variable("TILECACHE_TIMEOUT", |text| {
        let seconds = text.trim().parse().ok();
        let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let invalid = || Error::invalid(format!("{text:?} is not a positive number of seconds"));
        timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(invalid)
    });
    Ok(given?.unwrap_or(DEFAULT_TIMEOUT))
}

fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    match std::env::var_os(name).filter(|text| !text.is_empty()) {
        Some(text) => parse(&text.to_string_lossy()).map(Some).map_err(|error| error.at(name)),
        None => Ok(None),
    }
}
