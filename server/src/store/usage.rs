//! Slots' reference counts and use. Any thread can hold or release a slot without the store's lock.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_queue::SegQueue;
use smallvec::SmallVec;

/// Flag: the slot is free or being written.
const UNHOLDABLE: u32 = 1 << 31;
/// Flag: eviction skipped the slot because it was held, and must be told of its release.
const WATCHED: u32 = 1 << 30;

struct SlotCounters {
    /// The number of holds, combined with the `UNHOLDABLE` and `WATCHED` flags.
    state: AtomicU32,
    /// The number of pixels that clients have copied. Lost updates only affect the eviction order.
    pixels_served: AtomicU32,
}

pub struct SlotUsage {
    slots: Box<[SlotCounters]>,
    /// Watched slots whose last hold has ended.
    released: SegQueue<u32>,
}

impl SlotUsage {
    pub fn new(slots: usize) -> Self {
        let free = |_| SlotCounters { state: UNHOLDABLE.into(), pixels_served: 0.into() };
        Self { slots: (0..slots).map(free).collect(), released: SegQueue::new() }
    }

    fn state(&self, slot: u32) -> &AtomicU32 {
        &self.slots[slot as usize].state
    }

    /// Protects a slot from reuse until [`Self::release`]. Fails if it is free or being written.
    pub fn hold(&self, slot: u32) -> bool {
        // Acquire pairs with `end_write`, so that the holder sees the slot's current contents.
        let add = |state| (state & UNHOLDABLE == 0).then_some(state + 1);
        self.state(slot).fetch_update(Acquire, Relaxed, add).is_ok()
    }

    pub fn release(&self, slot: u32) {
        let remove = |state| Some(if state == WATCHED + 1 { 0 } else { state - 1 });
        // Release pairs with `claim_or_watch`, so that holders finish before a writer starts.
        if self.state(slot).fetch_update(Release, Relaxed, remove) == Ok(WATCHED + 1) {
            self.released.push(slot);
        }
    }

    /// Ends the writing of a slot, and gives the writer its first hold.
    pub fn end_write(&self, slot: u32) {
        self.state(slot).store(1, Release);
    }

    /// Claims a slot for reuse if nobody holds it. Otherwise returns false, and the slot will
    /// appear once in [`Self::take_released`] after its last hold ends.
    pub fn claim_or_watch(&self, slot: u32) -> bool {
        let mark = |state| Some(if state == 0 { UNHOLDABLE } else { state | WATCHED });
        self.state(slot).fetch_update(AcqRel, Relaxed, mark) == Ok(0)
    }

    pub fn take_released(&self) -> SmallVec<[u32; 32]> {
        std::iter::from_fn(|| self.released.pop()).collect()
    }

    /// The number of slots that are free, being written or held.
    pub fn count_unavailable(&self) -> usize {
        self.slots.iter().filter(|slot| slot.state.load(Relaxed) != 0).count()
    }

    /// Records that `pixels` were copied from `slot`. Both come from a client, and are untrusted.
    pub fn record_hit(&self, slot: u32, pixels: u32) {
        if let Some(SlotCounters { pixels_served, .. }) = self.slots.get(slot as usize) {
            pixels_served.store(pixels_served.load(Relaxed).saturating_add(pixels), Relaxed);
        }
    }

    pub fn pixels_served(&self, slot: u32) -> u32 {
        self.slots[slot as usize].pixels_served.load(Relaxed)
    }

    pub fn set_pixels_served(&self, slot: u32, pixels: u32) {
        self.slots[slot as usize].pixels_served.store(pixels, Relaxed);
    }
}
