//! Reads slides and volumes through the tilecache daemon. Links no codec.
//!
//! ```no_run
//! use tilecache_client::{Client, Patch, ReadOptions};
//!
//! let client = Client::from_env()?;
//! let slide = client.open("slide.svs")?;
//! let pixels = client.read(&Patch::new(&slide, [1000, 2000]), &ReadOptions::new([224, 224]))?;
//! assert_eq!(pixels.len(), 224 * 224 * 3);
//! # Ok::<(), tilecache_client::Error>(())
//! ```
//!
//! A read goes `read` (the calls), `plan` (a patch becomes regions of a level), `region` (a region
//! becomes pieces of tiles), `transfer` (look up, ask, wait), `stitch` (copy).

mod autostart;
mod batches;
mod client;
mod colour;
mod connection;
mod fill;
mod image;
mod mask;
mod patch;
mod plan;
mod prefetch;
mod read;
mod region;
mod resample;
mod rgba;
mod scan;
mod shift;
mod stitch;
mod transfer;
mod view;
mod wait;

pub use batches::Batches;
pub use client::{Client, ConnectOptions, OpenOptions};
pub use image::Image;
pub use patch::{Failures, Patch, ReadOptions, Scale};
pub use plan::MAX_REGION_BYTES;
pub use tilecache_protocol::address::Address;
pub use tilecache_protocol::{
    AssociatedImage, Colouring, Error, ErrorKind, ImageInfo, ImageKind, ImageNumbers, Level,
    Metadata, Result, SampleType, Stats,
};
pub use view::View;
pub use wait::set_interrupt_check;
