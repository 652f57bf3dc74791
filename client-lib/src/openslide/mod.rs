//! RGBA reads, as OpenSlide paints them.

pub mod colour;
pub mod paint;
mod shift;
