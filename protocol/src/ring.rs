//! A single-producer, single-consumer (SPSC) ring in shared memory, with a sleep flag.
//!
//! Each side keeps its own cursor in private memory, and does not trust the shared copy of the
//! other side's. A garbage cursor yields garbage entries or [`CorruptRing`], but never an
//! out-of-bounds access.
//!
//! The sleep flag prevents lost wake-ups in the style of Dekker's algorithm. The consumer sets the
//! flag and then reads the producer's cursor; the producer stores its cursor and then reads the
//! flag. With a `SeqCst` fence between the two steps on both sides, at least one side sees the
//! other's store: either the consumer stays awake, or the producer wakes it.

use crate::sync::{AtomicU64, Ordering, fence};

// Offsets in words. Each control word has a cache line to itself, to avoid false sharing.
const PUBLISHED: usize = 0;
const CONSUMED: usize = 8;
/// The sleep flag: the `PUBLISHED` count at which the consumer must be woken, or 0 for no wake-up.
const WAKE_AT: usize = 16;
const ENTRIES: usize = 24;

/// The error for a producer's cursor that is behind the consumer's, or more than a ring ahead.
#[derive(Debug, PartialEq, Eq)]
pub struct CorruptRing;

/// A view of an SPSC ring whose entries are `N` words each.
#[derive(Clone, Copy)]
pub struct Ring<'a, const N: usize>(pub &'a [AtomicU64]);

impl<const N: usize> Ring<'_, N> {
    /// The length in words of a ring of `capacity` entries. `capacity` must be a power of two.
    pub const fn words(capacity: usize) -> usize {
        ENTRIES + capacity * N
    }

    fn capacity(&self) -> u64 {
        ((self.0.len() - ENTRIES) / N) as u64
    }

    fn entry(&self, cursor: u64) -> &[AtomicU64] {
        &self.0[ENTRIES + (cursor & (self.capacity() - 1)) as usize * N..][..N]
    }

    /// Producer: the total number of entries that the consumer has finished with.
    pub fn consumed(&self) -> u64 {
        // `Acquire` pairs with the `Release` in `consume`: the consumer has finished reading an
        // entry before the producer overwrites it.
        self.0[CONSUMED].load(Ordering::Acquire)
    }

    /// Producer: writes an entry, invisible until [`Self::publish`]. False if the ring is full.
    pub fn push(&self, cursor: &mut u64, entry: [u64; N]) -> bool {
        if cursor.wrapping_sub(self.consumed()) >= self.capacity() {
            return false;
        }
        for (word, value) in self.entry(*cursor).iter().zip(entry) {
            word.store(value, Ordering::Relaxed);
        }
        *cursor += 1;
        true
    }

    /// Producer: makes the entries before `cursor` visible. True if the consumer must be woken.
    #[must_use]
    pub fn publish(&self, cursor: u64) -> bool {
        // `Release` pairs with the `Acquire` in `peek`, so the consumer sees complete entries.
        self.0[PUBLISHED].store(cursor, Ordering::Release);
        // Pairs with the fence in `prepare_to_sleep`: at least one side sees the other's store.
        fence(Ordering::SeqCst);
        (1..=cursor).contains(&self.0[WAKE_AT].load(Ordering::Relaxed)) && self.clear_sleep_flag()
    }

    /// Clears the sleep flag, and returns whether it was set. Only one caller gets true, so the
    /// consumer is woken once. The flag guards no data, so `Relaxed` is enough.
    pub fn clear_sleep_flag(&self) -> bool {
        self.0[WAKE_AT].swap(0, Ordering::Relaxed) != 0
    }

    /// Consumer: copies out the entry at `cursor`, if it is published.
    pub fn peek(&self, cursor: u64) -> Result<Option<[u64; N]>, CorruptRing> {
        // `Acquire` pairs with the `Release` in `publish`, so a published entry is complete.
        match self.0[PUBLISHED].load(Ordering::Acquire).wrapping_sub(cursor) {
            0 => Ok(None),
            ready if ready > self.capacity() => Err(CorruptRing),
            _ => {
                let entry = self.entry(cursor);
                Ok(Some(std::array::from_fn(|i| entry[i].load(Ordering::Relaxed))))
            }
        }
    }

    /// Consumer: frees the entry at `cursor` for the producer to reuse, and advances `cursor`.
    pub fn consume(&self, cursor: &mut u64) {
        *cursor += 1;
        self.0[CONSUMED].store(*cursor, Ordering::Release);
    }

    /// Consumer: sets the sleep flag, to be woken once a total of `count` entries are published.
    /// Returns false if they already are, in which case the consumer must not sleep.
    #[must_use]
    pub fn prepare_to_sleep(&self, count: u64) -> bool {
        self.0[WAKE_AT].store(count, Ordering::Relaxed);
        // Pairs with the fence in `publish`: at least one side sees the other's store.
        fence(Ordering::SeqCst);
        self.0[PUBLISHED].load(Ordering::Relaxed) < count
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn fills_wraps_and_wakes_at_the_requested_count() {
        let words: Vec<_> = (0..Ring::<1>::words(2)).map(|_| AtomicU64::new(0)).collect();
        let ring = Ring::<1>(&words);
        let mut head = 0;
        let mut tail = 0;
        for round in 0..3 {
            assert!(ring.prepare_to_sleep(tail + 2));
            assert!(ring.push(&mut head, [round]) && !ring.publish(head));
            assert!(ring.push(&mut head, [9]) && ring.publish(head));
            assert!(!ring.push(&mut head, [0]) && !ring.publish(head));
            for expected in [round, 9] {
                assert_eq!(ring.peek(tail), Ok(Some([expected])));
                ring.consume(&mut tail);
            }
            assert_eq!(ring.peek(tail), Ok(None));
        }
        words[PUBLISHED].store(u64::MAX, Ordering::Relaxed);
        assert_eq!(ring.peek(tail), Err(CorruptRing));
    }
}
