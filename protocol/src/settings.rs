//! A daemon's settings, and the environment variables that configure them.

use std::path::PathBuf;
use std::time::Duration;

use crate::size::parse_size;
use crate::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A daemon's settings, stored in the arena so that a client can start a replacement with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DaemonSettings {
    /// The arena's budget in bytes.
    pub memory: u64,
    /// The maximum number of concurrent decodes when the daemon started.
    pub threads: usize,
    /// Whether `threads` was set explicitly. If not, the limit grows with the clients' CPUs.
    pub has_fixed_threads: bool,
    /// The memory budget in bytes for keeping slow-to-open files open.
    pub file_memory: u64,
}

/// The arena's budget in bytes from `TILECACHE_MEMORY`, if set.
pub fn memory_from_env() -> Result<Option<u64>> {
    variable("TILECACHE_MEMORY", parse_size)
}

/// The budget in bytes for open files from `TILECACHE_FILE_MEMORY`, if set.
pub fn file_memory_from_env() -> Result<Option<u64>> {
    variable("TILECACHE_FILE_MEMORY", parse_size)
}

/// The maximum number of concurrent decodes from `TILECACHE_THREADS`, if set.
pub fn threads_from_env() -> Result<Option<usize>> {
    variable("TILECACHE_THREADS", |text| {
        let invalid = |_| Error::invalid(format!("{text:?} is not a number of threads"));
        text.trim().parse().map_err(invalid)
    })
}

/// Parses a boolean environment variable: any value but `0`, `false`, `no` or `off` is true.
pub fn is_truthy(value: &str) -> bool {
    !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off")
}

/// The timeout from `TILECACHE_TIMEOUT`, or 60 s by default.
pub fn timeout_from_env() -> Result<Duration> {
    let given = variable("TILECACHE_TIMEOUT", |text| {
        let seconds = text.trim().parse().ok();
        let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let invalid = || Error::invalid(format!("{text:?} is not a positive number of seconds"));
        timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(invalid)
    });
    Ok(given?.unwrap_or(DEFAULT_TIMEOUT))
}

/// The folder that the variable `name` gives for a cache on disk, or else the user's cache folder.
pub fn cache_folder(name: &str) -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let home = || folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    folder(name).or_else(|| Some(home()?.join("tilecache")))
}

/// The size in bytes that the variable `name` gives, if it is set.
pub fn size_from_env(name: &str) -> Result<Option<u64>> {
    variable(name, parse_size)
}

fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    match std::env::var_os(name).filter(|text| !text.is_empty()) {
        Some(text) => parse(&text.to_string_lossy()).map(Some).map_err(|error| error.at(name)),
        None => Ok(None),
    }
}
