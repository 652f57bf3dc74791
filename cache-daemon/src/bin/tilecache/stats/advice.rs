//! Names what limits the readers, from the shares of their time. `docs/troubleshooting.md` has a
//! row for each piece of advice.

use tilecache_client::{Shares, Stats};

use super::window::Window;

/// With this much of the time outside the library, no change to reading can gain more than a third.
const MOSTLY_OUTSIDE: f64 = 0.75;
/// Busy decoders are falling behind once the readers wait this much of their time for them.
const NOTICEABLE_WAIT: f64 = 0.1;
/// With a lower load, more decoders would only be idle too.
const BUSY_DECODERS: f64 = 0.6;
/// Reopening a slow-to-open slide takes at least as long as reading ten patches.
const MANY_REOPENS_PER_PATCH: f64 = 0.02;

/// The advice for a daemon that made `reopens` for `patches`, if those are many.
fn on_reopening(stats: &Stats, reopens: u64, patches: u64) -> Option<&'static str> {
    let advice = match stats.lacks_file_memory() {
        true => "more file memory: slides are repeatedly reopened; raise TILECACHE_FILE_MEMORY",
        false => "more descriptors: slides are repeatedly reopened; raise `ulimit -Hn`",
    };
    (reopens as f64 > MANY_REOPENS_PER_PATCH * patches.max(1) as f64).then_some(advice)
}

pub fn advice(window: &Window) -> &'static str {
    let now = &window.after;
    let Some(Shares { storage, decoders, copying, outside }) = window.shares() else {
        // The totals show this cause even after the job has ended.
        return on_reopening(now, now.reopens, now.patches)
            .unwrap_or("idle: nothing is being read");
    };
    let reopens = window.increase(|stats| stats.reopens);
    let reopening = on_reopening(now, reopens, window.increase(|stats| stats.patches));
    let is_reloading = 2 * window.increase(|stats| stats.tiles_reloaded)
        > window.increase(|stats| stats.tiles_decoded);
    let is_busy = window.decoder_load >= BUSY_DECODERS;
    if outside >= MOSTLY_OUTSIDE && !(is_busy && decoders >= NOTICEABLE_WAIT) {
        "the cache keeps up: the time goes elsewhere, as to the model or to Python transforms"
    } else if copying > storage + decoders {
        "copying and transforms: they take most of the time; add workers or CPUs, or make fewer or smaller views"
    } else if let Some(advice) = reopening {
        advice
    } else if storage > decoders && window.increase(|stats| stats.remote_requests) > 0 {
        "slow server: reads wait for remote storage; use PatchLoader, shuffle=\"blocks\" or TILECACHE_DISK"
    } else if storage > decoders {
        "slow storage: reads wait for it; use batches or PatchLoader, or a local disk"
    } else if is_reloading {
        "more memory: tiles are evicted and decoded again; raise TILECACHE_MEMORY, or else add cores"
    } else if !is_busy {
        "more reads at once: each waits for its decode while other cores are idle; use batches, PatchLoader or more workers"
    } else {
        "more cores: the decoders are the limit"
    }
}
