//! RGBA reads that match OpenSlide's output.

pub mod colour;
pub mod paint;
mod shift;
