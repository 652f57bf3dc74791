//! What the daemon and its clients agree on: shared-memory layouts, messages and errors.
//!
//! Every shared structure is a view of a slice of atomic words. Any bit pattern is therefore a
//! valid value, and the loom models run the same code on words of their own.

mod error;
mod image;
mod location;
#[cfg_attr(loom, allow(dead_code))]
mod snapshot;
mod stats;
mod sync;
mod tile;

pub mod address;
#[cfg(not(loom))]
pub mod arena;
pub mod environment;
pub mod fork;
pub mod handshake;
pub mod index;
pub mod install;
#[cfg(not(loom))]
pub mod mailbox;
#[cfg(not(loom))]
mod memory;
pub mod message;
pub mod ring;
pub mod settings;
pub mod size;
pub mod slot;
pub mod turn;
pub mod url;

pub use error::{Error, ErrorKind, Result, printable};
pub use image::{
    AssociatedImage, Colouring, Details, Fingerprint, Halving, ImageInfo, ImageKind, ImageNumbers,
    Level, Metadata, SampleType, ScannedArea, Selection, halved_tile, label_in,
};
pub use location::Location;
pub use stats::Stats;
pub use tile::{Rect, TileKey};

/// Changes with any layout or message in this crate. Peers of different versions refuse each other.
pub const VERSION: u32 = 7;

/// The size of every slot: 256 x 256 RGB pixels.
pub const SLOT_BYTES: usize = 192 * 1024;

/// A number that differs between calls and between processes, forked ones too.
pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

/// A hash for keys in memory. It may differ between releases, so it is never stored.
pub fn hash(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
