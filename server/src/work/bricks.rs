//! The bricks that a read of a gzipped volume keeps: as many as it may of all that it inflates.
//!
//! They are written as their rows pass, but stored only once the read has ended, since the first
//! read of a file learns at its end whether any of it is right.

use foldhash::{HashMap, HashSet};
use tilecache_formats::{Region, Rows, STRETCH_BYTES, Target};
use tilecache_protocol::TileKey;
use tilecache_protocol::arena::Draft;

use super::fetch::{Begun, Order};
use crate::images::Image;
use crate::store::Store;

pub enum Room {
    Slot(Draft),
    /// For the read's own stretch, while there are no slots to spare.
    Heap(Vec<u8>),
}

pub struct Brick {
    pub part: Region,
    pub room: Room,
}

pub struct Bricks<'a> {
    store: &'a Store,
    image: &'a Image,
    tile: [u32; 3],
    /// Those that are waited for come first.
    list: Vec<Brick>,
    places: HashMap<TileKey, usize>,
    heap_bytes: usize,
    /// How many have a slot.
    reserved: usize,
}

impl<'a> Bricks<'a> {
    pub fn new(store: &'a Store, image: &'a Image, order: &Order, begun: &Begun) -> Self {
        let grid = image.grid(&order.region);
        let tile = grid.tile();
        let places = HashMap::default();
        let mut bricks =
            Self { store, image, tile, list: Vec::new(), places, heap_bytes: 0, reserved: 0 };
        let mut wanted = HashSet::default();
        for waiter in &order.waiters {
            if wanted.insert(waiter.request.key) {
                bricks.add(waiter.region.aligned(tile, grid.size), true);
            }
        }
        let Some((own, others)) = begun.recipe.inflated(&begun.progress) else { return bricks };
        let parts = |region: Region| region.cells(tile).map(move |at| region.within(at, tile));
        let is_before = |part: &Region| !wanted.contains(&image.tile_of(part).0);
        let own = || own.iter().copied().flat_map(parts);
        // Readers go on rather than back, so those before the first wanted one come last.
        let own = own().skip_while(is_before).chain(own().take_while(is_before));
        let others = others.flat_map(parts).map(|part| (part, false));
        // More would push each other out.
        let most = store.arena.slots() / 2;
        for (part, is_own) in own.map(|part| (part, true)).chain(others).take(most) {
            let (key, rect) = image.tile_of(&part);
            let is_new = !wanted.contains(&key) && store.arena.covering(&key, &rect).is_none();
            if is_new && !bricks.add(part, is_own) {
                break;
            }
        }
        bricks
    }

    /// False if there is no room for it.
    fn add(&mut self, part: Region, may_use_heap: bool) -> bool {
        let bytes = part.pixels() * self.image.pixel_bytes;
        let room = if let Some(draft) = self.store.reserve() {
            self.reserved += 1;
            Room::Slot(draft)
        } else if may_use_heap && self.heap_bytes + bytes <= STRETCH_BYTES as usize {
            self.heap_bytes += bytes;
            Room::Heap(vec![0; bytes])
        } else {
            return false;
        };
        self.places.insert(self.image.tile_of(&part).0, self.list.len());
        self.list.push(Brick { part, room });
        true
    }

    pub fn has(&self, key: &TileKey) -> bool {
        self.places.contains_key(key)
    }

    pub fn write(&mut self, rows: &Rows) {
        for region in rows.regions() {
            for position in region.cells(self.tile) {
                let (key, _) = self.image.tile_of(&region.within(position, self.tile));
                let Some(&place) = self.places.get(&key) else { continue };
                let Brick { part, room } = &mut self.list[place];
                let pixels = match room {
                    Room::Slot(draft) => draft.pixels(),
                    Room::Heap(pixels) => pixels,
                };
                rows.copy_to(&mut Target::new(pixels, *part, self.image.pixel_bytes));
            }
        }
    }

    /// Those in slots come first, so that the others need not wait for a slot in vain.
    pub fn take_all(&mut self) -> Vec<Brick> {
        self.list.sort_by_key(|brick| matches!(brick.room, Room::Heap(_)));
        self.places.clear();
        self.store.end_reservations(std::mem::take(&mut self.reserved));
        std::mem::take(&mut self.list)
    }
}

impl Drop for Bricks<'_> {
    fn drop(&mut self) {
        for brick in self.take_all() {
            if let Room::Slot(draft) = brick.room {
                self.store.discard(draft);
            }
        }
    }
}
