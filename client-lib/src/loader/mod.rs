//! Reads a list of patches in order, on background threads.

pub mod pool;
mod prefetcher;
pub mod schedule;
