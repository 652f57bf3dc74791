//! The counters behind `tilecache stats`.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tilecache_protocol::Stats;
use tilecache_protocol::arena::Arena;
use tilecache_protocol::mailbox::{Counter, Mailbox};

use super::Scheduler;

const RECENT_MISSES: usize = 2048;

pub struct Counters {
    /// The totals that the daemon counts, and those of clients that have left.
    pub totals: Stats,
    started: Instant,
    latencies: Vec<f32>,
    next_latency: usize,
}

impl Counters {
    pub fn new() -> Self {
        Self {
            totals: Stats::default(),
            started: Instant::now(),
            latencies: Vec::with_capacity(RECENT_MISSES),
            next_latency: 0,
        }
    }

    pub fn note_miss(&mut self, latency: Duration) {
        self.totals.miss_seconds_sum += latency.as_secs_f64();
        self.totals.miss_seconds_count += 1;
        match self.latencies.get_mut(self.next_latency) {
            Some(oldest) => *oldest = latency.as_secs_f32(),
            None => self.latencies.push(latency.as_secs_f32()),
        }
        self.next_latency = (self.next_latency + 1) % RECENT_MISSES;
    }
}

pub fn add_client_counts(stats: &mut Stats, mailbox: &Mailbox) {
    let totals = [
        (&mut stats.hits, Counter::Hits),
        (&mut stats.misses, Counter::Misses),
        (&mut stats.patches, Counter::Patches),
    ];
    for (total, counter) in totals {
        // No client counts this far, so more is garbage, and must not spoil everyone's totals.
        *total = total.saturating_add(
            Some(mailbox.get(counter)).filter(|&count| count < 1 << 44).unwrap_or(0),
        );
    }
}

impl Scheduler {
    pub fn stats(&mut self) -> Stats {
        self.catch_up(false);
        let mut stats = self.counters.totals.clone();
        self.peers.values().for_each(|peer| add_client_counts(&mut stats, &peer.mailbox));
        let slots = self.store.arena.slots();
        stats.evictions = self.store.evictions;
        stats.pinned = self.locked.pins as u64;
        stats.clients =
            self.peers.values().map(|peer| peer.client).collect::<HashSet<_>>().len() as u64;
        stats.queued = self.jobs.len() as u64;
        stats.slots = slots as u64;
        stats.slots_used = (slots - self.store.policy.free_slots()) as u64;
        stats.slots_held = self.store.policy.held_slots() as u64;
        stats.arena_bytes = Arena::bytes_for(slots) as u64;
        stats.images = self.images.count() as u64;
        stats.threads = self.pool.permits as u64;
        stats.uptime_seconds = self.counters.started.elapsed().as_secs_f64();
        stats.pid = std::process::id();
        let mut latencies = self.counters.latencies.clone();
        latencies.sort_by(f32::total_cmp);
        [stats.miss_seconds_p50, stats.miss_seconds_p90, stats.miss_seconds_p99] = [50, 90, 99]
            .map(|percent| {
                latencies
                    .get(latencies.len() * percent / 100)
                    .map_or(0.0, |&seconds| seconds.into())
            });
        stats
    }
}
