//! Names what limits the readers, from the shares of their time. `docs/troubleshooting.md` has a
//! row for each piece of advice.

use tilecache_client::Shares;

use super::window::Window;

/// With this much of the time outside the library, no change to reading can gain more than a third.
const MOSTLY_OUTSIDE: f64 = 0.75;
/// With a lower load, more decoders would only be idle too.
const BUSY_DECODERS: f64 = 0.6;
/// Reopening a slow-to-open slide takes at least as long as reading ten patches.
const MANY_REOPENS_PER_PATCH: f64 = 0.02;

pub fn advice(window: &Window) -> &'static str {
    let Some(Shares { storage, decoders, copying, outside }) = window.shares() else {
        return "idle: nothing is being read";
    };
    let patches = window.increase(|stats| stats.patches).max(1);
    let reopens = window.increase(|stats| stats.reopens) as f64 / patches as f64;
    let is_reloading = 2 * window.increase(|stats| stats.tiles_reloaded)
        > window.increase(|stats| stats.tiles_decoded);
    if outside >= MOSTLY_OUTSIDE {
        "the cache keeps up: the time goes elsewhere, as to the model or to Python transforms"
    } else if copying > storage + decoders {
        "copying and transforms: they take most of the time; add workers or CPUs, or make fewer or smaller views"
    } else if reopens > MANY_REOPENS_PER_PATCH && window.after.lacks_file_memory() {
        "more file memory: slides are repeatedly reopened; raise TILECACHE_FILE_MEMORY"
    } else if reopens > MANY_REOPENS_PER_PATCH {
        "more descriptors: slides are repeatedly reopened; raise `ulimit -Hn`"
    } else if storage > decoders && window.increase(|stats| stats.remote_requests) > 0 {
        "slow server: reads wait for remote storage; use PatchLoader, shuffle=\"blocks\" or TILECACHE_DISK"
    } else if storage > decoders {
        "slow storage: reads wait for it; use batches or PatchLoader, or a local disk"
    } else if is_reloading {
        "more memory: tiles are evicted and decoded again; raise TILECACHE_MEMORY, or else add cores"
    } else if window.decoder_load < BUSY_DECODERS {
        "more reads at once: each waits for its decode while other cores are idle; use batches, PatchLoader or more workers"
    } else {
        "more cores: the decoders are the limit"
    }
}
