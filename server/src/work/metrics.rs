//! The counters behind `tilecache stats`.

use std::time::Duration;

use smallvec::SmallVec;
use tilecache_protocol::Stats;
use tilecache_protocol::mailbox::{Counter, Mailbox};

const RECENT_MISSES: usize = 2048;
/// A client's counter that reaches this value is corrupt, and is left out of the totals.
const MAX_CLIENT_COUNT: u64 = 1 << 44;

/// What one thread has counted, and not yet added to the [`Metrics`].
#[derive(Default)]
pub struct LocalMetrics {
    pub tiles: u64,
    pub chunks: u64,
    pub errors: u64,
    pub decode_time: Duration,
    pub storage_time: Duration,
    pub miss_latencies: SmallVec<[Duration; 4]>,
}

#[derive(Clone, Default)]
pub struct Metrics {
    /// The daemon's own counters, plus those of clients that have disconnected.
    pub totals: Stats,
    /// A ring buffer of the latest miss latencies, for percentiles.
    pub recent_miss_seconds: Vec<f32>,
}

impl Metrics {
    pub fn add(&mut self, local: LocalMetrics) {
        let Self { totals, recent_miss_seconds: recent } = self;
        totals.tiles_decoded += local.tiles;
        totals.chunks_decoded += local.chunks;
        totals.errors += local.errors;
        totals.decode_seconds += local.decode_time.as_secs_f64();
        totals.storage_seconds += local.storage_time.as_secs_f64();
        for latency in local.miss_latencies {
            match recent.get_mut(totals.miss_seconds_count as usize % RECENT_MISSES) {
                Some(oldest) => *oldest = latency.as_secs_f32(),
                None => recent.push(latency.as_secs_f32()),
            }
            totals.miss_seconds_sum += latency.as_secs_f64();
            totals.miss_seconds_count += 1;
        }
    }
}

pub fn set_percentiles(stats: &mut Stats, mut seconds: Vec<f32>) {
    seconds.sort_by(f32::total_cmp);
    let at = |percent: usize| seconds.get(seconds.len() * percent / 100).map_or(0.0, |&s| s.into());
    stats.miss_seconds_p50 = at(50);
    stats.miss_seconds_p90 = at(90);
    stats.miss_seconds_p99 = at(99);
}

pub fn add_client_counts(stats: &mut Stats, mailbox: &Mailbox) {
    let totals = [
        (&mut stats.hits, Counter::Hits),
        (&mut stats.misses, Counter::Misses),
        (&mut stats.patches, Counter::Patches),
    ];
    for (total, counter) in totals {
        let count = mailbox.get(counter);
        if count < MAX_CLIENT_COUNT {
            *total = total.saturating_add(count);
        }
    }
}
