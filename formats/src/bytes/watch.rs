//! Watches the reads and requests that a thread makes while it parses.
//!
//! Parsers pass over optional things that they cannot read. Without this, a failed read would leave
//! a slide with no mpp, or take it for another format.

use std::cell::RefCell;

use tilecache_remote::Piece;

use crate::{Error, ErrorKind, Result};

#[derive(Default)]
struct Watch {
    must_not_wait: bool,
    failure: Option<Error>,
    /// `Some` once a read would have had to wait.
    missed: Option<Vec<Piece>>,
}

thread_local! {
    static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Ends a watch, also in a panic.
struct Ending;

impl Drop for Ending {
    fn drop(&mut self) {
        WATCH.set(None);
    }
}

/// Fails if any read or request of `work` did, whatever that made of it.
pub fn strictly<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut _ending = None;
    if WATCH.with_borrow(Option::is_none) {
        WATCH.set(Some(Watch::default()));
        _ending = Some(Ending);
    }
    let result = work();
    match WATCH.with_borrow(|watch| watch.as_ref()?.failure.clone()) {
        // It may have passed the error on, and said where it happened.
        Some(failure) if result.as_ref().err().map(Error::kind) != Some(failure.kind()) => {
            Err(failure)
        }
        _ => result,
    }
}

/// Like [`strictly`], but only an outage is an error. A request that is refused gives `None`.
pub fn unless_unavailable<T>(work: impl FnOnce() -> T) -> Result<Option<T>> {
    match strictly(|| Ok(work())) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        done => Ok(done.ok()),
    }
}

/// Does `work` if that takes no request. If not, it gives the pieces that were missed, after which it
/// may get further. There are none if it must wait in any case.
pub fn without_waiting<T>(work: impl FnOnce() -> T) -> std::result::Result<T, Vec<Piece>> {
    WATCH.set(Some(Watch { must_not_wait: true, ..Watch::default() }));
    let _ending = Ending;
    let done = work();
    WATCH.take().and_then(|watch| watch.missed).map_or(Ok(done), Err)
}

/// Fails if this thread may not wait, as a long search does.
pub fn expect_to_wait() -> Result<()> {
    if may_wait() { Ok(()) } else { Err(miss(None)) }
}

pub(super) fn may_wait() -> bool {
    WATCH.with_borrow(|watch| watch.as_ref().is_none_or(|watch| !watch.must_not_wait))
}

/// The error for a read that may not wait. Nobody gets to see it.
pub(super) fn miss(piece: Option<Piece>) -> Error {
    WATCH.with_borrow_mut(|watch| {
        watch
            .iter_mut()
            .for_each(|watch| watch.missed.get_or_insert_default().extend(piece.clone()));
    });
    Error::new(ErrorKind::Io, "the bytes are not here yet")
}

/// Fails if a read or request has failed already: its retries have taken long enough.
pub(super) fn check() -> Result<()> {
    WATCH.with_borrow(|watch| watch.as_ref()?.failure.clone()).map_or(Ok(()), Err)
}

/// Makes a request, and notes its failure.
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
