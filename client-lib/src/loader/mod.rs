//! Reads a list of patches in order, on threads of its own.

pub mod crew;
pub mod job;
mod lookout;
