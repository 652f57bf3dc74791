//! The daemon's counters.

use serde::{Deserialize, Serialize};

/// A snapshot of the daemon. Totals count from its start; field names are the JSON names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Tile lookups that the arena answered.
    pub hits: u64,
    /// Tile lookups that had to wait for the daemon.
    pub misses: u64,
    /// Regions and patches read.
    pub patches: u64,
    /// Tiles, whole or partial, written to the arena.
    pub tiles_decoded: u64,
    /// Chunks decoded, whole or in part.
    pub chunks_decoded: u64,
    /// Tiles dropped to make room.
    pub evictions: u64,
    /// Decodes and opens that failed.
    pub errors: u64,
    /// Pins held now.
    pub pinned: u64,
    /// Clients connected now, the one that asks included.
    pub clients: u64,
    /// Decodes waiting or running now.
    pub queued: u64,
    /// Slots in the arena.
    pub slots: u64,
    /// Slots that hold a tile.
    pub slots_used: u64,
    /// Slots that cannot be reused now: pinned, waiting to be copied, or being written.
    pub slots_held: u64,
    /// The arena's size.
    pub arena_bytes: u64,
    /// Files that the daemon knows.
    pub images: u64,
    /// Those of them that it keeps open.
    pub images_open: u64,
    /// The memory of the open files that are slow to open, such as OpenSlide's.
    pub file_bytes: u64,
    /// The budget for that.
    pub file_memory: u64,
    /// How often such a file was opened again, since there had been no room to keep it open.
    pub reopens: u64,
    /// Requests to servers, retries included.
    pub remote_requests: u64,
    /// The bytes that they brought.
    pub remote_bytes: u64,
    /// Requests that were made again after a failure.
    pub remote_retries: u64,
    /// Ranges that the disk cache had.
    pub disk_hits: u64,
    /// Their bytes.
    pub disk_hit_bytes: u64,
    /// Bytes that were added to the disk cache.
    pub disk_written_bytes: u64,
    /// The folder of the disk cache. If jobs name several, it is the last that a file was opened with.
    pub disk: Option<String>,
    /// About the bytes in it, when this daemon last added to it.
    pub disk_bytes: u64,
    /// Its budget.
    pub disk_size: u64,
    /// The folders whose files it keeps too.
    pub disk_mounts: Vec<String>,
    /// Why it was turned off.
    pub disk_error: Option<String>,
    /// Decodes that may run at once.
    pub threads: u64,
    /// Time spent decoding, summed over threads.
    pub decode_seconds: f64,
    /// Time spent waiting for storage, summed over threads.
    pub storage_seconds: f64,
    /// The median time from a miss to its tile, over recent misses.
    pub miss_seconds_p50: f64,
    /// Its 90th percentile.
    pub miss_seconds_p90: f64,
    /// Its 99th percentile.
    pub miss_seconds_p99: f64,
    /// The time from a miss to its tile, summed over all misses that were timed.
    pub miss_seconds_sum: f64,
    /// Their number.
    pub miss_seconds_count: u64,
    /// Time since the daemon started.
    pub uptime_seconds: f64,
    /// The daemon's process id.
    pub pid: u32,
    /// Where a daemon that a client started keeps its log.
    pub log: Option<String>,
}

impl Stats {
    /// Whether [`reopens`](Self::reopens) are for want of file memory, rather than of descriptors.
    pub fn lacks_file_memory(&self) -> bool {
        self.file_bytes > self.file_memory / 2
    }
}
