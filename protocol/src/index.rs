//! The hash table from tiles to slots. It uses linear probing, with one writer (the daemon) and
//! lock-free, read-only readers.
//!
//! An entry is only a hint, because readers verify it against the slot's header. While a removal
//! shifts entries, a reader may miss a cached tile, which only costs it a request to the daemon.

use crate::sync::{AtomicU64, Ordering, fence};

/// A view of the hash table. Its length must be a power of two above the number of entries.
#[derive(Clone, Copy)]
pub struct Index<'a>(pub &'a [AtomicU64]);

const EMPTY: u64 = 0;

/// Packs a table entry. The slot number is stored plus one, so that no entry equals `EMPTY`.
fn entry(digest: u32, slot: u32) -> u64 {
    u64::from(digest) << 32 | u64::from(slot + 1)
}

impl Index<'_> {
    /// The table's length in words for an arena of `slots` slots. The load factor is at most 0.5.
    pub fn words(slots: usize) -> usize {
        (2 * slots).next_power_of_two()
    }

    /// Yields each position and its entry in probe order, starting at `start` and wrapping around.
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
                // Pairs with the `Release` stores in `insert` and `remove`: a reader that sees an
                // entry also sees the slot that was published before it.
                fence(Ordering::Acquire);
                (entry as u32).wrapping_sub(1)
            })
    }

    /// Adds an entry for a slot, which must already be published.
    pub fn insert(&self, digest: u32, slot: u32) {
        if let Some((at, _)) = self.probe(digest as usize).find(|&(_, entry)| entry == EMPTY) {
            self.0[at].store(entry(digest, slot), Ordering::Release);
        }
    }

    /// Removes a slot's entry. Backward-shift deletion keeps probes short without tombstones.
    pub fn remove(&self, digest: u32, slot: u32) {
        let mut cluster = self.probe(digest as usize).take_while(|&(_, entry)| entry != EMPTY);
        let Some((mut gap, _)) = cluster.find(|&(_, found)| found == entry(digest, slot)) else {
            return;
        };
        let distance = |from: usize, to: usize| to.wrapping_sub(from) & (self.0.len() - 1);
        for (at, entry) in cluster {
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
            for removed in (0..6).map(|i| (first + i * 5) % 6) {
                index.remove(digests[removed], removed as u32);
                present[removed] = false;
                for (slot, &digest) in digests.iter().enumerate() {
                    assert_eq!(index.candidates(digest).any(|s| s == slot as u32), present[slot]);
                }
            }
        }
    }
}
