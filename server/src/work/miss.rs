//! A tile request that the arena cannot answer: what to decode for it, and what that costs.

use std::array::from_fn;
use std::sync::{Arc, Weak};
use std::time::Instant;

use tilecache_formats::{Access, LevelGrid, Region};
use tilecache_protocol::arena::Arena;
use tilecache_protocol::mailbox::{AccessPattern, Purpose, TileRequest};
use tilecache_protocol::{ImageKind, TileKey, hash};
use tilecache_storage::Profile;

use crate::images::Image;
use crate::peers::Peer;
use crate::scheduler::{FetchMode, Priority, Prunable, RowSpan, TaskCost};
use crate::store::{InsertPolicy, Store};

/// The maximum working memory for a row of tiles that is read ahead because of one miss.
const MAX_READAHEAD_BYTES: u64 = 8 << 20;
/// A volume's tile is read whole once its parts have served this many times its voxels.
const PARTIAL_READS_PER_TILE: u32 = 2;
/// The maximum width and height of a [`PaintGroup`], in pixels.
const MAX_PAINT_SIDE: usize = 1024;

/// How a worker that waits for a store with this profile is scheduled.
pub fn waiting_mode(profile: &Profile) -> FetchMode {
    if profile.is_async { FetchMode::Blocking } else { FetchMode::Direct }
}

pub fn priority_of(request: &TileRequest) -> Priority {
    if request.purpose.is_demand() { Priority::Demand } else { Priority::Prefetch }
}

pub struct Miss {
    /// Weak, so that a stalled task does not keep a closed connection's memory alive.
    pub peer: Weak<Peer>,
    pub image: Arc<Image>,
    pub request: TileRequest,
    /// The requested pixels, in the coordinates of their level.
    pub region: Region,
    pub received: Instant,
    /// Set after a shared decode has failed. The retry decodes only the requested pixels.
    pub is_isolated: bool,
    /// Set after an asynchronous fetch has proved impossible. The retry blocks a worker instead.
    pub must_block: bool,
}

impl Prunable for Miss {
    fn is_needed(&self) -> bool {
        self.peer.strong_count() > 0
    }
}

impl Miss {
    pub fn grid(&self) -> LevelGrid {
        self.image.grid(&self.region)
    }

    pub fn insert_policy(&self) -> InsertPolicy {
        match (self.request.purpose, self.request.pattern) {
            (Purpose::Warm | Purpose::Prefetch, _) => InsertPolicy::Main,
            (_, AccessPattern::Blocks) => InsertPolicy::MainOnce,
            _ => InsertPolicy::Probation,
        }
    }

    /// The requested pixels, widened by those that are free to decode or likely to be read soon.
    pub fn region_to_decode(&self, store: &Store) -> Region {
        let grid = self.grid();
        let mut region = self.region;
        if self.is_isolated {
            return region;
        }
        if let Some(row) = self.readahead_row() {
            region = self.trim_cached_ends(row, &store.arena);
        } else if self.request.pattern != AccessPattern::Random {
            region = region.aligned(grid.decode_unit(), grid.size);
        } else if self.is_worth_whole_tile(store) {
            region = region.aligned(grid.tile(), grid.size);
        }
        grid.decoded_region(&region)
    }

    /// Whether the rest of the tile is likely to be requested while it is cached.
    fn is_worth_whole_tile(&self, store: &Store) -> bool {
        let cached = store.arena.find(&self.request.key);
        if self.image.kind == ImageKind::Slide {
            return cached.is_some();
        }
        // A volume's tile is cheap to read in part, so once tiles compete for slots, it must earn
        // its place. Tiles that are prefetched in part would replace each other before their reads.
        let pixels: u32 = self.grid().tile().iter().product();
        let has_earned = |(slot, _)| {
            !self.request.purpose.is_demand()
                || store.usage.pixels_served(slot) >= PARTIAL_READS_PER_TILE * pixels
        };
        self.image.profile.is_async || !store.has_evicted() || cached.is_some_and(has_earned)
    }

    /// The requested tile and the neighbours in its row that the client will read soon. `None`
    /// unless they can share an asynchronous fetch, which saves requests to the object store.
    fn readahead_row(&self) -> Option<Region> {
        if self.request.neighbours == [0; 2] || self.is_isolated || !self.is_async() {
            return None;
        }
        let grid = self.grid();
        let [left, right] = self.request.neighbours.map(|tiles| u32::from(tiles) * grid.tile()[0]);
        let mut row = self.region;
        row.start[0] = row.start[0].saturating_sub(left);
        row.end[0] = row.end[0].saturating_add(right).min(grid.size[0]);
        let row = row.aligned(grid.decode_unit(), grid.size);
        let columns = row.shape()[0].div_ceil(grid.decode_unit()[0] as usize) as u64;
        (columns * u64::from(grid.working_bytes) <= MAX_READAHEAD_BYTES).then_some(row)
    }

    /// Drops the cached tiles from both ends of `row`, where neighbouring blocks' rows overlap.
    fn trim_cached_ends(&self, row: Region, arena: &Arena) -> Region {
        let grid = self.grid();
        let is_missing = |part: &Region| {
            let (key, rect) = self.image.tile_of(part);
            arena.find_covering(&key, &rect).is_none()
        };
        let parts = row.cells(grid.tile()).map(|position| row.clip_to_cell(position, grid.tile()));
        let missing = parts.filter(is_missing).fold(self.region, |all, part| all.union(&part));
        missing.aligned(grid.decode_unit(), grid.size)
    }

    pub fn is_async(&self) -> bool {
        self.image.profile.is_async
            && !self.must_block
            && matches!(
                self.grid().access,
                Access::Whole | Access::Cropped | Access::Composite | Access::Direct
            )
    }

    pub fn priority(&self) -> Priority {
        priority_of(&self.request)
    }

    /// Misses with equal keys share a pending decode. `None` if this miss must not share one.
    pub fn decode_key(&self) -> Option<TileKey> {
        let grid = self.grid();
        let shape = grid.decode_unit();
        let plane = self.request.key.plane / grid.decode_unit_planes() * grid.decode_unit_planes();
        let start = self.readahead_row().unwrap_or(self.region).start;
        let position = from_fn(|axis| start[axis] / shape[axis]);
        (!self.is_isolated).then_some(TileKey { position, plane, ..self.request.key })
    }

    pub fn cost(&self) -> TaskCost {
        let grid = self.grid();
        let mut mode = waiting_mode(self.image.profile);
        let mut columns = 1;
        if self.is_async() {
            let region = self.readahead_row().unwrap_or(self.region);
            let Region { level, is_halved, plane, start, end } = region;
            let [width, height, depth] = grid.decode_unit();
            let row = hash((level, is_halved, plane, start[1] / height, start[2] / depth));
            let span = RowSpan { row, start: start[0] / width, end: end[0].div_ceil(width) };
            mode = FetchMode::Async(span);
            columns = span.end - span.start;
        }
        TaskCost {
            file: self.image.id,
            device: self.image.identity.device,
            mode,
            stored_bytes: grid.stored_bytes.saturating_mul(columns),
            working_bytes: grid.working_bytes.saturating_mul(columns),
            parts: 1,
            is_part: false,
            starts_alone: matches!(grid.access, Access::Streamed(_)),
        }
    }
}

/// Adjacent misses of one patch that are painted together, by OpenSlide or as a composite. The
/// stored chunks are not aligned with tiles, so a decode for each miss would repeat their work.
pub struct PaintGroup {
    /// The decode key of the first miss, which the whole group uses.
    key: TileKey,
    bounds: Region,
}

impl PaintGroup {
    /// The decode key for `miss`. A painted miss joins the `current` group, or starts a new one.
    pub fn decode_key(miss: &Miss, current: &mut Option<Self>) -> Option<TileKey> {
        let key = miss.decode_key()?;
        if miss.request.pattern != AccessPattern::Random
            || !matches!(miss.grid().access, Access::Composite | Access::OpenSlideRegion)
        {
            return Some(key);
        }
        let can_join = |group: &Self| {
            group.key.image == key.image
                && group.bounds.touches(&miss.region)
                && group.bounds.union(&miss.region).shape().iter().all(|&n| n <= MAX_PAINT_SIDE)
        };
        let Self { key, bounds } =
            current.take().filter(can_join).unwrap_or(Self { key, bounds: miss.region });
        *current = Some(Self { key, bounds: bounds.union(&miss.region) });
        Some(key)
    }
}
