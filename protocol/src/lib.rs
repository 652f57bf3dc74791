//! The protocol between the daemon and its clients: shared-memory layouts, messages and errors.
//!
//! Every shared structure is a view of a slice of atomic words. So any bit pattern that the other
//! process writes is a valid value, and the loom models can run the same code on loom's atomics.

mod error;
mod image;
mod location;
mod stats;
mod sync;
mod tile;
#[cfg_attr(loom, allow(dead_code))]
mod view_snapshot;

pub mod activity;
pub mod address;
pub mod allocation;
#[cfg(not(loom))]
pub mod arena;
pub mod cpus;
pub mod environment;
pub mod fork;
pub mod handshake;
pub mod index;
pub mod install;
pub mod limits;
#[cfg(not(loom))]
pub mod mailbox;
#[cfg(not(loom))]
mod memfd;
pub mod message;
pub mod mounts;
pub mod rgba;
pub mod ring;
pub mod settings;
pub mod single_flight;
pub mod size;
pub mod slot;
pub mod url;

pub use error::{Error, ErrorKind, Result, printable};
pub use image::{
    Alignment, AssociatedImage, Colouring, Cropping, Fingerprint, Halving, ImageDetails, ImageInfo,
    ImageKind, ImageNumbers, Level, Metadata, SampleType, ScannedArea, Selection, Subpixel,
    half_resolution_tile, pixel_label,
};
pub use location::Location;
#[cfg(not(loom))]
pub use memfd::MemfdFeatures;
pub use stats::Stats;
pub use tile::{Rect, TileKey};

/// The protocol version, which both sides must share. Raise it when a layout or message changes.
pub const VERSION: u32 = 12;

/// The size of every arena slot in bytes: enough for 256 x 256 RGB pixels.
pub const SLOT_BYTES: usize = 192 * 1024;

/// Returns a random number that differs between calls and between processes, even after a fork.
pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

/// Hashes a key. The result may differ between releases, so only a cache may
/// store it.
pub fn hash(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
