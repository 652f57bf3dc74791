//! RGBA reads, as OpenSlide paints them.

mod colour;
pub mod paint;
mod shift;
