//! A thread-local monitor of the reads and requests that a parser makes.
//!
//! Parsers skip optional data that they cannot read. Without the monitor, a failed read could leave
//! a slide with no mpp, or have it mistaken for another format. The monitor also has a non-blocking
//! mode, in which remote reads fail and record what they need.

use std::cell::RefCell;

use tilecache_remote::MetadataPiece;

use crate::{Error, ErrorKind, Result};

#[derive(Default)]
struct IoMonitor {
    is_non_blocking: bool,
    failure: Option<Error>,
    /// The uncached pieces that reads needed. `Some` once any read would have blocked.
    missing_pieces: Option<Vec<MetadataPiece>>,
}

thread_local! {
    static MONITOR: RefCell<Option<IoMonitor>> = const { RefCell::new(None) };
}

/// Removes this thread's monitor when dropped, even during a panic.
struct MonitorGuard;

impl Drop for MonitorGuard {
    fn drop(&mut self) {
        MONITOR.set(None);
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

/// Runs `work` without letting it make remote requests. If it needed any, returns the pieces to
/// download before trying again. The list is empty if downloading pieces would not help.
pub fn without_blocking<T>(work: impl FnOnce() -> T) -> std::result::Result<T, Vec<MetadataPiece>> {
    MONITOR.set(Some(IoMonitor { is_non_blocking: true, ..IoMonitor::default() }));
    let _guard = MonitorGuard;
    let done = work();
    MONITOR.take().and_then(|monitor| monitor.missing_pieces).map_or(Ok(done), Err)
}

/// Fails inside [`without_blocking`]. Call before work that must block, such as searching a file.
pub fn require_blocking() -> Result<()> {
    if may_block() { Ok(()) } else { Err(would_block(None)) }
}

pub(super) fn may_block() -> bool {
    MONITOR.with_borrow(|monitor| monitor.as_ref().is_none_or(|monitor| !monitor.is_non_blocking))
}

/// Records that a read would block, and returns an error that [`without_blocking`] discards.
pub(super) fn would_block(piece: Option<MetadataPiece>) -> Error {
    update(|monitor| monitor.missing_pieces.get_or_insert_default().extend(piece));
    Error::new(ErrorKind::Io, "the read would block")
}

/// Fails if an earlier read or request has failed, so that no more time is spent on retries.
pub(super) fn check_no_failure() -> Result<()> {
    MONITOR.with_borrow(|monitor| monitor.as_ref()?.failure.clone()).map_or(Ok(()), Err)
}

/// Makes a remote request, and records any failure other than `NotFound` or `Unsupported`.
pub(super) fn request<T>(make: impl FnOnce() -> Result<T>) -> Result<T> {
    check_no_failure()?;
    make().inspect_err(|error| {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) {
            record_failure(error);
        }
    })
}

pub(super) fn record_failure(error: &Error) {
    update(|monitor| monitor.failure = Some(error.clone()));
}

fn update(change: impl FnOnce(&mut IoMonitor)) {
    MONITOR.with_borrow_mut(|monitor| monitor.as_mut().map(change));
}
