//! Blends a model's overlapping outputs into a tiled, pyramidal BigTIFF that lies on a slide.
//!
//! ```
//! use tilecache_stitcher::{Options, Patches, Stitcher, Values};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("heat.tif");
//! let mut out = Stitcher::create(&path, Options::new([9000, 6000], [16.0; 2]))?;
//! let (locations, extents) = (&[[0, 0], [224, 0]], Some(&[[448.0; 2]; 2][..]));
//! let values = Values::F32(&[0.25, 0.75]);
//! out.add(&Patches { locations, extents, channels: 1, size: [1, 1], values })?;
//! out.finish(|| Ok(()))?;
//! # Ok::<(), tilecache_protocol::Error>(())
//! ```
//!
//! # From patches to the file
//!
//! 1. `patches` cuts each patch into one piece for each tile of the output that it covers.
//! 2. `log` appends the pieces to an unnamed file, with a linked list for each tile. Nothing is
//!    read yet, so the order of the patches costs no time, and memory holds only the lists' heads.
//! 3. At the end, `pyramid` visits the tiles on several threads. `tile` blends each one's pieces,
//!    and halves it into the next level.
//! 4. `tiff_file` writes the tiles under a temporary name, and renames the file once it is whole.

mod log;
mod options;
mod patches;
mod pyramid;
mod stitcher;
mod tiff_file;
mod tile;

pub use options::{Options, Reduce};
pub use patches::{Patches, Values};
pub use stitcher::Stitcher;
