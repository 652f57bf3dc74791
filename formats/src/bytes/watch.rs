//! A thread-local monitor of the reads and requests that a parser makes.
//!
//! Parsers skip optional data that they cannot read. Without the monitor, a failed read could leave
//! a slide with no mpp, or have it mistaken for another format. The monitor also has a non-blocking
//! mode, in which remote reads fail and record what they need.

use std::cell::RefCell;

use tilecache_remote::Piece;

use crate::{Error, ErrorKind, Result};

#[derive(Default)]
struct Watch {
    must_not_wait: bool,
    failure: Option<Error>,
    /// The uncached pieces that reads needed. `Some` once any read would have blocked.
    missed: Option<Vec<Piece>>,
}

thread_local! {
    static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Removes this thread's monitor when dropped, even during a panic.
struct Ending;

impl Drop for Ending {
    fn drop(&mut self) {
        WATCH.set(None);
    }
}

/// Runs `work`, and fails if any of its reads or requests failed, even if `work` ignored the error.
// RENAME: with_io_check
pub fn strictly<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut _ending = None;
    if WATCH.with_borrow(Option::is_none) {
        WATCH.set(Some(Watch::default()));
        _ending = Some(Ending);
    }
    let result = work();
    match WATCH.with_borrow(|watch| watch.as_ref()?.failure.clone()) {
        // Prefer `work`'s own error if it is of the same kind, because it may say where it
        // happened.
        Some(failure) if result.as_ref().err().map(Error::kind) != Some(failure.kind()) => {
            Err(failure)
        }
        _ => result,
    }
}

/// Like [`with_io_check`], but only an outage is an error. Any other I/O failure gives `None`.
// RENAME: with_outage_check
pub fn unless_unavailable<T>(work: impl FnOnce() -> T) -> Result<Option<T>> {
    match strictly(|| Ok(work())) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        done => Ok(done.ok()),
    }
}

/// Runs `work` without letting it make remote requests. If it needed any, returns the pieces to
/// download before trying again. The list is empty if downloading pieces would not help.
pub fn without_waiting<T>(work: impl FnOnce() -> T) -> std::result::Result<T, Vec<Piece>> {
    WATCH.set(Some(Watch { must_not_wait: true, ..Watch::default() }));
    let _ending = Ending;
    let done = work();
    WATCH.take().and_then(|watch| watch.missed).map_or(Ok(done), Err)
}

/// Fails inside [`without_blocking`]. Call before work that must block, such as searching a file.
// RENAME: require_blocking
pub fn expect_to_wait() -> Result<()> {
    if may_wait() { Ok(()) } else { Err(miss(None)) }
}

pub(super) fn may_wait() -> bool {
    WATCH.with_borrow(|watch| watch.as_ref().is_none_or(|watch| !watch.must_not_wait))
}

/// Records that a read would block, and returns an error that [`without_blocking`] discards.
pub(super) fn miss(piece: Option<Piece>) -> Error {
    WATCH.with_borrow_mut(|watch| {
        watch
            .iter_mut()
            .for_each(|watch| watch.missed.get_or_insert_default().extend(piece.clone()));
    });
    Error::new(ErrorKind::Io, "the bytes are not here yet")
}

/// Fails if an earlier read or request has failed, so that no more time is spent on retries.
pub(super) fn check() -> Result<()> {
    WATCH.with_borrow(|watch| watch.as_ref()?.failure.clone()).map_or(Ok(()), Err)
}

/// Makes a remote request, and records any failure other than `NotFound` or `Unsupported`.
pub(super) fn request<T>(make: impl FnOnce() -> Result<T>) -> Result<T> {
    check()?;
    make().inspect_err(|error| {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) {
            note_failure(error);
        }
    })
}

pub(super) fn note_failure(error: &Error) {
    WATCH.with_borrow_mut(|watch| {
        watch.iter_mut().for_each(|watch| watch.failure = Some(error.clone()));
    });
}
