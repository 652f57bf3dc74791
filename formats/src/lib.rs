//! Turns slides and volumes into pixels, in four layers:
//!
//! - `bytes`: opens one version of a local or remote file (a [`Blob`]), and reads ranges of it.
//! - `layout`: recognises a file format, and turns a region into a read plan. Reads only metadata.
//! - `read_plan`: plain data that lists byte ranges, their codec, and where the pixels go.
//! - `decode`: turns a read plan and its fetched bytes into pixels, using a `codec`.
//!
//! The caller drives a read through [`Source::plan`], [`Source::fetch`] and [`Source::decode`], so
//! it knows when it is waiting for storage and when it is computing.

mod bytes;
mod codec;
mod decode;
mod description;
mod error;
mod find;
mod grid;
mod gzipped;
mod labels;
mod layout;
pub mod limits;
mod names;
mod order;
mod recipe;
mod region;
mod sound;
mod source;
mod srgb;
#[cfg(feature = "turbojpeg")]
pub mod synthetic;
mod tiling;
mod voxels;

pub use bytes::{Blob, Fetched, Identity, read_file};
pub use codec::codecs;
pub use decode::{Target, Workspace};
pub use description::{Access, Description, Stretch};
pub use error::from_io;
pub use find::{find_files, find_slides, is_listing};
pub use grid::{Grid, STRETCH_BYTES};
pub use layout::open_blob;
pub use layout::openslide::{find_openslide, openslide_version};
pub use recipe::{Progress, Recipe};
pub use region::Region;
pub use source::Source;
use tilecache_protocol::install::OpenSlideSearch;
use tilecache_protocol::{
    AssociatedImage, Colouring, Details, Error, ErrorKind, Halving, ImageInfo, ImageKind,
    ImageNumbers, Level, Metadata, Result, SampleType, ScannedArea, Selection,
};
pub use tilecache_remote::Caller;
pub use voxels::Rows;

#[doc(hidden)]
pub use codec::test_support;
