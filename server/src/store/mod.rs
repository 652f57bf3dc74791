//! The daemon's side of the arena: which slot holds what, and which to reuse.
//!
//! Its lock covers the index and the eviction policy, and is taken for several tiles at a time.

mod eviction;
mod usage;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use tilecache_protocol::arena::{ArenaWriter, Draft};
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Rect, Stats, TileKey};

use self::eviction::Policy;
pub use self::eviction::Stay;
use self::usage::Usage;
use crate::lock::{Kind, Lock};

/// Tiles that are stored together.
pub const BATCH: usize = 4;
pub type Batch<T> = SmallVec<[T; BATCH]>;

/// A slot that has its pixels.
pub struct Written {
    pub draft: Draft,
    pub contents: SlotContents,
    pub stay: Stay,
}

pub struct Store {
    pub arena: ArenaWriter,
    pub usage: Usage,
    policy: Lock<Policy>,
    pins: AtomicUsize,
    /// Pins and reserved drafts. Neither runs out, so together they have half the arena.
    lent: AtomicUsize,
    evictions: AtomicU64,
}

impl Store {
    pub fn new(arena: ArenaWriter) -> Self {
        Self {
            usage: Usage::new(arena.slots()),
            policy: Lock::new(Kind::Store, Policy::new(arena.slots())),
            arena,
            pins: AtomicUsize::new(0),
            lent: AtomicUsize::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    /// The slot that has `rect` of a tile. The caller must release it.
    pub fn hold(&self, key: &TileKey, rect: &Rect) -> Option<u32> {
        let slot = self.arena.covering(key, rect).filter(|&slot| self.usage.hold(slot))?;
        // It may have been reused in between.
        if self.arena.contents(slot).is_some_and(|held| held.key == *key && held.rect.covers(rect))
        {
            return Some(slot);
        }
        self.usage.release(slot);
        None
    }

    /// Whether views have less than their half of the arena.
    pub fn may_pin(&self) -> bool {
        self.lent.load(Relaxed) < self.arena.slots() / 2
    }

    pub fn pins(&self) -> usize {
        self.pins.load(Relaxed)
    }

    /// Holds a slot that the caller holds once more, for a view. False if there are too many.
    pub fn pin(&self, slot: u32) -> bool {
        if !self.lend() {
            return false;
        }
        self.pins.fetch_add(1, Relaxed);
        self.usage.hold(slot)
    }

    pub fn unpin(&self, slot: u32) {
        self.usage.release(slot);
        self.pins.fetch_sub(1, Relaxed);
        self.lent.fetch_sub(1, Relaxed);
    }

    fn lend(&self) -> bool {
        let add = |lent| (lent < self.arena.slots() / 2).then_some(lent + 1);
        self.lent.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// A slot to write, that may be kept while storage is read.
    pub fn reserve(&self) -> Option<Draft> {
        if !self.lend() {
            return None;
        }
        let draft = self.allocate(1).pop();
        if draft.is_none() {
            self.end_reservations(1);
        }
        draft
    }

    /// So many reserved slots are about to be published or discarded.
    pub fn end_reservations(&self, count: usize) {
        self.lent.fetch_sub(count, Relaxed);
    }

    /// Up to `count` slots to write: fewer if the others are in use.
    pub fn allocate(&self, count: usize) -> Batch<Draft> {
        let mut slots = Batch::new();
        let mut evictions = 0;
        let mut policy = self.policy.lock();
        policy.catch_up(&self.usage);
        while slots.len() < count
            && let Some((slot, evicted)) = policy.take(&self.usage)
        {
            if let Some(digest) = evicted {
                self.arena.index().remove(digest, slot);
                evictions += 1;
            }
            slots.push(slot);
        }
        drop(policy);
        self.evictions.fetch_add(evictions, Relaxed);
        slots.into_iter().filter_map(|slot| self.arena.draft(slot)).collect()
    }

    /// Gives back a slot that could not be written.
    pub fn discard(&self, draft: Draft) {
        let slot = draft.slot();
        draft.publish(&SlotContents::default());
        self.policy.lock().give_back(slot);
    }

    /// Makes each slot the one that has its tile. The caller must release them.
    pub fn publish(&self, tiles: Batch<Written>) -> Batch<u32> {
        let mut published = Batch::new();
        let mut entries = Batch::new();
        for Written { draft, contents, stay } in tiles {
            let slot = draft.slot();
            draft.publish(&contents);
            let earlier = self.arena.find(&contents.key);
            self.usage.set_served(slot, earlier.map_or(0, |(old, _)| self.usage.served(old)));
            self.usage.open(slot);
            published.push((slot, contents));
            entries.push((contents.key.digest(), stay));
        }
        let mut policy = self.policy.lock();
        for ((slot, contents), (digest, mut stay)) in published.iter().zip(entries) {
            let replaced = self.arena.find(&contents.key);
            self.arena.index().insert(digest, *slot);
            if let Some((old, _)) = replaced {
                self.arena.index().remove(digest, old);
                if policy.retire(old, &self.usage) && stay == Stay::Probation {
                    stay = Stay::Proven;
                }
            }
            policy.admit(*slot, digest, contents.rect.area() as u32, stay);
        }
        drop(policy);
        published.iter().map(|&(slot, _)| slot).collect()
    }

    /// Drops all tiles of the images that are `outdated`.
    pub fn drop_tiles(&self, outdated: impl Fn(u64) -> bool) {
        let all = (0..self.arena.slots() as u32).filter_map(|slot| self.arena.contents(slot));
        for SlotContents { key, .. } in all.filter(|contents| outdated(contents.key.image)) {
            let mut policy = self.policy.lock();
            if let Some((slot, _)) = self.arena.find(&key) {
                self.arena.index().remove(key.digest(), slot);
                policy.retire(slot, &self.usage);
            }
        }
    }

    pub fn add_counts(&self, stats: &mut Stats) {
        let mut policy = self.policy.lock();
        policy.catch_up(&self.usage);
        let free = policy.free_slots();
        drop(policy);
        stats.slots = self.arena.slots() as u64;
        stats.slots_used = stats.slots - free as u64;
        stats.slots_held = self.usage.count_unavailable().saturating_sub(free) as u64;
        stats.pinned = self.pins() as u64;
        stats.evictions = self.evictions.load(Relaxed);
    }
}
