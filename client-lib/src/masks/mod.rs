//! Makes label masks in the ways that need a daemon.

pub mod annotations;
mod channels;
