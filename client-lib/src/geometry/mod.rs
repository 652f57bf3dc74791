//! Image handles, and the arithmetic that maps a patch to tiles. Nothing here contacts the daemon.

pub mod bitmap;
pub mod blocks;
pub mod channel_choice;
pub mod channel_map;
mod descriptor;
pub mod grid;
pub mod image;
mod in_memory;
mod mask;
pub mod patch;
mod placement;
pub mod plan;
pub mod region;
pub mod scale;
pub mod scan;
mod stored;
