//! Fuses drawn steps into passes over an image, and runs the passes.

pub mod builder;
mod index_map;
pub mod passes;
