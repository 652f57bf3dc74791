//! Copies tiles out of the arena, and stitches, resizes and transforms them into patches.

pub mod assemble;
mod bands;
pub mod batch;
pub mod fill;
pub mod output;
pub mod status;
pub mod stitch;
