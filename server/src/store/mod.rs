//! The daemon's side of the arena: which slot has which tile, and which slot to reuse next.
//!
//! One lock covers index writes and the eviction policy, and is taken for several tiles at once.

mod eviction;
mod history;
mod usage;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use tilecache_protocol::arena::{ArenaWriter, SlotWriter};
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Rect, Stats, TileKey};

pub use self::eviction::InsertPolicy;
use self::eviction::S3Fifo;
use self::history::EvictionHistory;
use self::usage::SlotUsage;
use crate::lock::{Lock, LockKind};

/// Enough for a 40x patch of 512 px, which touches at most 3 x 3 tiles of 256 px.
pub const MAX_PATCH_TILES: usize = 12;

/// A list that needs no heap allocation for the tiles of one patch.
pub type InlineVec<T> = SmallVec<[T; MAX_PATCH_TILES]>;

pub struct WrittenTile {
    pub writer: SlotWriter,
    pub contents: SlotContents,
    pub policy: InsertPolicy,
}

pub struct Store {
    pub arena: ArenaWriter,
    pub usage: SlotUsage,
    eviction: Lock<S3Fifo>,
    pins: AtomicUsize,
    /// Pins and reservations never expire, so together they are limited to half of the arena.
    pinned_or_reserved: AtomicUsize,
    evictions: AtomicU64,
    history: EvictionHistory,
}

impl Store {
    pub fn new(arena: ArenaWriter) -> Self {
        Self {
            usage: SlotUsage::new(arena.slots()),
            eviction: Lock::new(LockKind::Store, S3Fifo::new(arena.slots())),
            history: EvictionHistory::new(arena.slots()),
            arena,
            pins: AtomicUsize::new(0),
            pinned_or_reserved: AtomicUsize::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    /// Finds and holds the slot that has `rect` of a tile. The caller must release the hold.
    pub fn hold(&self, key: &TileKey, rect: &Rect) -> Option<u32> {
        let slot = self.arena.find_covering(key, rect).filter(|&slot| self.usage.hold(slot))?;
        // The slot may have been reused between the lookup and the hold.
        if self.arena.contents(slot).is_some_and(|held| held.key == *key && held.rect.covers(rect))
        {
            return Some(slot);
        }
        self.usage.release(slot);
        None
    }

    /// Whether the arena has ever been full.
    pub fn has_evicted(&self) -> bool {
        self.evictions.load(Relaxed) > 0
    }

    pub fn may_pin(&self) -> bool {
        self.pinned_or_reserved.load(Relaxed) < self.arena.slots() / 2
    }

    pub fn pins(&self) -> usize {
        self.pins.load(Relaxed)
    }

    /// Pins `slot`, which the caller must hold. Returns false if too much of the arena is pinned.
    pub fn pin(&self, slot: u32) -> bool {
        if !self.try_pin_or_reserve() {
            return false;
        }
        self.pins.fetch_add(1, Relaxed);
        self.usage.hold(slot)
    }

    pub fn unpin(&self, slot: u32) {
        self.usage.release(slot);
        self.pins.fetch_sub(1, Relaxed);
        self.pinned_or_reserved.fetch_sub(1, Relaxed);
    }

    fn try_pin_or_reserve(&self) -> bool {
        let add = |count| (count < self.arena.slots() / 2).then_some(count + 1);
        self.pinned_or_reserved.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Allocates a slot that the caller may keep while it waits for storage.
    pub fn reserve(&self) -> Option<SlotWriter> {
        if !self.try_pin_or_reserve() {
            return None;
        }
        let writer = self.allocate(1).pop();
        if writer.is_none() {
            self.end_reservations(1);
        }
        writer
    }

    /// Ends the reservation of `count` slots that are about to be published or discarded.
    pub fn end_reservations(&self, count: usize) {
        self.pinned_or_reserved.fetch_sub(count, Relaxed);
    }

    /// Allocates up to `count` slots to write, evicting tiles if need be. Held slots are skipped.
    pub fn allocate(&self, count: usize) -> InlineVec<SlotWriter> {
        let mut slots = InlineVec::new();
        let mut evictions = InlineVec::new();
        let mut eviction = self.eviction.lock();
        eviction.reclaim_released(&self.usage);
        while slots.len() < count
            && let Some((slot, evicted)) = eviction.allocate(&self.usage)
        {
            if let Some(digest) = evicted {
                self.arena.index().remove(digest, slot);
                evictions.push(digest);
            }
            slots.push(slot);
        }
        drop(eviction);
        self.evictions.fetch_add(evictions.len() as u64, Relaxed);
        evictions.into_iter().for_each(|digest| self.history.record_eviction(digest));
        slots.into_iter().filter_map(|slot| self.arena.begin_write(slot)).collect()
    }

    pub fn discard(&self, writer: SlotWriter) {
        let slot = writer.slot();
        writer.publish(&SlotContents::default());
        self.eviction.lock().free(slot);
    }

    /// Makes tiles visible, replacing older copies. The caller must release its hold on each slot.
    pub fn publish(&self, tiles: InlineVec<WrittenTile>) -> InlineVec<u32> {
        let mut published = InlineVec::new();
        let mut entries = InlineVec::new();
        for WrittenTile { writer, contents, policy } in tiles {
            let slot = writer.slot();
            writer.publish(&contents);
            let previous = self.arena.find(&contents.key);
            let served = previous.map_or(0, |(old, _)| self.usage.pixels_served(old));
            self.usage.set_pixels_served(slot, served);
            self.usage.end_write(slot);
            self.history.record_load(contents.key.digest());
            published.push((slot, contents));
            entries.push((contents.key.digest(), policy));
        }
        let mut eviction = self.eviction.lock();
        for ((slot, contents), (digest, mut policy)) in published.iter().zip(entries) {
            let replaced = self.arena.find(&contents.key);
            self.arena.index().insert(digest, *slot);
            if let Some((old, _)) = replaced {
                self.arena.index().remove(digest, old);
                if eviction.retire(old, &self.usage) && policy == InsertPolicy::Probation {
                    policy = InsertPolicy::Main;
                }
            }
            eviction.admit(*slot, digest, contents.rect.pixels() as u32, policy);
        }
        drop(eviction);
        published.iter().map(|&(slot, _)| slot).collect()
    }

    pub fn drop_tiles(&self, is_stale: impl Fn(u64) -> bool) {
        let all = (0..self.arena.slots() as u32).filter_map(|slot| self.arena.contents(slot));
        for SlotContents { key, .. } in all.filter(|contents| is_stale(contents.key.image)) {
            let mut eviction = self.eviction.lock();
            if let Some((slot, _)) = self.arena.find(&key) {
                self.arena.index().remove(key.digest(), slot);
                eviction.retire(slot, &self.usage);
            }
        }
    }

    pub fn add_counts(&self, stats: &mut Stats) {
        let mut eviction = self.eviction.lock();
        eviction.reclaim_released(&self.usage);
        let free = eviction.free_slots();
        drop(eviction);
        stats.slots = self.arena.slots() as u64;
        stats.slots_used = stats.slots - free as u64;
        stats.slots_held = self.usage.count_unavailable().saturating_sub(free) as u64;
        stats.pinned = self.pins() as u64;
        stats.tiles_reloaded = self.history.reloads();
        stats.evictions = self.evictions.load(Relaxed);
    }
}
