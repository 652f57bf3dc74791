//! A daemon's settings.

use std::path::PathBuf;
use std::time::Duration;

use tilecache_protocol::address::Address;
use tilecache_protocol::arena::{Arena, MIN_SLOTS};
use tilecache_protocol::environment::{DISK, Environment};
use tilecache_protocol::settings::{
    Settings, file_memory_from_env, memory_from_env, threads_from_env,
};
use tilecache_protocol::size::format_size;
use tilecache_protocol::{Error, Result};

use crate::machine;

const DEFAULT_MEMORY: u64 = 1 << 30;
/// Room for some 400 large slides in OpenSlide. Only what is used is taken.
const DEFAULT_FILE_MEMORY: u64 = 4 << 30;
/// The least that the daemon needs beside the arena.
const OVERHEAD: u64 = 96 << 20;

/// A daemon's settings. What is `None` comes from the environment, or has a default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where to listen.
    pub address: Address,
    /// The arena's budget in bytes. Else `TILECACHE_MEMORY`, else 1 GiB or a quarter of the limit.
    pub memory: Option<u64>,
    /// Decodes at once. Else `TILECACHE_THREADS`, else the CPUs that the clients may use.
    pub threads: Option<usize>,
    /// The budget in bytes for keeping files open that are slow to open. Else
    /// `TILECACHE_FILE_MEMORY`, else 4 GiB or a quarter of what the arena leaves of the limit.
    pub file_memory: Option<u64>,
    /// The disk cache's folder, for jobs that name none. Else `TILECACHE_DISK`.
    pub disk: Option<PathBuf>,
    /// Its budget in bytes. Else `TILECACHE_DISK_SIZE`, else a tenth of the disk.
    pub disk_size: Option<u64>,
    /// Exit after this long without a client.
    pub idle_exit: Option<Duration>,
    /// Where the log is, for `stats` to tell.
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

    /// Default settings on a socket that no other daemon has.
    pub fn private() -> Self {
        Self::new(Address::private())
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let memory = self.budget()?;
        let fixed = match self.threads {
            None => threads_from_env()?,
            given => given,
        };
        if let Some(threads @ (0 | 1025..)) = fixed {
            return Err(Error::invalid(format!("threads must be 1 to 1024, not {threads}")));
        }
        let threads = fixed.unwrap_or_else(machine::parallelism);
        let room = machine::memory_limit().saturating_sub(memory);
        let file_memory = match self.file_memory {
            Some(file_memory) => file_memory,
            None => file_memory_from_env()?.unwrap_or(DEFAULT_FILE_MEMORY.min(room / 4)),
        };
        Ok(Settings { memory, threads, has_fixed_threads: fixed.is_some(), file_memory })
    }

    /// The disk cache of jobs that name none.
    pub(crate) fn disk_defaults(&self) -> Environment {
        let mut defaults = Environment::for_disk();
        let folder = self.disk.as_ref().map(|folder| folder.display().to_string());
        let size = self.disk_size.map(|size| size.to_string());
        for (name, value) in DISK.into_iter().zip([folder, size]) {
            defaults.variables.extend(value.map(|value| (name.into(), value)));
        }
        defaults
    }

    fn budget(&self) -> Result<u64> {
        let limit = machine::memory_limit();
        let memory = match self.memory {
            Some(memory) => memory,
            None => memory_from_env()?.unwrap_or(DEFAULT_MEMORY.min(limit / 4)),
        };
        let budget = format_size(memory);
        if memory.saturating_add(OVERHEAD.min(limit / 2)) > limit {
            let limit = format_size(limit);
            return Err(Error::invalid(format!(
                "a memory budget of {budget} does not fit in the memory limit of {limit}: lower --memory or TILECACHE_MEMORY"
            )));
        }
        if Arena::slots_within(memory as usize) < MIN_SLOTS {
            let least = format_size(Arena::bytes_for(MIN_SLOTS) as u64);
            return Err(Error::invalid(format!(
                "a memory budget of {budget} is too small: the least is {least}"
            )));
        }
        Ok(memory)
    }
}

/// The memory that all fetches and decodes may take together, beside an arena of `budget`.
pub(crate) fn working_bytes(budget: u64) -> u64 {
    let room = machine::memory_limit().saturating_sub(budget) / 2;
    (budget / 4).max(192 << 20).min(room.max(32 << 20))
}
