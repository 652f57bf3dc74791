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
//! Each folder uses only those below it in this list.
//!
//! - `tissue`: finds tissue, places patches in it, and shows both.
//! - `masks`: puts annotations on a slide, and merges the channels of RGB labels.
//! - `api`: the calls.
//! - `loader`: the threads of an iterator, and its look-ahead.
//! - `openslide`: RGBA reads, as OpenSlide paints them.
//! - `pixels`: stitches tiles into patches, and resizes those.
//! - `link`: gets tiles from the arena, or else from the daemon.
//! - `geometry`: handles, and the pieces of tiles that a patch is made of.
//! - `annotations`: reads files of annotations into polygons.
//! - `labels`: draws masks from polygons, or from pictures in memory.
//! - `sample`: converts samples of any type.

mod annotations;
mod api;
mod geometry;
mod labels;
mod link;
mod loader;
mod masks;
mod openslide;
mod pixels;
mod sample;
mod tissue;

pub use annotations::Classes;
pub use api::batches::Batches;
pub use api::client::{Client, OpenOptions};
pub use api::view::View;
pub use geometry::blocks::Blocks;
pub use geometry::image::Image;
pub use geometry::patch::{Failures, Patch, ReadOptions, Resample, Scale};
pub use geometry::plan::MAX_REGION_BYTES;
pub use geometry::scale::Stored;
pub use labels::Ring;
pub use link::options::ConnectOptions;
#[doc(hidden)]
pub use link::wait::check_interrupt;
pub use link::wait::set_interrupt_check;
pub use masks::annotations::AnnotationOptions;
pub use tilecache_protocol::address::Address;
pub use tilecache_protocol::{
    AssociatedImage, Colouring, Error, ErrorKind, ImageInfo, ImageKind, ImageNumbers, Level,
    Location, Metadata, Result, SampleType, Stats,
};
pub use tissue::detect::{Detection, TissueOptions};
pub use tissue::mask::Tissue;
pub use tissue::picture::Picture;
pub use tissue::places::Placing;
pub use tissue::preview::Preview;
