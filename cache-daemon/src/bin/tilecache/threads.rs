//! Runs blocking work, such as remote reads, concurrently.

use std::panic::resume_unwind;

/// Runs `work` on one thread per item, and returns the results in the order of the items.
pub fn map_concurrently<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
