//! Reads bytes from local files, S3, Google Cloud Storage, Azure and web servers. This crate knows
//! nothing about image formats.
//!
//! Callers use the first group of modules, which work with any [`Store`].
//!
//! - `context`: [`Storage`], which finds, lists and opens files for one query.
//! - `blob`: one version of a file. Parsers read it through the one cache of `pages`.
//! - `folder`: the files of an image that has too many to keep open.
//! - `extents`: reads many ranges of many files at once. All pixels are fetched this way.
//! - `monitor`: notices the failures that a parser ignores, and defers reads that would block.
//!
//! The second group is the `store` trait and its implementations.
//!
//! - `local`, `remote` and `memory`: a file system, an object store or web server, and a test double.
//! - `disk`: the disk cache, which wraps any of them.
//! - `fetch`: a result that is ready, or pending on the async `runtime`.

mod backoff;
mod blob;
mod context;
mod counters;
mod disk;
mod extents;
mod fetch;
mod folder;
mod listing;
mod local;
mod memory;
mod monitor;
mod pages;
mod ranges;
mod remote;
mod runtime;
mod store;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use blob::{Blob, FileIdentity};
pub use context::{Backends, Storage, locate};
pub use extents::{Extent, FetchedExtent, read_extents, read_monitored};
pub use fetch::{Continuation, Fetch, Pending};
pub use folder::Folder;
pub use local::from_io;
pub use memory::MemoryStore;
pub use monitor::{require_blocking, with_io_check, with_outage_check, without_blocking};
pub use ranges::MAX_COALESCE_GAP;
pub use store::{DiskFailure, Entry, Profile, Stamp, Store};

/// Locks a mutex, ignoring poisoning: each lock here guards a cache that a panic leaves consistent.
///
/// This crate runs in processes that fork, so it avoids `parking_lot`, which queues all waiters in
/// one global table. A child inherits that table in any state, so even a new lock could hang there.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
