//! The sample pipeline: turns a stream of batches of patches into pixels, on background threads.

pub mod batch;
mod pacing;
mod pool;
mod prefetcher;
pub mod queue;
