//! The tilecache daemon: it owns the arena, and decodes the tiles that clients miss.
//!
//! Each module uses only those below it in this list.
//!
//! - `server`: the thread that accepts clients, and reads their sockets and rings.
//! - `work`: turns requests into jobs, and has threads fetch, decode, store and answer.
//! - `peers`: what is kept for each connection: its holds, pins and look-ahead.
//! - `units`: joins the requests that one decode answers.
//! - `scheduler`: a state machine that decides which job runs when.
//! - `images`: the files that clients have opened.
//! - `store`: the arena's slots, index and eviction.

mod config;
mod images;
#[doc(hidden)]
pub mod lock;
mod machine;
mod peers;
mod scheduler;
mod server;
#[cfg(test)]
mod simulation;
mod store;
mod units;
mod work;

pub use config::Config;
pub use server::{Background, Server, Stopper};
