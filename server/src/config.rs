//! A daemon's settings.

use std::path::PathBuf;
use std::time::Duration;

use tilecache_protocol::address::Address;
use tilecache_protocol::arena::{Arena, MIN_SLOTS};
use tilecache_protocol::environment::{DISK_VARIABLES, JobEnvironment};
use tilecache_protocol::limits::Limits;
use tilecache_protocol::settings::{
    DaemonSettings, file_memory_from_env, memory_from_env, threads_from_env,
};
use tilecache_protocol::size::format_size;
use tilecache_protocol::{Error, Result, cpus};

const MIN_DEFAULT_MEMORY: u64 = 1 << 30;
/// With 128 CPUs, the half of the arena that is for look-ahead then holds five batches of 64
/// downscaled patches for each of 8 ranks. Each decoder may keep 8 MiB of buffers.
const DEFAULT_MEMORY_PER_CPU: u64 = 64 << 20;
/// Enough for about 400 large slides in OpenSlide. The budget is a limit, and is not preallocated.
const DEFAULT_FILE_MEMORY: u64 = 4 << 30;
/// The minimum memory that the daemon needs outside the arena, in bytes.
const MIN_OVERHEAD: u64 = 96 << 20;

/// A daemon's settings. A field that is `None` falls back to the environment, or to a default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The socket address to listen on.
    pub address: Address,
    /// The arena's size in bytes. Defaults to `TILECACHE_MEMORY`, or to 64 MiB for each thread, or
    /// each CPU of the cgroup, but at least 1 GiB, within a quarter of the memory limit.
    pub memory: Option<u64>,
    /// The number of concurrent decodes. Defaults to `TILECACHE_THREADS`, or to the clients' CPUs.
    pub threads: Option<usize>,
    /// The bytes that files which are slow to open may use while they stay open. Defaults to
    /// `TILECACHE_FILE_MEMORY`, or to 4 GiB but at most a quarter of the memory outside the arena.
    pub file_memory: Option<u64>,
    /// The disk cache's folder, for jobs that set none. Defaults to `TILECACHE_DISK`.
    pub disk: Option<PathBuf>,
    /// The disk cache's size in bytes. Defaults to `TILECACHE_DISK_SIZE`, or a tenth of the disk.
    pub disk_size: Option<u64>,
    /// The daemon exits once it has had no client for this long.
    pub idle_exit: Option<Duration>,
    /// The location of the daemon's log, which `tilecache stats` reports.
    pub log: Option<String>,
}

impl Config {
    /// Default settings for a daemon at `address`.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            memory: None,
            threads: None,
            file_memory: None,
            disk: None,
            disk_size: None,
            idle_exit: None,
            log: None,
        }
    }

    /// Default settings, with a unique socket address.
    pub fn private() -> Self {
        Self::new(Address::private())
    }

    /// The settings that a daemon would start with. Fails if they are invalid or do not fit.
    pub fn settings(&self) -> Result<DaemonSettings> {
        let fixed = match self.threads {
            None => threads_from_env()?,
            given => given,
        };
        if let Some(threads @ (0 | 1025..)) = fixed {
            return Err(Error::invalid(format!("threads must be 1 to 1024, not {threads}")));
        }
        let memory = self.budget(fixed)?;
        let threads = fixed.unwrap_or_else(cpus::count);
        let headroom = Limits::find().memory().saturating_sub(memory);
        let file_memory = match self.file_memory {
            Some(file_memory) => file_memory,
            None => file_memory_from_env()?.unwrap_or(DEFAULT_FILE_MEMORY.min(headroom / 4)),
        };
        Ok(DaemonSettings { memory, threads, has_fixed_threads: fixed.is_some(), file_memory })
    }

    /// The disk cache settings for jobs that set none.
    pub(crate) fn disk_defaults(&self) -> JobEnvironment {
        let mut defaults = JobEnvironment::for_disk();
        let folder = self.disk.as_ref().map(|folder| folder.display().to_string());
        let size = self.disk_size.map(|size| size.to_string());
        for (name, value) in DISK_VARIABLES.into_iter().zip([folder, size]) {
            defaults.variables.extend(value.map(|value| (name.into(), value)));
        }
        defaults
    }

    fn budget(&self, threads: Option<usize>) -> Result<u64> {
        let limit = Limits::find().memory();
        let memory = match self.memory {
            Some(memory) => memory,
            None => memory_from_env()?.unwrap_or_else(|| {
                default_budget(threads.unwrap_or_else(cpus::count_in_cgroup), limit)
            }),
        };
        let budget = format_size(memory);
        if memory.saturating_add(MIN_OVERHEAD.min(limit / 2)) > limit {
            let limit = format_size(limit);
            return Err(Error::invalid(format!(
                "a memory budget of {budget} does not fit in the memory limit of {limit}: \
                 lower --memory or TILECACHE_MEMORY"
            )));
        }
        if Arena::slots_for_budget(memory as usize) < MIN_SLOTS {
            let minimum = format_size(Arena::bytes_for(MIN_SLOTS) as u64);
            return Err(Error::invalid(format!(
                "a memory budget of {budget} is too small: the minimum is {minimum}"
            )));
        }
        Ok(memory)
    }
}

fn default_budget(cpus: usize, limit: u64) -> u64 {
    (cpus as u64 * DEFAULT_MEMORY_PER_CPU).max(MIN_DEFAULT_MEMORY).min(limit / 4)
}

/// The memory budget for all fetches and decodes in flight, given an arena of `budget` bytes.
pub(crate) fn working_bytes(budget: u64) -> u64 {
    let headroom = Limits::find().memory().saturating_sub(budget) / 2;
    (budget / 4).max(192 << 20).min(headroom.max(32 << 20))
}

#[cfg(test)]
mod tests {
    use super::default_budget;

    #[test]
    fn the_default_budget_grows_with_the_cpus_within_the_limit() {
        let gibibytes =
            |cpus, limit: u64| default_budget(cpus, limit << 30) as f64 / f64::from(1 << 30);
        assert_eq!([2, 16, 24, 128].map(|cpus| gibibytes(cpus, 512)), [1.0, 1.0, 1.5, 8.0]);
        assert_eq!([gibibytes(128, 16), gibibytes(2, 2)], [4.0, 0.5]);
    }
}
