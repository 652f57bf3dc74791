//! Collects the bricks that a read of a gzipped volume inflates, as many as there is room for.
//!
//! Bricks are written row by row, but published only when the read ends, because the first read of
//! a file verifies the checksum only at its end.

use foldhash::{HashMap, HashSet};
use tilecache_formats::{FetchedPlan, MAX_SEGMENT_HEAP_BYTES, Region, Target, VoxelRows};
use tilecache_protocol::TileKey;
use tilecache_protocol::arena::SlotWriter;

use super::fetch::RegionRead;
use crate::images::Image;
use crate::store::Store;

pub enum BrickBuffer {
    Slot(SlotWriter),
    /// The fallback for a brick of the requested gzip segment, when no slot can be reserved.
    Heap(Vec<u8>),
}

pub struct Brick {
    pub part: Region,
    pub buffer: BrickBuffer,
}

pub struct BrickWriter<'a> {
    store: &'a Store,
    image: &'a Image,
    shape: [u32; 3],
    bricks: Vec<Brick>,
    indices: HashMap<TileKey, usize>,
    heap_bytes: usize,
    reserved_slots: usize,
}

impl<'a> BrickWriter<'a> {
    pub fn new(store: &'a Store, image: &'a Image, read: &RegionRead, fetch: &FetchedPlan) -> Self {
        let grid = image.grid(&read.region);
        let shape = grid.tile();
        let (bricks, indices) = Default::default();
        let mut writer =
            Self { store, image, shape, bricks, indices, heap_bytes: 0, reserved_slots: 0 };
        let mut requested = HashSet::default();
        for miss in &read.misses {
            if requested.insert(miss.request.key) {
                writer.add(miss.region.aligned(shape, grid.size), true);
            }
        }
        let Some((segment, others)) = fetch.plan.inflated_regions(&fetch.progress) else {
            return writer;
        };
        let parts =
            |region: Region| region.cells(shape).map(move |at| region.clip_to_cell(at, shape));
        let is_extra = |part: &Region| !requested.contains(&image.tile_of(part).0);
        let segment = || segment.iter().copied().flat_map(parts);
        // Clients tend to read forwards, so the bricks before the first requested one come last.
        let segment = segment().skip_while(is_extra).chain(segment().take_while(is_extra));
        let others = others.flat_map(parts).map(|part| (part, false));
        // Bricks that filled more than half of the arena would evict each other.
        let max_bricks = store.arena.slots() / 2;
        for (part, in_segment) in segment.map(|part| (part, true)).chain(others).take(max_bricks) {
            let (key, rect) = image.tile_of(&part);
            let is_new =
                !requested.contains(&key) && store.arena.find_covering(&key, &rect).is_none();
            if is_new && !writer.add(part, in_segment) {
                break;
            }
        }
        writer
    }

    /// Allocates a buffer for one brick. Returns false if there is no room.
    fn add(&mut self, part: Region, may_use_heap: bool) -> bool {
        let bytes = part.pixels() * self.image.pixel_bytes;
        let buffer = if let Some(writer) = self.store.reserve() {
            self.reserved_slots += 1;
            BrickBuffer::Slot(writer)
        } else if may_use_heap && self.heap_bytes + bytes <= MAX_SEGMENT_HEAP_BYTES as usize {
            self.heap_bytes += bytes;
            BrickBuffer::Heap(vec![0; bytes])
        } else {
            return false;
        };
        self.indices.insert(self.image.tile_of(&part).0, self.bricks.len());
        self.bricks.push(Brick { part, buffer });
        true
    }

    pub fn contains(&self, key: &TileKey) -> bool {
        self.indices.contains_key(key)
    }

    pub fn write(&mut self, rows: &VoxelRows) {
        for region in rows.regions() {
            for position in region.cells(self.shape) {
                let (key, _) = self.image.tile_of(&region.clip_to_cell(position, self.shape));
                let Some(&index) = self.indices.get(&key) else { continue };
                let Brick { part, buffer } = &mut self.bricks[index];
                let pixels = match buffer {
                    BrickBuffer::Slot(writer) => writer.pixels(),
                    BrickBuffer::Heap(pixels) => pixels,
                };
                rows.copy_to(&mut Target::new(pixels, *part, self.image.pixel_bytes));
            }
        }
    }

    /// Takes the bricks, those in slots first: heap bricks may have to wait for those very slots.
    pub fn take_all(&mut self) -> Vec<Brick> {
        self.bricks.sort_by_key(|brick| matches!(brick.buffer, BrickBuffer::Heap(_)));
        self.indices.clear();
        self.store.end_reservations(std::mem::take(&mut self.reserved_slots));
        std::mem::take(&mut self.bricks)
    }
}

impl Drop for BrickWriter<'_> {
    fn drop(&mut self) {
        for brick in self.take_all() {
            if let BrickBuffer::Slot(writer) = brick.buffer {
                self.store.discard(writer);
            }
        }
    }
}
