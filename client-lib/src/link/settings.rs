//! The daemon's budgets and threads: what a job asks for, and what it was given.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use tilecache_protocol::address::Address;
use tilecache_protocol::arena::Arena;
use tilecache_protocol::settings::{
    Settings, file_memory_from_env, memory_from_env, threads_from_env,
};
use tilecache_protocol::size::format_size;

/// What the environment asks for. A value that cannot be read is reported when a daemon starts.
#[derive(Clone, Copy, PartialEq)]
struct Asked {
    memory: Option<u64>,
    threads: Option<usize>,
    file_memory: Option<u64>,
}

impl Asked {
    fn now() -> Self {
        Self {
            memory: memory_from_env().ok().flatten(),
            threads: threads_from_env().ok().flatten(),
            file_memory: file_memory_from_env().ok().flatten(),
        }
    }
}

/// The settings of the last daemon, for its successor. Zero stands for none. Forked children
/// inherit them, so they are not behind a lock.
pub struct Remembered {
    asked: Asked,
    memory: AtomicU64,
    threads: AtomicUsize,
    file_memory: AtomicU64,
}

impl Remembered {
    pub fn new() -> Self {
        Self {
            asked: Asked::now(),
            memory: AtomicU64::new(0),
            threads: AtomicUsize::new(0),
            file_memory: AtomicU64::new(0),
        }
    }

    pub fn set(&self, Settings { memory, threads, has_fixed_threads, file_memory }: Settings) {
        self.file_memory.store(file_memory, Relaxed);
        self.memory.store(memory, Relaxed);
        self.threads.store(if has_fixed_threads { threads } else { 0 }, Relaxed);
    }

    pub fn clear(&self) {
        self.set(Settings { memory: 0, threads: 0, has_fixed_threads: false, file_memory: 0 });
    }

    /// Those for `tilecache serve`. A variable that was changed since the client connected wins.
    pub fn arguments(&self) -> Vec<String> {
        let asked = Asked::now();
        let mut arguments = Vec::new();
        if let memory @ 1.. = self.memory.load(Relaxed)
            && asked.memory == self.asked.memory
        {
            arguments.push(format!("--memory={memory}"));
        }
        if let threads @ 1.. = self.threads.load(Relaxed)
            && asked.threads == self.asked.threads
        {
            arguments.push(format!("--threads={threads}"));
        }
        if let memory @ 1.. = self.file_memory.load(Relaxed)
            && asked.file_memory == self.asked.file_memory
        {
            arguments.push(format!("--file-memory={memory}"));
        }
        arguments
    }
}

/// Says so if the environment asks for something else than the running daemon has.
pub fn mismatch(address: &Address, running: Settings) -> Option<String> {
    let asked = Asked::now();
    let slots = |memory: u64| Arena::slots_within(memory as usize);
    let mut differences = Vec::new();
    if let Some(memory) = asked.memory.filter(|&memory| slots(memory) != slots(running.memory)) {
        differences.push(format!(
            "a memory budget of {}, not the {} of TILECACHE_MEMORY",
            format_size(running.memory),
            format_size(memory)
        ));
    }
    if let Some(threads) = asked.threads.filter(|&threads| threads != running.threads) {
        differences
            .push(format!("{} threads, not the {threads} of TILECACHE_THREADS", running.threads));
    }
    if let Some(memory) = asked.file_memory.filter(|&memory| memory != running.file_memory) {
        differences.push(format!(
            "{} for open files, not the {} of TILECACHE_FILE_MEMORY",
            format_size(running.file_memory),
            format_size(memory)
        ));
    }
    if differences.is_empty() || address.is_private() {
        return None;
    }
    Some(format!(
        "the daemon on {address} was running already, and has {}: end it with `tilecache stop`, or give this job a TILECACHE_SOCKET of its own",
        differences.join(", and ")
    ))
}
