//! Turns slides and volumes into pixels. Knows nothing of shared memory.
//!
//! - `vendor`: recognises a file, and says which of its images are the levels.
//! - `container`: finds the bytes of a chunk.
//! - `codec`: turns a chunk's bytes into pixels.
//!
//! A read has two steps, so that a caller can wait for storage without idling a decoder:
//! [`Source::fetch`], then [`Source::decode`].

mod codec;
mod container;
mod description;
mod error;
mod file;
pub mod limits;
mod reader;
mod selection;
mod sound;
mod source;
#[cfg(feature = "turbojpeg")]
pub mod synthetic;
mod vendor;

pub use codec::codecs;
pub use description::{Colouring, Description, ImageNumbers, Level, Number, Region, Sample};
pub use error::{Error, ErrorKind, Result};
pub use file::{Identity, SourceFile};
pub use reader::{Associated, Fetched, Metadata, Pixels, Workspace};
pub use selection::Selection;
pub use source::Source;
pub use vendor::openslide::{OpenSlideSearch, openslide_version, search_for_openslide_in};

#[doc(hidden)]
pub use codec::jpeg::{Path as JpegPath, decode_window as decode_jpeg_window};
