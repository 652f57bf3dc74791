//! Formats a measurement as text or JSON.

use std::fmt;

use serde_json::{Value, json};
use tilecache_client::{Shares, Stats};
use tilecache_protocol::printable;
use tilecache_protocol::size::format_size;

use super::advice::advice;
use super::window::{Window, fraction};

/// The text lists at most this many readers: those that spend the most time in the library.
const MAX_LISTED_READERS: usize = 8;

pub struct Report(pub Window);

fn percent(fraction: Option<f64>) -> String {
    fraction.map_or_else(|| "-".into(), |fraction| format!("{:.0}%", 100.0 * fraction))
}

fn describe(Shares { storage, decoders, copying, outside }: Shares) -> String {
    let [storage, decoders, copying, outside] =
        [storage, decoders, copying, outside].map(|share| percent(Some(share)));
    format!(
        "{storage} storage, {decoders} decoders, {copying} copying and transforms, {outside} outside the library"
    )
}

impl Report {
    pub fn json(&self) -> Value {
        let Self(window @ Window { after: now, .. }) = self;
        let seconds = now.uptime_seconds.max(1e-3);
        let mut all = json!(now);
        all["hit_rate"] = json!(fraction(now.hits, now.misses));
        all["patches_per_second"] = json!(now.patches as f64 / seconds);
        all["decoder_load"] = json!((now.decode_seconds / seconds / now.threads as f64).min(1.0));
        all["storage_wait"] = json!(now.storage_seconds / seconds);
        all["recent"] = json!({
            "hit_rate": window.hit_rate(),
            "patches_per_second": window.rate(|stats| stats.patches),
            "decoder_load": window.decoder_load,
            "storage_wait": window.storage_wait,
        });
        all["shares"] = json!(window.shares());
        let readers = window.readers.iter().map(|it| json!({"pid": it.pid, "shares": it.shares}));
        all["readers"] = readers.collect();
        all["advice"] = json!(advice(window));
        all
    }

    fn write_shares(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(shares) = self.0.shares() else { return Ok(()) };
        writeln!(f, "time          {}", describe(shares))?;
        let mut readers = Vec::from_iter(&self.0.readers);
        readers.sort_by(|a, b| a.shares.outside.total_cmp(&b.shares.outside));
        for reader in readers.iter().take(MAX_LISTED_READERS).filter(|_| readers.len() > 1) {
            writeln!(f, "  pid {:<7} {}", reader.pid, describe(reader.shares))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(window @ Window { after: now, .. }) = self;
        let Stats { pid, uptime_seconds: uptime, images, hits, misses, .. } = *now;
        let others = now.clients.saturating_sub(1);
        writeln!(f, "daemon        pid {pid}, up {uptime:.0} s, {others} clients, {images} files")?;
        let rate = window.rate(|stats| stats.patches);
        writeln!(f, "patches/s     {rate:.0} ({} in total)", now.patches)?;
        self.write_shares(f)?;
        let [recent, total] = [window.hit_rate(), fraction(hits, misses)].map(percent);
        writeln!(f, "hit rate      {recent} ({total} in total: {hits} hits, {misses} misses)")?;
        let load = percent(Some(window.decoder_load));
        writeln!(f, "decoder load  {load} of {} threads, {} queued", now.threads, now.queued)?;
        let (waiting, total) = (window.storage_wait, now.storage_seconds);
        writeln!(f, "storage wait  {waiting:.1} reads at a time ({total:.1} s in total)")?;
        let latencies = [now.miss_seconds_p50, now.miss_seconds_p90, now.miss_seconds_p99];
        let [p50, p90, p99] = latencies.map(|seconds| seconds * 1e3);
        writeln!(f, "miss latency  p50 {p50:.1} ms, p90 {p90:.1} ms, p99 {p99:.1} ms")?;
        let Stats { slots_used, slots, evictions, pinned, images_open, reopens, .. } = *now;
        let usage = format!("{}, {slots_used} of {slots} slots used", format_size(now.arena_bytes));
        let evictions = format!("{evictions} evictions, {} decoded again", now.tiles_reloaded);
        writeln!(f, "arena         {usage}, {evictions}, {pinned} pinned")?;
        let usage = format!("{} of {}", format_size(now.file_bytes), format_size(now.file_memory));
        writeln!(f, "open files    {images_open}, {usage} file memory used, {reopens} reopens")?;
        if now.remote_requests > 0 {
            let Stats { remote_requests: requests, remote_retries: retries, .. } = *now;
            let [rate, bytes] =
                [window.rate(|stats| stats.remote_bytes) as u64, now.remote_bytes].map(format_size);
            let totals = format!("{requests} requests, {bytes} and {retries} retries in total");
            let requests = window.rate(|stats| stats.remote_requests);
            writeln!(f, "servers       {requests:.0} requests/s, {rate}/s ({totals})")?;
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
        write!(f, "advice        {}", advice(window))
    }
}
