//! The map from tiles to slots: linear probing, with one writer and readers that never write.
//!
//! An entry is only a hint, since readers check the slot's own header. While entries move, a
//! reader may miss a tile that is there, and then asks the daemon.

use crate::sync::{AtomicU64, Ordering, fence};

/// A view of the index. Its length is a power of two, above the number of entries.
#[derive(Clone, Copy)]
pub struct Index<'a>(pub &'a [AtomicU64]);

const EMPTY: u64 = 0;

fn entry(digest: u32, slot: u32) -> u64 {
    u64::from(digest) << 32 | u64::from(slot + 1)
}

impl Index<'_> {
    /// The length for an arena of `slots` slots.
    pub fn words(slots: usize) -> usize {
        (2 * slots).next_power_of_two()
    }

    /// Every position from `start`, with its entry.
    #[inline]
    fn probe(&self, start: usize) -> impl Iterator<Item = (usize, u64)> {
        let mask = self.0.len() - 1;
        (start..start + self.0.len())
            .map(move |at| (at & mask, self.0[at & mask].load(Ordering::Relaxed)))
    }

    /// The slots that may hold the tile with this digest.
    #[inline]
    pub fn candidates(&self, digest: u32) -> impl Iterator<Item = u32> {
        self.probe(digest as usize)
            .take_while(|&(_, entry)| entry != EMPTY)
            .filter(move |&(_, entry)| (entry >> 32) as u32 == digest)
            .map(|(_, entry)| {
                // Pairs with the writer's stores: the slot was published before its entry.
                fence(Ordering::Acquire);
                (entry as u32).wrapping_sub(1)
            })
    }

    /// Adds a published slot.
    pub fn insert(&self, digest: u32, slot: u32) {
        if let Some((at, _)) = self.probe(digest as usize).find(|&(_, entry)| entry == EMPTY) {
            self.0[at].store(entry(digest, slot), Ordering::Release);
        }
    }

    /// Removes a slot, and closes the gap so that probes stay short without tombstones.
    pub fn remove(&self, digest: u32, slot: u32) {
        let mut run = self.probe(digest as usize).take_while(|&(_, entry)| entry != EMPTY);
        let Some((mut gap, _)) = run.find(|&(_, found)| found == entry(digest, slot)) else {
            return;
        };
        let distance = |from: usize, to: usize| to.wrapping_sub(from) & (self.0.len() - 1);
        for (at, entry) in run {
            if distance((entry >> 32) as usize, at) >= distance(gap, at) {
                self.0[gap].store(entry, Ordering::Release);
                gap = at;
            }
        }
        self.0[gap].store(EMPTY, Ordering::Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn colliding_entries_survive_every_order_of_removal() {
        let digests = [6, 7, 6, 14, 0, 7];
        for first in 0..digests.len() {
            let words: Vec<_> = (0..8).map(|_| AtomicU64::new(0)).collect();
            let index = Index(&words);
            let mut present = [true; 6];
            (0..).zip(digests).for_each(|(slot, digest)| index.insert(digest, slot));
            for gone in (0..6).map(|i| (first + i * 5) % 6) {
                index.remove(digests[gone], gone as u32);
                present[gone] = false;
                for (slot, &digest) in digests.iter().enumerate() {
                    assert_eq!(index.candidates(digest).any(|s| s == slot as u32), present[slot]);
                }
            }
        }
    }
}
