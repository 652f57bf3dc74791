//! The daemon's memory budgets and thread count: those that a job asks for, and those in effect.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use tilecache_protocol::address::Address;
use tilecache_protocol::arena::Arena;
use tilecache_protocol::settings::{
    DaemonSettings, file_memory_from_env, memory_from_env, threads_from_env,
};
use tilecache_protocol::size::format_size;

/// The settings in the environment. Invalid values are left for a starting daemon to report.
#[derive(Default)]
struct RequestedSettings {
    memory: Option<u64>,
    threads: Option<usize>,
    file_memory: Option<u64>,
}

impl RequestedSettings {
    fn from_env() -> Self {
        Self {
            memory: memory_from_env().ok().flatten(),
            threads: threads_from_env().ok().flatten(),
            file_memory: file_memory_from_env().ok().flatten(),
        }
    }
}

/// The last daemon's settings, used to restart it. Zero means unset. The fields are atomics because
/// a forked child could inherit a lock in the locked state.
#[derive(Default)]
pub struct LastSettings {
    requested: RequestedSettings,
    memory: AtomicU64,
    threads: AtomicUsize,
    file_memory: AtomicU64,
}

impl LastSettings {
    pub fn new() -> Self {
        Self { requested: RequestedSettings::from_env(), ..Self::default() }
    }

    pub fn set(&self, running: DaemonSettings) {
        let DaemonSettings { memory, threads, has_fixed_threads, file_memory } = running;
        self.file_memory.store(file_memory, Relaxed);
        self.memory.store(memory, Relaxed);
        self.threads.store(if has_fixed_threads { threads } else { 0 }, Relaxed);
    }

    pub fn clear(&self) {
        self.file_memory.store(0, Relaxed);
        self.memory.store(0, Relaxed);
        self.threads.store(0, Relaxed);
    }

    /// The flags for `tilecache serve`, except where a variable changed since the client connected.
    pub fn serve_arguments(&self) -> Vec<String> {
        let requested = RequestedSettings::from_env();
        let mut arguments = Vec::new();
        if let memory @ 1.. = self.memory.load(Relaxed)
            && requested.memory == self.requested.memory
        {
            arguments.push(format!("--memory={memory}"));
        }
        if let threads @ 1.. = self.threads.load(Relaxed)
            && requested.threads == self.requested.threads
        {
            arguments.push(format!("--threads={threads}"));
        }
        if let memory @ 1.. = self.file_memory.load(Relaxed)
            && requested.file_memory == self.requested.file_memory
        {
            arguments.push(format!("--file-memory={memory}"));
        }
        arguments
    }
}

/// Returns a warning if the running daemon's settings differ from those in the environment.
pub fn mismatch_warning(address: &Address, running: DaemonSettings) -> Option<String> {
    let requested = RequestedSettings::from_env();
    let slots = |memory: u64| Arena::slots_for_budget(memory as usize);
    let mut differences = Vec::new();
    if let Some(memory) = requested.memory.filter(|&memory| slots(memory) != slots(running.memory))
    {
        let [found, asked] = [running.memory, memory].map(format_size);
        differences
            .push(format!("a memory budget of {found}, not the {asked} of TILECACHE_MEMORY"));
    }
    if let Some(threads) = requested.threads.filter(|&threads| threads != running.threads) {
        differences
            .push(format!("{} threads, not the {threads} of TILECACHE_THREADS", running.threads));
    }
    if let Some(memory) = requested.file_memory.filter(|&memory| memory != running.file_memory) {
        let [found, asked] = [running.file_memory, memory].map(format_size);
        differences
            .push(format!("{found} for open files, not the {asked} of TILECACHE_FILE_MEMORY"));
    }
    if differences.is_empty() || address.is_private() {
        return None;
    }
    Some(format!(
        "the daemon on {address} was running already, and has {}: end it with `tilecache stop`, or give this job a TILECACHE_SOCKET of its own",
        differences.join(", and ")
    ))
}
