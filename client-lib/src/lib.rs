//! Reads slides and volumes through the tilecache daemon. This crate links no codec.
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
//! # The read path
//!
//! The daemon decodes a file's chunks into tiles, and keeps each tile in a slot of the arena:
//! shared memory that clients map read-only. `pixels::batch::read_batch` drives these steps:
//!
//! 1. `geometry::plan` maps each [`Patch`] to its source region: the stored pixels behind it.
//! 2. `geometry::region` splits the source region into one piece for each tile that it overlaps.
//! 3. `transport::transfer` looks up each piece in the arena's index. For a miss, it puts a tile
//!    request in the request ring, and the daemon names the slot in the completion ring.
//! 4. `pixels::stitch` copies each piece out of its slot under a seqlock. If the slot's generation
//!    changed during the copy, the piece goes back to step 3.
//! 5. `pixels::batch` resizes the source region to the patch, and reorders channels if asked to.
//!
//! With a [`Transform`], `pixels::output` first draws its crops, narrows step 1 to the pixels that
//! they need, and runs the transform after step 5. The kernels are in `tilecache-transforms`.
//!
//! # Modules
//!
//! Each module uses only those below it in this list.
//!
//! - `tissue`: detects tissue, places patches in it, and draws previews.
//! - `masks`: aligns annotations with a slide, reduces RGB masks to one channel, and counts labels.
//! - `api`: [`Client`] and its methods for opening, reading and prefetching.
//! - `pipeline`: the queue, the worker threads and the prefetcher behind [`Pipeline`].
//! - `order`: keyed permutations, and the block shuffle of more patches than fit in memory.
//! - `openslide`: RGBA reads that match OpenSlide's output.
//! - `pixels`: stitches tiles into source regions, and resizes those to patches.
//! - `transport`: connects to the daemon, and gets tiles from the arena or requests them.
//! - `geometry`: image handles, and the mapping from patches to tiles.
//! - `annotations`: parses annotation files into polygons.
//! - `labels`: rasterises in-memory masks, which hold polygons or run-length encoded pixels.

mod annotations;
mod api;
mod geometry;
mod labels;
mod masks;
mod openslide;
mod order;
mod pipeline;
mod pixels;
mod tissue;
mod transport;

pub use annotations::Classes;
pub use api::batches::Batches;
pub use api::client::{Client, OpenOptions};
pub use api::pipeline::Pipeline;
pub use api::view::View;
pub use geometry::blocks::Blocks;
pub use geometry::channel_choice::Channel;
pub use geometry::grid::Grid;
pub use geometry::image::Image;
pub use geometry::patch::{Failures, Patch, ReadOptions, Resample, Scale};
pub use geometry::plan::MAX_REGION_BYTES;
pub use geometry::scale::Stored;
pub use labels::Ring;
pub use masks::annotations::AnnotationOptions;
pub use masks::counts::LabelCount;
pub use order::block_index::{BlockIndex, BlockOrder, Round};
pub use order::permutation::Permutation;
pub use pipeline::batch::SampleSpec;
pub use pixels::output::Output;
pub use tilecache_protocol::activity::{ClientSample, Sample, Shares};
pub use tilecache_protocol::address::Address;
pub use tilecache_protocol::{
    AssociatedImage, Colouring, Error, ErrorKind, ImageInfo, ImageKind, ImageNumbers, Level,
    Location, Metadata, Result, SampleType, Stats,
};
pub use tilecache_transforms::{Content, Layout, Pixels, Transform};
pub use tissue::detect::{Detection, TissueOptions};
pub use tissue::mask::Tissue;
pub use tissue::packed::PackedTissue;
pub use tissue::picture::Picture;
pub use tissue::placing::Placing;
pub use tissue::preview::Preview;
pub use transport::options::ConnectOptions;
#[doc(hidden)]
pub use transport::wait::check_interrupt;
pub use transport::wait::set_interrupt_check;
