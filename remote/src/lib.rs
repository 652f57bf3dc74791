//! Reads objects from S3, Google Cloud Storage, Azure and web servers, and keeps their bytes on a
//! local disk. It knows nothing of images.
//!
//! Each module uses only those below it in this list.
//!
//! - `caller`: opens and lists, with the keys of the job that asks.
//! - `download`: gets many ranges with few requests, and needs no thread while it waits.
//! - `object`: one version of one object.
//! - `network`: what all of a daemon's objects share: threads, connections and caches.
//! - `store`: a bucket or a web server, as one job sees it.
//! - `services`: finds each cloud's address and credentials in a job's environment.
//! - `transport`: HTTP, with timeouts and retries.
//! - `pieces`, `disk`: the caches, of tables in memory and of all bytes on a disk.

mod caller;
mod counters;
mod disk;
mod download;
mod failure;
mod network;
mod object;
mod pieces;
mod services;
mod store;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use caller::{Caller, Listed};
pub use disk::{Disk, Kept};
pub use download::{Download, merge};
pub use network::Network;
pub use object::{Object, Piece};

/// All that is kept under a lock here is a cache, which no panic leaves wrong.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
