//! Mask constructors that need the daemon: from annotation files, and from RGB labels.

pub mod annotations;
mod channels;
pub mod counts;
