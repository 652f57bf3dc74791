//! Re-exports the in-process daemon from `tilecache-server`.

pub use tilecache_server::{Config, Server};
