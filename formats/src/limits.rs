//! Upper limits on the sizes that a file may declare. Each is checked before memory is allocated.

use tilecache_protocol::allocation::ensure_room;

use crate::Result;
use crate::error::unsupported;

/// The most pixels along one side of an image.
pub const MAX_SIDE: u64 = 1 << 30;
/// The most bytes in a decoded chunk, over the channels of a tile. Uncompressed chunks are exempt.
pub const MAX_CHUNK_BYTES: u64 = 512 << 20;
pub const MAX_CHANNELS: u64 = 1024;
/// The most planes in a slide, or channels in a volume.
pub const MAX_PLANES: u64 = 1 << 16;
pub const MAX_LEVELS: u64 = 64;
pub const MAX_DIRECTORIES: u64 = 1 << 16;
/// The most tags in a TIFF file, over all its directories.
pub const MAX_TAGS: u64 = 1 << 21;
pub const MAX_TAG_BYTES: u64 = 64 << 20;
/// The most restart intervals in an NDPI level, or frames in a DICOM level.
pub const MAX_INDEXED_CHUNKS: u64 = 1 << 24;
/// The most files in a DICOM series or an OME-TIFF, or data files in an MRXS slide.
pub const MAX_SERIES_FILES: u64 = 1024;
/// The deepest nesting of DICOM sequences.
pub const MAX_NESTING: u64 = 32;
/// The most bytes in a decoded associated image.
pub const MAX_ASSOCIATED_BYTES: u64 = 128 << 20;
/// The most bytes in a file that is read whole, such as annotations, a table or a picture.
pub const MAX_WHOLE_FILE_BYTES: u64 = 1 << 30;
/// The most pixels along one side of a region that OpenSlide paints in one call.
pub const MAX_PAINTED_SIDE: u64 = 4096;
/// The most bytes in the canvas of a redrawn chunk, at four bytes per sample and per alpha value.
pub const MAX_REDRAWN_BYTES: u64 = 64 << 20;
/// The most photos in an MRXS slide, whether or not they were taken.
pub const MAX_PHOTOS: u64 = 1 << 20;
/// The most bytes in one decoded image of an MRXS slide, in its index, and in its `Slidedat.ini`.
pub const MAX_PHOTO_BYTES: u64 = 64 << 20;
pub const MAX_INDEX_BYTES: u64 = 64 << 20;
pub const MAX_INI_BYTES: u64 = 1 << 20;
/// The most bytes in one of a Zarr store's metadata files.
pub const MAX_JSON_BYTES: u64 = 16 << 20;
pub const MAX_ZARR_IMAGES: u64 = 256;
pub const MAX_SHARD_CHUNKS: u64 = 1 << 22;
/// The most decoded bytes in the Zarr chunks under one region, with all their slices and times.
pub const MAX_PLAN_BYTES: u64 = 1 << 30;

pub fn check(what: &str, value: impl Into<u128>, limit: u64) -> Result<()> {
    let value = value.into();
    if value > limit.into() {
        return Err(unsupported!("{what} is too large: {value}, and the limit is {limit}"));
    }
    Ok(())
}

/// Checks an associated image's size, and that there is memory to decode and to send it.
pub fn check_associated(bytes: u128) -> Result<()> {
    check("its size in bytes", bytes, MAX_ASSOCIATED_BYTES)?;
    ensure_room(4 * bytes as usize)
}
