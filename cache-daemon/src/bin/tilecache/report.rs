//! Formats the daemon's counters as text, JSON or Prometheus metrics.

use std::fmt::{self, Write};

use serde_json::{Value, json};
use tilecache_client::Stats;
use tilecache_protocol::printable;
use tilecache_protocol::size::format_size;

/// Counters, and the rates since an earlier snapshot.
pub struct Report {
    now: Stats,
    patch_rate: f64,
    hit_rate: Option<f64>,
    /// The fraction of the decoders' time that was spent decoding.
    decoder_load: f64,
    /// The mean number of reads that were waiting for storage at any moment.
    storage_wait: f64,
    evicting: bool,
    reopens_per_patch: f64,
    /// Requests to remote servers per second.
    request_rate: f64,
    /// Bytes received from remote servers per second.
    byte_rate: f64,
}

fn fraction(part: u64, rest: u64) -> Option<f64> {
    (part > 0 || rest > 0).then(|| part as f64 / (part as f64 + rest as f64))
}

fn percent(fraction: Option<f64>) -> String {
    fraction.map_or_else(|| "-".into(), |fraction| format!("{:.0}%", 100.0 * fraction))
}

impl Report {
    pub fn new(now: Stats, earlier: &Stats) -> Self {
        let seconds = (now.uptime_seconds - earlier.uptime_seconds).max(1e-3);
        let increase = |counter: fn(&Stats) -> u64| counter(&now).saturating_sub(counter(earlier));
        let patches = increase(|stats| stats.patches) as f64;
        let busy_decoders = (now.decode_seconds - earlier.decode_seconds) / seconds;
        Self {
            patch_rate: patches / seconds,
            reopens_per_patch: increase(|stats| stats.reopens) as f64 / patches.max(1.0),
            request_rate: increase(|stats| stats.remote_requests) as f64 / seconds,
            byte_rate: increase(|stats| stats.remote_bytes) as f64 / seconds,
            hit_rate: fraction(increase(|stats| stats.hits), increase(|stats| stats.misses)),
            decoder_load: (busy_decoders / now.threads as f64).clamp(0.0, 1.0),
            storage_wait: ((now.storage_seconds - earlier.storage_seconds) / seconds).max(0.0),
            evicting: now.evictions > earlier.evictions,
            now,
        }
    }

    fn advice(&self) -> &'static str {
        let busy = self.decoder_load > 0.7;
        match self.hit_rate {
            // Reopening a slow-to-open slide takes at least as long as reading ten patches.
            Some(_) if self.reopens_per_patch > 0.02 && self.now.lacks_file_memory() => {
                "more file memory: slides are repeatedly reopened; raise TILECACHE_FILE_MEMORY"
            }
            Some(_) if self.reopens_per_patch > 0.02 => {
                "more descriptors: slides are repeatedly reopened; raise `ulimit -Hn`"
            }
            None if self.now.queued > 0 => "slow storage: reads are waiting, and none is finishing",
            None => "idle: nothing is being read",
            // Hits alongside evictions show that tiles are reused, so a larger arena would help.
            Some(0.25..0.95) if busy && self.evicting => {
                "more memory: tiles are reused but evicted; if that does not help, more cores"
            }
            Some(_) if busy => "more cores: the decoders are the limit",
            Some(_) if self.storage_wait > 0.5 && self.request_rate > 1.0 => {
                "slow server: decoders wait for requests; use PatchLoader, shuffle=\"blocks\" or TILECACHE_DISK"
            }
            Some(_) if self.storage_wait > 0.5 => {
                "slow storage: decoders wait for reads; use batches or PatchLoader, or a local disk"
            }
            Some(_) => {
                "the cache keeps up: if the GPU is idle, look at the transforms or add workers"
            }
        }
    }

    pub fn json(&self) -> Value {
        let mut all = json!(self.now);
        all["hit_rate"] = json!(self.hit_rate);
        all["patches_per_second"] = json!(self.patch_rate);
        all["decoder_load"] = json!(self.decoder_load);
        all["storage_wait"] = json!(self.storage_wait);
        all["advice"] = json!(self.advice());
        all
    }

    pub fn prometheus(&self) -> String {
        let now = &self.now;
        let disk_written = now.disk_written_bytes as f64;
        let metrics = [
            ("hits_total", now.hits as f64, "Tile lookups that found the tile in the arena."),
            ("misses_total", now.misses as f64, "Tile lookups that waited for the daemon."),
            ("patches_total", now.patches as f64, "Patches read."),
            ("tiles_decoded_total", now.tiles_decoded as f64, "Tiles written to the arena."),
            ("chunks_decoded_total", now.chunks_decoded as f64, "Whole or partial chunk decodes."),
            ("evictions_total", now.evictions as f64, "Tiles evicted from the arena to make room."),
            ("errors_total", now.errors as f64, "Tile decodes and file opens that failed."),
            ("reopens_total", now.reopens as f64, "Times that a slow-to-open file was reopened."),
            ("decode_seconds_total", now.decode_seconds, "Time spent decoding, over all threads."),
            ("storage_seconds_total", now.storage_seconds, "All threads' time waiting for I/O."),
            ("remote_requests_total", now.remote_requests as f64, "Requests to remote servers."),
            ("remote_bytes_total", now.remote_bytes as f64, "Bytes received from remote servers."),
            ("remote_retries_total", now.remote_retries as f64, "Retries of remote requests."),
            ("disk_hits_total", now.disk_hits as f64, "Byte ranges read from the disk cache."),
            ("disk_hit_bytes_total", now.disk_hit_bytes as f64, "Bytes read from the disk cache."),
            ("disk_written_bytes_total", disk_written, "Disk cache bytes written."),
            ("disk_bytes", now.disk_bytes as f64, "Bytes in the disk cache."),
            ("disk_size_bytes", now.disk_size as f64, "The disk cache's budget."),
            ("disk_failed", f64::from(now.disk_error.is_some()), "1 if the disk cache failed."),
            ("pinned", now.pinned as f64, "Pins held for zero-copy views."),
            ("clients", now.clients as f64, "Clients connected."),
            ("queued", now.queued as f64, "Decodes waiting or running."),
            ("slots", now.slots as f64, "Slots in the arena."),
            ("slots_used", now.slots_used as f64, "Slots that hold a tile."),
            ("slots_held", now.slots_held as f64, "Slots that cannot be reused now."),
            ("arena_bytes", now.arena_bytes as f64, "The arena's size."),
            ("images", now.images as f64, "Images that the daemon has a record of."),
            ("images_open", now.images_open as f64, "Images whose files are kept open."),
            ("file_bytes", now.file_bytes as f64, "Memory used to keep slow-to-open files open."),
            ("file_memory_bytes", now.file_memory as f64, "The budget for slow-to-open files."),
            ("threads", now.threads as f64, "The maximum number of concurrent decodes."),
            ("uptime_seconds", now.uptime_seconds, "Time since the daemon started."),
        ];
        let mut text = String::new();
        for (name, value, help) in metrics {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let name = format!("tilecache_{name}");
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}");
        }
        text += "# HELP tilecache_miss_seconds Time from a miss to its tile. Quantiles are of recent misses.\n# TYPE tilecache_miss_seconds summary";
        let latencies = [now.miss_seconds_p50, now.miss_seconds_p90, now.miss_seconds_p99];
        for (quantile, value) in [0.5, 0.9, 0.99].into_iter().zip(latencies) {
            let _ = write!(text, "\ntilecache_miss_seconds{{quantile=\"{quantile}\"}} {value}");
        }
        let _ = write!(text, "\ntilecache_miss_seconds_sum {}", now.miss_seconds_sum);
        let _ = write!(text, "\ntilecache_miss_seconds_count {}", now.miss_seconds_count);
        text
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let now = &self.now;
        let Stats { pid, uptime_seconds: uptime, images, hits, misses, .. } = *now;
        let others = now.clients.saturating_sub(1);
        writeln!(f, "daemon        pid {pid}, up {uptime:.0} s, {others} clients, {images} files")?;
        writeln!(f, "patches/s     {:.0} ({} in total)", self.patch_rate, now.patches)?;
        let [recent, total] = [self.hit_rate, fraction(hits, misses)].map(percent);
        writeln!(f, "hit rate      {recent} ({total} in total: {hits} hits, {misses} misses)")?;
        let load = percent(Some(self.decoder_load));
        writeln!(f, "decoder load  {load} of {} threads, {} queued", now.threads, now.queued)?;
        let (waiting, total) = (self.storage_wait, now.storage_seconds);
        writeln!(f, "storage wait  {waiting:.1} reads at a time ({total:.1} s in total)")?;
        let latencies = [now.miss_seconds_p50, now.miss_seconds_p90, now.miss_seconds_p99];
        let [p50, p90, p99] = latencies.map(|seconds| seconds * 1e3);
        writeln!(f, "miss latency  p50 {p50:.1} ms, p90 {p90:.1} ms, p99 {p99:.1} ms")?;
        let Stats { slots_used, slots, evictions, pinned, images_open, reopens, .. } = *now;
        let usage = format!("{}, {slots_used} of {slots} slots used", format_size(now.arena_bytes));
        writeln!(f, "arena         {usage}, {evictions} evictions, {pinned} pinned")?;
        let usage = format!("{} of {}", format_size(now.file_bytes), format_size(now.file_memory));
        writeln!(f, "open files    {images_open}, {usage} file memory used, {reopens} reopens")?;
        if now.remote_requests > 0 {
            let Stats { remote_requests: requests, remote_retries: retries, .. } = *now;
            let [rate, bytes] = [self.byte_rate as u64, now.remote_bytes].map(format_size);
            let totals = format!("{requests} requests, {bytes} and {retries} retries in total");
            writeln!(f, "servers       {:.0} requests/s, {rate}/s ({totals})", self.request_rate)?;
        }
        if let Some(error) = &now.disk_error {
            writeln!(f, "disk cache    off: {}", printable(error))?;
        } else if let Some(folder) = &now.disk {
            let [used, size] = [now.disk_bytes, now.disk_size].map(format_size);
            let hits =
                format!("{} hits that read {}", now.disk_hits, format_size(now.disk_hit_bytes));
            writeln!(f, "disk cache    {}, {used} of {size} used, {hits}", printable(folder))?;
        }
        writeln!(f, "errors        {}", now.errors)?;
        if let Some(log) = &now.log {
            writeln!(f, "log           {}", printable(log))?;
        }
        write!(f, "advice        {}", self.advice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_names_the_limit() {
        let cases = [
            (0, 0, 0.0, 0.0, "idle"),
            (1, 99, 1.9, 0.0, "more cores"),
            (50, 50, 1.9, 0.0, "more memory"),
            (1, 99, 0.2, 6.0, "slow storage"),
            (99, 1, 0.1, 0.0, "the cache keeps up"),
        ];
        for (hits, misses, decode_seconds, storage_seconds, advice) in cases {
            let mut now = Stats::default();
            (now.uptime_seconds, now.threads, now.evictions) = (1.0, 2, misses);
            (now.hits, now.misses, now.decode_seconds, now.storage_seconds) =
                (hits, misses, decode_seconds, storage_seconds);
            assert!(Report::new(now, &Stats::default()).advice().starts_with(advice), "{advice}");
        }
    }
}
