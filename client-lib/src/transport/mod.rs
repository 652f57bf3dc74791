//! Communication with the daemon: starting it, connecting, getting tiles, and surviving its death.

mod attachment;
mod autostart;
pub mod connection;
pub mod daemon;
mod handshake;
pub mod options;
mod pending;
pub mod prefetch;
pub mod queries;
mod settings;
pub mod thread;
pub mod transfer;
pub mod wait;
