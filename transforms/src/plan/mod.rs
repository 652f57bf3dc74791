//! Fuses drawn steps into passes over an image, and runs the passes.

pub mod builder;
pub mod frame;
mod index_map;
pub mod passes;
