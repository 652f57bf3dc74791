//! The counters behind `tilecache stats`.

use std::time::Duration;

use smallvec::SmallVec;
use tilecache_protocol::Stats;
use tilecache_protocol::mailbox::{Counter, Mailbox};

const RECENT_MISSES: usize = 2048;
/// No client counts this far, so more is garbage, and must not spoil everyone's totals.
const MOST_COUNTED: u64 = 1 << 44;

/// What one thread has counted, and not yet added to the totals.
#[derive(Default)]
pub struct Counts {
    pub tiles: u64,
    pub chunks: u64,
    pub errors: u64,
    pub decoding: Duration,
    pub storage: Duration,
    /// How long each miss took.
    pub misses: SmallVec<[Duration; 4]>,
}

#[derive(Default)]
pub struct Tally {
    /// What the daemon counts, and the counts of clients that have left.
    pub totals: Stats,
    recent_misses: Vec<f32>,
}

impl Tally {
    pub fn add(&mut self, counts: Counts) {
        let totals = &mut self.totals;
        totals.tiles_decoded += counts.tiles;
        totals.chunks_decoded += counts.chunks;
        totals.errors += counts.errors;
        totals.decode_seconds += counts.decoding.as_secs_f64();
        totals.storage_seconds += counts.storage.as_secs_f64();
        for took in counts.misses {
            match self.recent_misses.get_mut(totals.miss_seconds_count as usize % RECENT_MISSES) {
                Some(oldest) => *oldest = took.as_secs_f32(),
                None => self.recent_misses.push(took.as_secs_f32()),
            }
            totals.miss_seconds_sum += took.as_secs_f64();
            totals.miss_seconds_count += 1;
        }
    }

    /// The totals, and the times of recent misses in no order.
    pub fn copy(&self) -> (Stats, Vec<f32>) {
        (self.totals.clone(), self.recent_misses.clone())
    }
}

pub fn set_percentiles(stats: &mut Stats, mut misses: Vec<f32>) {
    misses.sort_by(f32::total_cmp);
    let at =
        |percent: usize| misses.get(misses.len() * percent / 100).map_or(0.0, |&took| took.into());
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
        if count < MOST_COUNTED {
            *total = total.saturating_add(count);
        }
    }
}
