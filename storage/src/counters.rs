//! The counters of remote requests and disk cache use that `tilecache stats` shows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tilecache_protocol::Stats;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub struct Counters {
    pub requests: Counter,
    pub bytes: Counter,
    pub retries: Counter,
    pub disk_hits: Counter,
    pub disk_hit_bytes: Counter,
    pub disk_written_bytes: Counter,
}

impl Counters {
    pub fn fill_stats(&self, stats: &mut Stats) {
        stats.remote_requests = self.requests.get();
        stats.remote_bytes = self.bytes.get();
        stats.remote_retries = self.retries.get();
        stats.disk_hits = self.disk_hits.get();
        stats.disk_hit_bytes = self.disk_hit_bytes.get();
        stats.disk_written_bytes = self.disk_written_bytes.get();
    }
}
