//! Formats the daemon's counters as Prometheus metrics.

use std::fmt::Write;

use tilecache_client::Stats;

pub fn metrics(now: &Stats) -> String {
    let disk_written = now.disk_written_bytes as f64;
    let metrics = [
        ("hits_total", now.hits as f64, "Tile lookups that found the tile in the arena."),
        ("misses_total", now.misses as f64, "Tile lookups that waited for the daemon."),
        ("patches_total", now.patches as f64, "Patches read."),
        ("tiles_decoded_total", now.tiles_decoded as f64, "Tiles written to the arena."),
        ("chunks_decoded_total", now.chunks_decoded as f64, "Whole or partial chunk decodes."),
        ("evictions_total", now.evictions as f64, "Tiles evicted from the arena to make room."),
        ("tiles_reloaded_total", now.tiles_reloaded as f64, "Evicted tiles decoded again."),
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
