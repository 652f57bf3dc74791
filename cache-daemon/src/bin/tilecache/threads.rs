//! Runs blocking work, such as remote reads, concurrently.

use std::panic::resume_unwind;
use std::thread::Builder;

/// Runs `work` on one thread per item, and returns the results in the order of the items. If the
/// system refuses a thread, the caller does that item's work.
pub fn map_concurrently<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let spawn = |item| Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.iter().map(spawn).collect();
        let results = threads.into_iter().zip(items).map(|(thread, item)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            Err(_) => work(item),
        });
        results.collect()
    })
}
