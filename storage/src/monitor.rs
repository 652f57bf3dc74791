//! A thread-local monitor of the reads that a parser makes.
//!
//! Parsers skip optional data that they cannot read. Without the monitor, a failed read could leave
//! a slide with no mpp, or have it mistaken for another format. The monitor also has a non-blocking
//! mode, in which a read that is pending fails, and is handed to the caller to await.

use std::cell::RefCell;
use std::collections::HashMap;

use tilecache_protocol::{Error, ErrorKind, Result};

use crate::fetch::Fetch;

/// Pending reads that would fill a cache, by what they read, so that none is requested twice.
pub type Deferred = HashMap<u64, Fetch<()>>;

#[derive(Default)]
struct IoMonitor {
    is_non_blocking: bool,
    failure: Option<Error>,
    /// `Some` once any read would have blocked.
    deferred: Option<Deferred>,
}

thread_local! {
    static MONITOR: RefCell<Option<IoMonitor>> = const { RefCell::new(None) };
}

/// Removes this thread's monitor when dropped, even during a panic.
struct MonitorGuard;

impl Drop for MonitorGuard {
    fn drop(&mut self) {
        MONITOR.take();
    }
}

/// Runs `work`, and fails if any of its reads or requests failed, even if `work` ignored the error.
pub fn with_io_check<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut _guard = None;
    if MONITOR.with_borrow(Option::is_none) {
        MONITOR.set(Some(IoMonitor::default()));
        _guard = Some(MonitorGuard);
    }
    let result = work();
    match check_no_failure() {
        // Keep `work`'s own error if it is of the same kind: it may say where it happened.
        Err(failure) if result.as_ref().err().map(Error::kind) != Some(failure.kind()) => {
            Err(failure)
        }
        _ => result,
    }
}

/// Like [`with_io_check`], but only an outage is an error. Any other I/O failure gives `None`.
pub fn with_outage_check<T>(work: impl FnOnce() -> T) -> Result<Option<T>> {
    match with_io_check(|| Ok(work())) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        done => Ok(done.ok()),
    }
}

/// Runs `work` without letting it wait for a pending read. If it needed any, returns the fetches to
/// await before trying again. There are none if only a blocking attempt can succeed.
pub fn without_blocking<T>(work: impl FnOnce() -> T) -> std::result::Result<T, Deferred> {
    MONITOR.set(Some(IoMonitor { is_non_blocking: true, ..IoMonitor::default() }));
    let _guard = MonitorGuard;
    let done = work();
    MONITOR.take().and_then(|monitor| monitor.deferred).map_or(Ok(done), Err)
}

/// Fails inside [`without_blocking`]. Call before work that must block, such as searching a file.
pub fn require_blocking() -> Result<()> {
    if may_block() { Ok(()) } else { Err(would_block(None)) }
}

pub fn may_block() -> bool {
    MONITOR.with_borrow(|monitor| monitor.as_ref().is_none_or(|monitor| !monitor.is_non_blocking))
}

/// Records that a read would block, and returns an error that [`without_blocking`] discards.
fn would_block(deferred: Option<(u64, Fetch<()>)>) -> Error {
    update(|monitor| monitor.deferred.get_or_insert_default().extend(deferred));
    Error::new(ErrorKind::Io, "the read would block")
}

/// Whether a read leaves its result in a cache, where a later attempt can find it without blocking.
#[derive(Clone, Copy)]
pub enum Caching {
    /// The hash identifies what is read.
    Cached(u64),
    Uncached,
}

/// Starts a parser's read, and waits for it unless that is forbidden. Records any failure of
/// the store.
pub fn read<T: Send + 'static>(caching: Caching, start: impl FnOnce() -> Fetch<T>) -> Result<T> {
    check_no_failure()?;
    match start() {
        pending @ Fetch::Pending(_) if !may_block() => Err(would_block(match caching {
            Caching::Cached(key) => Some((key, pending.map(drop))),
            Caching::Uncached => None,
        })),
        fetch => fetch.wait().inspect_err(|error| {
            if error.kind() != ErrorKind::Damaged {
                record_failure(error);
            }
        }),
    }
}

/// Opens or lists, and records any failure that does not merely say what is at the path.
pub fn look_up<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    check_no_failure()?;
    call().inspect_err(|error| {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) {
            record_failure(error);
        }
    })
}

/// Fails if an earlier read or request has failed, so that no more time is spent on retries.
pub fn check_no_failure() -> Result<()> {
    MONITOR.with_borrow(|monitor| monitor.as_ref()?.failure.clone()).map_or(Ok(()), Err)
}

pub fn record_failure(error: &Error) {
    update(|monitor| monitor.failure = Some(error.clone()));
}

fn update(change: impl FnOnce(&mut IoMonitor)) {
    MONITOR.with_borrow_mut(|monitor| monitor.as_mut().map(change));
}
