//! Reads objects from S3, Google Cloud Storage, Azure and web servers, and caches their bytes on a
//! local disk. This crate knows nothing about image formats.
//!
//! Each module uses only those below it in this list.
//!
//! - `context`: the request context, which opens and lists objects with one job's credentials.
//! - `download`: coalesces byte ranges into few requests, and fetches them asynchronously.
//! - `object`: one version of one object.
//! - `network`: the async runtime, connections and caches that all of a daemon's objects share.
//! - `store`: a client for one bucket or web server, with one job's credentials.
//! - `services`: finds each service's endpoint and credentials in a job's environment.
//! - `transport`: HTTP, with timeouts, and retries with exponential backoff.
//! - `piece_cache`: an in-memory LRU cache of objects' headers and tables.
//! - `disk`: the disk cache of all fetched bytes.

mod context;
mod counters;
mod disk;
mod download;
mod failure;
mod network;
mod object;
mod piece_cache;
mod services;
mod store;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use context::{Listing, RequestContext};
pub use disk::{CachedObject, DiskCache};
pub use download::{Download, coalesce};
pub use network::Network;
pub use object::{MetadataPiece, Object};

/// Locks a mutex, ignoring poisoning: each lock here guards a cache that a panic leaves consistent.
///
/// This crate runs in processes that fork, so it avoids `parking_lot`, which queues all waiters in
/// one global table. A child inherits that table in any state, so even a new lock could hang there.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
