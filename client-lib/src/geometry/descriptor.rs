//! The contents of an image handle. Saved handles store these structs by field name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tilecache_protocol::{
    Fingerprint, Halving, ImageDetails, ImageInfo, Level, Location, Selection,
};

use super::channel_map::ChannelMap;
use super::placement::Placement;
use crate::labels::Labels;

/// Identifies the pixels that the user opened, independently of any daemon or release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    /// An absolute path or a URL. For an in-memory mask, the name to use in errors.
    pub location: Location,
    pub selection: Selection,
    pub fingerprint: Fingerprint,
    /// Micrometres per level-0 pixel, from the file or from the caller's override.
    pub mpp: Option<[f64; 2]>,
    /// The stored channels that reads return, in order, if the caller has chosen some.
    #[serde(default)]
    pub channels: Option<Box<[u32]>>,
    /// For a mask, the coordinate system of its slide.
    pub frame: Option<Box<SlideFrame>>,
    /// For an in-memory mask, its polygons or pixels.
    pub labels: Option<Arc<Labels>>,
}

/// The levels of the slide in whose coordinates a mask is read, and the mask's position on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlideFrame {
    pub levels: Vec<Level>,
    pub halvings: Vec<Option<Halving>>,
    pub placement: Placement,
}

/// How a daemon divides an image into levels and tiles. Another release may divide it differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Geometry {
    pub info: ImageInfo,
    pub details: ImageDetails,
    /// How reads assemble the channels. `None` if they return the pixels of one tile plane.
    #[serde(skip)]
    pub channel_map: Option<Box<ChannelMap>>,
}

impl Geometry {
    /// Sets `channel_map` for the channels of `descriptor`, which must exist.
    pub fn map_channels(&mut self, descriptor: &Descriptor) {
        self.channel_map =
            ChannelMap::new(&self.info, descriptor.channels.as_deref()).map(Box::new);
    }
}

/// Everything that a handle saves: its descriptor, and its last binding to a daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandleContents {
    pub descriptor: Descriptor,
    pub geometry: Geometry,
    /// The protocol version of the daemon that supplied `geometry`.
    pub protocol: u32,
    /// Identifies the mounts of the process that saved `id`. With others, the path may name another
    /// file.
    #[serde(default)]
    pub mounts: u64,
    /// The last daemon's id for the image. Only a hint: if it is unknown, the file is reopened.
    pub id: u64,
}
