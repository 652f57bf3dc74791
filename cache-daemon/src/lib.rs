//! The tilecache daemon: it owns the arena, and decodes the tiles that clients miss.
//!
//! - `server`: sockets. One thread accepts clients and reads their messages.
//! - `scheduler`: turns requests into jobs, runs them on a pool of threads and answers.
//! - `store`: the arena's slots, index and eviction.
//! - `images`: the files that clients have opened.

mod config;
mod images;
mod machine;
mod scheduler;
mod server;
mod store;
mod tiling;

pub use config::{Config, format_size, parse_size};
pub use images::to_protocol_error;
pub use server::{Background, Server, Stopper};
pub use tilecache_formats::find_openslide;
pub use tiling::image_info;
