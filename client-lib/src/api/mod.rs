//! The calls that users make.

pub mod batches;
pub mod client;
mod prefetch;
mod read;
pub mod view;
