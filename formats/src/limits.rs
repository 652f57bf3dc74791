//! Upper limits on the sizes that a file may declare. Each is checked before memory is allocated.

use crate::Result;
use crate::error::unsupported;

/// The most pixels along one side of an image.
// RENAME: MAX_SIDE
pub const SIDE: u64 = 1 << 30;
/// The most bytes in a decoded chunk, over all channels. Uncompressed chunks are exempt.
// RENAME: MAX_CHUNK_BYTES
pub const CHUNK_BYTES: u64 = 512 << 20;
/// The most channels in a slide.
// RENAME: MAX_CHANNELS
pub const CHANNELS: u64 = 1024;
/// The most planes in a slide, or channels in a volume.
// RENAME: MAX_PLANES
pub const PLANES: u64 = 1 << 16;
/// The most levels in a pyramid.
// RENAME: MAX_LEVELS
pub const LEVELS: u64 = 64;
/// The most directories (IFDs) in a TIFF file.
// RENAME: MAX_DIRECTORIES
pub const DIRECTORIES: u64 = 1 << 16;
/// The most tags in a TIFF file, over all its directories.
// RENAME: MAX_TAGS
pub const TAGS: u64 = 1 << 21;
/// The most bytes in a tag's value, such as a description or an ICC profile.
// RENAME: MAX_TAG_BYTES
pub const TAG_BYTES: u64 = 64 << 20;
/// The most restart intervals in an NDPI level, or frames in a DICOM level.
// RENAME: MAX_INDEXED_CHUNKS
pub const INDEXED_CHUNKS: u64 = 1 << 24;
/// The most files in a DICOM series.
// RENAME: MAX_SERIES_FILES
pub const SERIES_FILES: u64 = 1024;
/// The deepest nesting of DICOM sequences.
// RENAME: MAX_NESTING
pub const NESTING: u64 = 32;
/// The most bytes in a decoded associated image.
// RENAME: MAX_ASSOCIATED_BYTES
pub const ASSOCIATED_BYTES: u64 = 128 << 20;
/// The most bytes in a file that is read whole, such as annotations, a table or a picture.
// RENAME: MAX_WHOLE_FILE_BYTES
pub const WHOLE_FILE_BYTES: u64 = 1 << 30;
/// The most pixels along one side of a region that OpenSlide paints in one call.
// RENAME: MAX_PAINTED_SIDE
pub const PAINTED_SIDE: u64 = 4096;
/// The most bytes in the canvas of a redrawn chunk, at four bytes per sample and per alpha value.
// RENAME: MAX_REDRAWN_BYTES
pub const REDRAWN_BYTES: u64 = 64 << 20;

pub(crate) fn check(what: &str, value: impl Into<u128>, limit: u64) -> Result<()> {
    match value.into() {
        value if value > limit.into() => {
            Err(unsupported!("{what} is too large: {value}, and the limit is {limit}"))
        }
        _ => Ok(()),
    }
}
