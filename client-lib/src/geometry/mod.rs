//! Handles, and the arithmetic that turns a patch into pieces of tiles. Nothing here talks to a daemon.

pub mod blocks;
pub mod cutout;
mod descriptor;
mod drawn;
pub mod image;
mod mask;
pub mod patch;
mod placement;
pub mod plan;
pub mod random;
pub mod scale;
pub mod scan;
mod stored;
