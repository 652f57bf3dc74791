//! Bounds on what a file may ask of us. Each is checked before anything is allocated.

use crate::Result;
use crate::error::unsupported;

/// Pixels along one side of an image.
pub const SIDE: u64 = 1 << 30;
/// Bytes in one decoded chunk, all channels together. An uncompressed one may be larger.
pub const CHUNK_BYTES: u64 = 512 << 20;
/// Channels of a slide.
pub const CHANNELS: u64 = 1024;
/// Planes of a slide, or channels of a volume.
pub const PLANES: u64 = 1 << 16;
/// Levels of a pyramid.
pub const LEVELS: u64 = 64;
/// Directories in a TIFF file.
pub const DIRECTORIES: u64 = 1 << 16;
/// Tags in all of a TIFF file's directories.
pub const TAGS: u64 = 1 << 21;
/// Bytes in a description, an ICC profile or any other value of a tag.
pub const TAG_BYTES: u64 = 64 << 20;
/// Restart intervals in a level of an NDPI, or frames in a level of a DICOM slide.
pub const INDEXED_CHUNKS: u64 = 1 << 24;
/// Files in a DICOM series.
pub const SERIES_FILES: u64 = 1024;
/// DICOM sequences inside each other.
pub const NESTING: u64 = 32;
/// Bytes in a decoded associated image.
pub const ASSOCIATED_BYTES: u64 = 128 << 20;
/// Bytes in a file that is read whole from a server: annotations, a table or a picture.
pub const WHOLE_FILE_BYTES: u64 = 1 << 30;
/// Pixels along one side of what OpenSlide paints in one call.
pub const PAINTED_SIDE: u64 = 4096;
/// Bytes that one chunk takes while it is redrawn: four for each sample and each opacity.
pub const REDRAWN_BYTES: u64 = 64 << 20;

/// Refuses `value` if it is above `limit`.
pub(crate) fn check(what: &str, value: impl Into<u128>, limit: u64) -> Result<()> {
    match value.into() {
        value if value > limit.into() => {
            Err(unsupported!("{what} is too large: {value}, and the limit is {limit}"))
        }
        _ => Ok(()),
    }
}
