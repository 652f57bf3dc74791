//! What a handle is made of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tilecache_protocol::{Details, Fingerprint, Halving, ImageInfo, Level, Location, Selection};

use super::placement::Placement;
use crate::labels::Labels;

/// Says which pixels are meant. It holds for every release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    /// An absolute path or a URL. For a drawn mask, the name that errors use.
    pub location: Location,
    pub selection: Selection,
    pub fingerprint: Fingerprint,
    /// The file's, or the caller's override.
    pub mpp: Option<[f64; 2]>,
    /// Set for a mask.
    pub frame: Option<Box<Frame>>,
    /// Set for a mask that is drawn, and not read from a file.
    pub labels: Option<Arc<Labels>>,
}

/// The slide whose coordinates a mask is read in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub levels: Vec<Level>,
    pub halvings: Vec<Option<Halving>>,
    pub placement: Placement,
}

/// How a daemon lays an image out in levels and tiles. Another release may do so differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Geometry {
    pub info: ImageInfo,
    pub details: Details,
}

/// The contents of a handle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub descriptor: Descriptor,
    pub geometry: Geometry,
    /// The protocol version of the daemon that gave the geometry.
    pub protocol: u32,
    /// What that daemon called the image. It is only a hint.
    pub id: u64,
}
