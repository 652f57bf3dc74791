//! Statistics

use std::mem::MaybeUninit;

use crate::arguments::set_output;
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};

/// The daemon's main counters, summed over all its clients.
#[repr(C)]
pub struct tilecache_stats {
    /// Tile lookups that found the tile in the cache.
    pub hits: u64,
    /// Tile lookups that had to wait for the daemon.
    pub misses: u64,
    /// Patches and regions read.
    pub patches: u64,
    /// Tiles, whole or partial, written to the cache.
    pub tiles_decoded: u64,
    /// Tiles evicted to make room for others.
    pub evictions: u64,
    /// Decodes and opens that failed.
    pub errors: u64,
    /// Pins that views currently hold.
    pub pinned: u64,
    /// Clients currently connected, including the caller.
    pub clients: u64,
}

/// Gets the daemon's main counters.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_stats_get(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_stats>>,
) -> tilecache_status {
    catch_errors(|| {
        let all = client(cache)?.stats()?;
        let stats = tilecache_stats {
            hits: all.hits,
            misses: all.misses,
            patches: all.patches,
            tiles_decoded: all.tiles_decoded,
            evictions: all.evictions,
            errors: all.errors,
            pinned: all.pinned,
            clients: all.clients,
        };
        set_output(out, stats)
    })
}

/// Gets all of the daemon's counters as a JSON object.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_stats_get_json(
    cache: Option<&tilecache_cache>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let stats = client(cache)?.stats()?;
        set_output(out, tilecache_bytes::new(serde_json::json!(stats).to_string()))
    })
}
