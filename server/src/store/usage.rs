//! Who uses each slot. Any thread can hold and release a slot without the store's lock.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::lock::Lock;

/// The slot is free or being written, and cannot be held.
const TAKEN: u32 = 1 << 31;
/// The eviction policy found it held, and wants to be told when it no longer is.
const WATCHED: u32 = 1 << 30;

struct Slot {
    /// The number of holds, and the flags above.
    state: AtomicU32,
    /// The pixels that were copied from it. Updates may be lost: it only steers eviction.
    served: AtomicU32,
}

pub struct Usage {
    slots: Box<[Slot]>,
    /// Watched slots whose last hold has ended.
    released: Lock<Vec<u32>>,
}

impl Usage {
    pub fn new(slots: usize) -> Self {
        let free = |_| Slot { state: AtomicU32::new(TAKEN), served: AtomicU32::new(0) };
        Self { slots: (0..slots).map(free).collect(), released: Lock::default() }
    }

    fn state(&self, slot: u32) -> &AtomicU32 {
        &self.slots[slot as usize].state
    }

    /// Keeps a slot from being reused, until [`Self::release`]. False if it is too late.
    pub fn hold(&self, slot: u32) -> bool {
        // Acquire: pairs with `open`, so that the holder sees what the slot has now.
        let add = |state| (state & TAKEN == 0).then_some(state + 1);
        self.state(slot).fetch_update(Acquire, Relaxed, add).is_ok()
    }

    pub fn release(&self, slot: u32) {
        let remove = |state| Some(if state == WATCHED + 1 { 0 } else { state - 1 });
        // Release: pairs with `take_or_watch`, so that a writer follows all holders.
        if self.state(slot).fetch_update(Release, Relaxed, remove) == Ok(WATCHED + 1) {
            self.released.lock().push(slot);
        }
    }

    /// Ends the writing of a slot, and gives the writer its first hold.
    pub fn open(&self, slot: u32) {
        self.state(slot).store(1, Release);
    }

    /// Takes a slot that nobody holds. Any other will be among [`Self::released`] once.
    pub fn take_or_watch(&self, slot: u32) -> bool {
        let mark = |state| Some(if state == 0 { TAKEN } else { state | WATCHED });
        self.state(slot).fetch_update(AcqRel, Relaxed, mark) == Ok(0)
    }

    /// Swaps the list for an `empty` one.
    pub fn released(&self, empty: &mut Vec<u32>) {
        std::mem::swap(&mut *self.released.lock(), empty);
    }

    /// The slots that are free, being written or held.
    pub fn count_unavailable(&self) -> usize {
        self.slots.iter().filter(|slot| slot.state.load(Relaxed) != 0).count()
    }

    /// Notes that `pixels` were copied from a slot. Both numbers come from clients.
    pub fn touch(&self, slot: u32, pixels: u32) {
        if let Some(Slot { served, .. }) = self.slots.get(slot as usize) {
            served.store(served.load(Relaxed).saturating_add(pixels), Relaxed);
        }
    }

    pub fn served(&self, slot: u32) -> u32 {
        self.slots[slot as usize].served.load(Relaxed)
    }

    pub fn set_served(&self, slot: u32, pixels: u32) {
        self.slots[slot as usize].served.store(pixels, Relaxed);
    }
}
