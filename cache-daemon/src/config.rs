//! A daemon's settings.

use std::time::Duration;

use tilecache_protocol::address::Address;
use tilecache_protocol::arena::{Arena, MIN_SLOTS};
use tilecache_protocol::{Error, Result};

use crate::machine;

const DEFAULT_MEMORY: u64 = 1 << 30;
/// What the daemon needs beside the arena.
const OVERHEAD: u64 = 96 << 20;
const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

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
    /// Exit after this long without a client.
    pub idle_exit: Option<Duration>,
    /// Where the log is, for `stats` to tell.
    pub log: Option<String>,
}

impl Config {
    /// Default settings for a daemon at `address`.
    pub fn new(address: Address) -> Self {
        Self { address, memory: None, threads: None, idle_exit: None, log: None }
    }

    /// Default settings on a socket that no other daemon has.
    pub fn private() -> Self {
        Self::new(Address::new(format!("@tilecache-private-{:016x}", tilecache_protocol::random())))
    }

    pub(crate) fn slots(&self) -> Result<usize> {
        let limit = machine::memory_limit();
        let memory = match self.memory {
            Some(memory) => memory,
            None => {
                variable("TILECACHE_MEMORY", parse_size)?.unwrap_or(DEFAULT_MEMORY.min(limit / 4))
            }
        };
        if memory.saturating_add(OVERHEAD.min(limit / 2)) > limit {
            let (memory, limit) = (format_size(memory), format_size(limit));
            return Err(Error::invalid(format!(
                "a memory budget of {memory} does not fit in the memory limit of {limit}: lower --memory or TILECACHE_MEMORY"
            )));
        }
        match Arena::slots_within(memory as usize) {
            slots @ MIN_SLOTS.. => Ok(slots),
            _ => {
                let (memory, least) =
                    (format_size(memory), format_size(Arena::bytes_for(MIN_SLOTS) as u64));
                Err(Error::invalid(format!(
                    "a memory budget of {memory} is too small: the least is {least}"
                )))
            }
        }
    }

    pub(crate) fn fixed_threads(&self) -> Result<Option<usize>> {
        let parse = |text: &str| {
            text.trim()
                .parse()
                .map_err(|_| Error::invalid(format!("{text:?} is not a number of threads")))
        };
        match self
            .threads
            .map_or_else(|| variable("TILECACHE_THREADS", parse), |threads| Ok(Some(threads)))?
        {
            Some(threads @ (0 | 1025..)) => {
                Err(Error::invalid(format!("threads must be 1 to 1024, not {threads}")))
            }
            threads => Ok(threads),
        }
    }
}

fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty());
    text.map(|text| {
        parse(&text.to_string_lossy()).map_err(|error| Error::invalid(format!("{name}: {error}")))
    })
    .transpose()
}

/// Reads a size such as `4G`, `4GiB`, `1.5 gb` or `1048576`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower
        .split_at(lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len()));
    let power = match unit.trim().as_bytes() {
        [] | b"b" => Some(0),
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            b"kmgt".iter().position(|p| p == prefix).map(|p| p + 1)
        }
        _ => None,
    };
    let bytes = number
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power as i32));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a size: write it like 512MiB, 4G or 1.5 GB"))
    })
}

/// Writes a size for people.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["4G", "4GiB", "4 gb", " 4Gi ", "4096m", "4294967296", "0.00390625TB"] {
            assert_eq!(parse_size(text), Ok(4 << 30), "{text}");
        }
        for text in ["", "G", "-4G", "4 gigs", "1,5G", "4GG", "1.2.3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!([0, 1536, 4 << 30].map(format_size), ["0 B", "1.5 KiB", "4 GiB"]);
    }
}
