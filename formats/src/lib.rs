//! Turns slides and volumes into pixels, in four layers:
//!
//! - `layout`: recognises a file format, and turns a region into a read plan. Reads only metadata.
//! - `read_plan`: plain data that lists byte ranges, their codec, and where the pixels go.
//! - `fetch`: reads the bytes of plans, from any kind of storage.
//! - `decode`: turns a read plan and its fetched bytes into pixels, using a `codec`.
//!
//! The caller drives a read through [`fetch_regions`] and [`Source::decode`], so it knows when
//! it is waiting for storage and when it is computing.

mod byte_order;
mod channel_names;
mod codec;
mod decode;
mod description;
mod error;
mod fetch;
mod find;
mod grid;
mod gzip_volume;
mod labels;
mod layout;
mod limits;
mod names;
mod placement;
mod read_plan;
mod region;
mod source;
mod srgb;
#[cfg(feature = "turbojpeg")]
pub mod synthetic;
mod tiling;
mod verified;
mod voxels;

pub use codec::{codecs, simd_level};
pub use decode::{Target, Workspace};
pub use description::{Access, Description, GzipSegmentShape};
pub use fetch::{FetchedPlan, FetchedPlans, fetch_regions, read_file};
pub use find::{find_files, find_slides, is_listing};
pub use grid::{LevelGrid, MAX_SEGMENT_HEAP_BYTES};
pub use layout::openslide::{find_openslide, openslide_version};
pub use layout::{ImageFiles, open_files};
pub use read_plan::{FetchedBytes, ReadPlan, ReadProgress};
pub use region::Region;
pub use source::Source;
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::{
    AssociatedImage, Colouring, Error, ErrorKind, Halving, ImageDetails, ImageInfo, ImageKind,
    ImageNumbers, Level, Metadata, Result, SampleType, ScannedArea, Selection,
};
use tilecache_storage::Blob;
pub use tilecache_storage::{Storage, from_io};
pub use voxels::VoxelRows;

#[doc(hidden)]
pub use codec::test_support;
