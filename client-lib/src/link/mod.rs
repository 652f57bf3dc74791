//! The link to the daemon: finding or starting it, asking it, and outliving it.

pub mod announce;
mod attachment;
mod autostart;
pub mod connection;
pub mod daemon;
mod dial;
pub mod files;
mod needs;
pub mod options;
mod settings;
pub mod thread;
pub mod transfer;
pub mod wait;
