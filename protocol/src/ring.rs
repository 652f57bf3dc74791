//! A ring with one producer and one consumer, and the handshake that wakes a sleeping consumer.
//!
//! Each side keeps its own cursor in private memory. What it reads of the other's can be garbage,
//! which yields garbage entries or [`Corrupt`], and never an access out of bounds.

use crate::sync::{AtomicU64, Ordering, fence};

// A cache line each, as different processes write them.
const PUBLISHED: usize = 0;
const CONSUMED: usize = 8;
const WAKE_AT: usize = 16;
const ENTRIES: usize = 24;

/// The other side's cursor is impossible.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A view of a ring whose entries are `N` words.
#[derive(Clone, Copy)]
pub struct Ring<'a, const N: usize>(pub &'a [AtomicU64]);

impl<const N: usize> Ring<'_, N> {
    /// The length of a ring of `capacity` entries, a power of two.
    pub const fn words(capacity: usize) -> usize {
        ENTRIES + capacity * N
    }

    fn capacity(&self) -> u64 {
        ((self.0.len() - ENTRIES) / N) as u64
    }

    fn entry(&self, cursor: u64) -> &[AtomicU64] {
        &self.0[ENTRIES + (cursor & (self.capacity() - 1)) as usize * N..][..N]
    }

    /// Producer: how many entries the consumer has finished with.
    pub fn consumed(&self) -> u64 {
        // Pairs with `consume`: its reads are over before we overwrite.
        self.0[CONSUMED].load(Ordering::Acquire)
    }

    /// Producer: writes an entry, unseen until [`Self::publish`]. False if the ring is full.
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

    /// Producer: shows the entries before `cursor`. True if the consumer must be woken.
    #[must_use]
    pub fn publish(&self, cursor: u64) -> bool {
        self.0[PUBLISHED].store(cursor, Ordering::Release);
        // Pairs with the fence in `may_sleep`: at least one side sees the other's store.
        fence(Ordering::SeqCst);
        (1..=cursor).contains(&self.0[WAKE_AT].load(Ordering::Relaxed)) && self.take_sleeper()
    }

    /// Whether the consumer was asleep. Whoever gets true from this wakes it, so it is woken once.
    pub fn take_sleeper(&self) -> bool {
        self.0[WAKE_AT].swap(0, Ordering::Relaxed) != 0
    }

    /// Consumer: copies out the entry at `cursor`, if it is published.
    pub fn peek(&self, cursor: u64) -> Result<Option<[u64; N]>, Corrupt> {
        // Pairs with the store in `publish`.
        match self.0[PUBLISHED].load(Ordering::Acquire).wrapping_sub(cursor) {
            0 => Ok(None),
            ready if ready > self.capacity() => Err(Corrupt),
            _ => {
                let entry = self.entry(cursor);
                Ok(Some(std::array::from_fn(|i| entry[i].load(Ordering::Relaxed))))
            }
        }
    }

    /// Consumer: gives the entry at `cursor` back to the producer.
    pub fn consume(&self, cursor: &mut u64) {
        *cursor += 1;
        self.0[CONSUMED].store(*cursor, Ordering::Release);
    }

    /// Consumer: asks to be woken once `count` entries in all are published. False if they are.
    #[must_use]
    pub fn may_sleep(&self, count: u64) -> bool {
        self.0[WAKE_AT].store(count, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.0[PUBLISHED].load(Ordering::Relaxed) < count
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn fills_wraps_and_wakes_at_the_asked_count() {
        let words: Vec<_> = (0..Ring::<1>::words(2)).map(|_| AtomicU64::new(0)).collect();
        let ring = Ring::<1>(&words);
        let mut head = 0;
        let mut tail = 0;
        for round in 0..3 {
            assert!(ring.may_sleep(tail + 2));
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
        assert_eq!(ring.peek(tail), Err(Corrupt));
    }
}
