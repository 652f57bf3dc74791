//! The daemon's counters.

use serde::{Deserialize, Serialize};

/// A snapshot of the daemon's counters. Totals count from its start. JSON uses the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Tile lookups that found the tile in the arena.
    pub hits: u64,
    /// Tile lookups that had to wait for the daemon.
    pub misses: u64,
    /// Regions and patches read.
    pub patches: u64,
    /// Tiles, whole or partial, written to the arena.
    pub tiles_decoded: u64,
    /// Chunks decoded, whole or in part.
    pub chunks_decoded: u64,
    /// Tiles evicted from the arena to make room.
    pub evictions: u64,
    /// Tiles that were decoded again after their eviction, which a larger arena would have kept.
    pub tiles_reloaded: u64,
    /// Tile decodes and file opens that failed.
    pub errors: u64,
    /// Pins that clients currently hold for zero-copy views.
    pub pinned: u64,
    /// Clients currently connected, including the one that requested these counters.
    pub clients: u64,
    /// Decodes currently waiting or running.
    pub queued: u64,
    /// Slots in the arena.
    pub slots: u64,
    /// Slots that hold a tile.
    pub slots_used: u64,
    /// Slots that cannot be reused now: pinned, waiting to be copied, or being written.
    pub slots_held: u64,
    /// The arena's size in bytes.
    pub arena_bytes: u64,
    /// Images that the daemon has a record of, whether or not their files are open.
    pub images: u64,
    /// Images whose files the daemon currently keeps open.
    pub images_open: u64,
    /// Bytes of memory used to keep slow-to-open files open, such as those that OpenSlide reads.
    pub file_bytes: u64,
    /// The budget for `file_bytes`, in bytes.
    pub file_memory: u64,
    /// Times that a slow-to-open file was reopened because there had been no room to keep it open.
    pub reopens: u64,
    /// Requests to remote servers, including retries.
    pub remote_requests: u64,
    /// Bytes received from remote servers.
    pub remote_bytes: u64,
    /// Requests to remote servers that were retries after a failure.
    pub remote_retries: u64,
    /// Byte ranges that were read from the disk cache.
    pub disk_hits: u64,
    /// Bytes read from the disk cache.
    pub disk_hit_bytes: u64,
    /// Bytes written to the disk cache.
    pub disk_written_bytes: u64,
    /// The disk cache's folder. If jobs use several, the one with which a file was last opened.
    pub disk: Option<String>,
    /// The approximate number of bytes in the disk cache, as of this daemon's last write to it.
    pub disk_bytes: u64,
    /// The disk cache's budget in bytes.
    pub disk_size: u64,
    /// The mounted folders whose files are also cached on disk (`TILECACHE_DISK_MOUNTS`).
    pub disk_mounts: Vec<String>,
    /// The error that turned the disk cache off, if any.
    pub disk_error: Option<String>,
    /// The maximum number of decodes that run at once.
    pub threads: u64,
    /// Time spent decoding, summed over threads.
    pub decode_seconds: f64,
    /// Time spent waiting for storage, summed over threads.
    pub storage_seconds: f64,
    /// The median miss latency (the time from a miss until its tile is ready), over recent misses.
    pub miss_seconds_p50: f64,
    /// The 90th percentile of miss latency, over recent misses.
    pub miss_seconds_p90: f64,
    /// The 99th percentile of miss latency, over recent misses.
    pub miss_seconds_p99: f64,
    /// The total latency of all misses that were timed.
    pub miss_seconds_sum: f64,
    /// The number of misses in `miss_seconds_sum`.
    pub miss_seconds_count: u64,
    /// Time since the daemon started.
    pub uptime_seconds: f64,
    /// The daemon's process id.
    pub pid: u32,
    /// The path of the daemon's log. Set only if a client started the daemon.
    pub log: Option<String>,
}

impl Stats {
    /// Whether [`reopens`](Self::reopens) are more likely due to the file memory budget than to the
    /// limit on file descriptors.
    pub fn lacks_file_memory(&self) -> bool {
        self.file_bytes > self.file_memory / 2
    }
}
