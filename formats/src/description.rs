//! What a layout says of its image.

use crate::{Details, ImageInfo};

/// How much of a level must be decoded to get some pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Whole chunks.
    Whole,
    /// Part of a chunk costs less than all of it.
    Cropped,
    /// Only those pixels, however large their chunk is: they are stored as they are.
    Direct,
    /// Whole chunks, and the first read goes through the whole file to check it.
    Streamed,
    /// Whole chunks, by a library that does its own reading as it decodes.
    Opaque,
}

/// What reading a level takes. Memory is counted for each decoded byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub access: Access,
    /// The bytes that are fetched.
    pub stored: f32,
    /// The decoder's own buffers.
    pub working: f32,
}

/// What a file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// The geometry. A layout leaves the levels' tiles to [`crate::Source`].
    pub info: ImageInfo,
    /// The rest of what a handle knows.
    pub details: Details,
    /// The name of level 0's codec.
    pub codec: &'static str,
    /// One for each level.
    pub(crate) costs: Vec<Cost>,
}
