//! The tilecache daemon: it owns the arena, and decodes the tiles that clients miss.
//!
//! Each module uses only the modules below it in this list.
//!
//! - `sessions`: the session loop, which accepts clients and reads their sockets and rings.
//! - `work`: the miss path, and the worker threads that fetch, decode and deliver tiles.
//! - `peers`: the state of each client connection, with its holds, pins and prefetches.
//! - `pending`: coalesces the requests that one decode answers.
//! - `scheduler`: a state machine that decides which task runs when.
//! - `images`: the images that clients have opened, and their open files.
//! - `store`: the arena's slots, index and eviction.

mod config;
mod images;
#[doc(hidden)]
pub mod lock;
mod machine;
mod peers;
mod pending;
mod scheduler;
mod sessions;
#[cfg(test)]
mod simulation;
mod store;
mod work;

pub use config::Config;
pub use machine::counts_sleeps;
pub use sessions::{Background, Server, Stopper};
