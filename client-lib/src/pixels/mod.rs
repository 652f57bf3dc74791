//! Copies tiles out of the arena, and makes patches of them.

mod bands;
pub mod batch;
pub mod buffer;
pub mod fill;
pub mod report;
mod resample;
mod shrink;
pub mod stitch;
