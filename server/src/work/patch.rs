//! The tile requests of about one patch, which are queued and scheduled as one task.
//!
//! Whatever the session loop and the scheduler do for each tile limits the daemon's rate on any
//! number of cores. So a patch's requests become misses, and subscribe to pending decodes, only on
//! the worker that starts it.

use std::sync::{Arc, Weak};
use std::time::Instant;

use tilecache_formats::{Access, LevelGrid};
use tilecache_protocol::mailbox::TileRequest;

use crate::images::Image;
use crate::peers::Peer;
use crate::scheduler::{FetchMode, TaskCost};

pub struct PatchTask {
    /// Weak, so that a stalled task does not keep a closed connection's memory alive.
    pub peer: Weak<Peer>,
    pub image: Arc<Image>,
    /// Consecutive requests of one purpose for one level, which may be from several patches.
    pub requests: Box<[TileRequest]>,
    pub received: Instant,
}

impl PatchTask {
    /// Whether each tile of a level is a short decode of its own. Tiles that share a decode must
    /// subscribe to it at once, since they may be in different tasks.
    pub fn suits(image: &Image, grid: &LevelGrid) -> bool {
        !image.profile.is_async
            && matches!(grid.access, Access::Whole | Access::Cropped)
            && grid.decode_unit() == grid.tile()
    }

    /// A worker fetches for all the tiles first, and then decodes them one at a time.
    pub fn cost(&self, grid: &LevelGrid) -> TaskCost {
        let tiles = self.requests.len() as u32;
        TaskCost {
            file: self.image.id,
            device: self.image.identity.device,
            mode: FetchMode::Direct,
            stored_bytes: grid.stored_bytes.saturating_mul(tiles),
            working_bytes: grid.working_bytes,
            parts: tiles,
            is_part: false,
            starts_alone: false,
        }
    }
}
