//! The S3-FIFO eviction policy, as a plain data structure that knows nothing of shared memory.
//!
//! A new tile enters the probation queue, and moves to the main queue only if it is reused there. A
//! scan therefore passes through without evicting frequently used tiles.
//!
//! Reuse is counted in pixels, because a grid scan requests a tile for each patch that overlaps it,
//! but reads each pixel once. A tile is reused once it has served more pixels than its area.

use super::usage::SlotUsage;

const NO_SLOT: u32 = u32::MAX;
/// The maximum number of further trips through the main queue that a tile earns by past reuse.
const MAX_SECOND_CHANCES: u32 = 3;

/// The queue that a new tile enters. When several requests want one tile, the greatest value wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InsertPolicy {
    Probation,
    /// One pass through the main queue, however much the tile is used. Tiles of shuffled blocks are
    /// needed for longer than probation lasts, but their reuse does not predict further use.
    MainOnce,
    Main,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum QueueKind {
    Probation,
    Main,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SlotState {
    Free,
    Writing,
    Queued,
    /// The slot was held when eviction reached it, and is queued again once it is released.
    Held,
    /// The slot's tile was replaced or dropped. The slot becomes free once it is released.
    Retired,
}

#[derive(Clone, Copy)]
struct Node {
    state: SlotState,
    queue: QueueKind,
    older: u32,
    newer: u32,
    digest: u32,
    /// The tile counts as reused once it has served more than this number of pixels.
    area: u32,
}

#[derive(Clone, Copy)]
struct Fifo {
    oldest: u32,
    newest: u32,
    len: usize,
}

pub struct S3Fifo {
    nodes: Vec<Node>,
    /// Indexed by [`QueueKind`].
    fifos: [Fifo; 2],
    /// A stack: reusing the last slot freed leaves untouched slots without physical memory.
    free: Vec<u32>,
    /// Digests of the tiles recently evicted from probation. Such a tile skips it if it returns.
    ghosts: Vec<u32>,
}

impl S3Fifo {
    pub fn new(slots: usize) -> Self {
        let node = Node {
            state: SlotState::Free,
            queue: QueueKind::Probation,
            older: NO_SLOT,
            newer: NO_SLOT,
            digest: 0,
            area: 0,
        };
        Self {
            nodes: vec![node; slots],
            fifos: [Fifo { oldest: NO_SLOT, newest: NO_SLOT, len: 0 }; 2],
            free: (0..slots as u32).rev().collect(),
            ghosts: vec![0; slots],
        }
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// Requeues or frees the slots that were skipped while they were held, and have been released.
    pub fn reclaim_released(&mut self, usage: &SlotUsage) {
        for slot in usage.take_released().into_iter().rev() {
            match self.node(slot).state {
                SlotState::Retired => self.free_or_watch(slot, usage),
                _ => self.link(slot),
            }
        }
    }

    /// A slot to write, and the digest of any tile evicted from it. `None` if all slots are in use.
    pub fn allocate(&mut self, usage: &SlotUsage) -> Option<(u32, Option<u32>)> {
        let (slot, evicted) = match self.free.pop() {
            Some(slot) => (slot, None),
            None => self.evict(usage).map(|slot| (slot, Some(self.nodes[slot as usize].digest)))?,
        };
        self.node(slot).state = SlotState::Writing;
        Some((slot, evicted))
    }

    fn evict(&mut self, usage: &SlotUsage) -> Option<u32> {
        loop {
            let [probation, main] = self.fifos;
            let on_probation = probation.len > self.nodes.len() / 10 || main.len == 0;
            let slot = if on_probation { probation.oldest } else { main.oldest };
            if slot == NO_SLOT {
                return None;
            }
            self.unlink(slot);
            let Node { area, digest, .. } = *self.node(slot);
            let max_used = area.saturating_add((area / 2).saturating_mul(MAX_SECOND_CHANCES));
            let used = usage.pixels_served(slot).min(max_used);
            if used > area {
                usage.set_pixels_served(slot, used - area / 2 - 1);
                self.node(slot).queue = QueueKind::Main;
                self.link(slot);
            } else if usage.claim_or_watch(slot) {
                if on_probation {
                    *self.ghost(digest) = digest;
                }
                return Some(slot);
            } else {
                self.node(slot).state = SlotState::Held;
            }
        }
    }

    pub fn admit(&mut self, slot: u32, digest: u32, area: u32, policy: InsertPolicy) {
        let skips_probation = policy != InsertPolicy::Probation || *self.ghost(digest) == digest;
        let node = self.node(slot);
        node.queue = if skips_probation { QueueKind::Main } else { QueueKind::Probation };
        node.digest = digest;
        node.area = if policy == InsertPolicy::MainOnce { u32::MAX } else { area };
        self.link(slot);
    }

    /// Frees a slot that is in no queue and that nobody holds.
    pub fn free(&mut self, slot: u32) {
        self.node(slot).state = SlotState::Free;
        self.free.push(slot);
    }

    /// Frees a slot as soon as nobody holds it. Returns true if its tile was in the main queue.
    pub fn retire(&mut self, slot: u32, usage: &SlotUsage) -> bool {
        if self.node(slot).state == SlotState::Queued {
            self.unlink(slot);
            self.free_or_watch(slot, usage);
        } else {
            self.node(slot).state = SlotState::Retired;
        }
        self.node(slot).queue == QueueKind::Main
    }

    fn free_or_watch(&mut self, slot: u32, usage: &SlotUsage) {
        if usage.claim_or_watch(slot) {
            self.free(slot);
        } else {
            self.node(slot).state = SlotState::Retired;
        }
    }

    fn node(&mut self, slot: u32) -> &mut Node {
        &mut self.nodes[slot as usize]
    }

    fn ghost(&mut self, digest: u32) -> &mut u32 {
        &mut self.ghosts[digest as usize % self.nodes.len()]
    }

    fn fifo(&mut self, slot: u32) -> &mut Fifo {
        &mut self.fifos[self.nodes[slot as usize].queue as usize]
    }

    fn link(&mut self, slot: u32) {
        let fifo = self.fifo(slot);
        fifo.len += 1;
        let older = std::mem::replace(&mut fifo.newest, slot);
        match older {
            NO_SLOT => fifo.oldest = slot,
            _ => self.node(older).newer = slot,
        }
        let node = self.node(slot);
        node.state = SlotState::Queued;
        node.older = older;
        node.newer = NO_SLOT;
    }

    fn unlink(&mut self, slot: u32) {
        let Node { older, newer, .. } = *self.node(slot);
        self.fifo(slot).len -= 1;
        match older {
            NO_SLOT => self.fifo(slot).oldest = newer,
            _ => self.node(older).newer = newer,
        }
        match newer {
            NO_SLOT => self.fifo(slot).newest = older,
            _ => self.node(newer).older = older,
        }
    }

    /// Panics unless every slot is in exactly the queue or free list that its state implies.
    #[cfg(test)]
    fn validate(&self) {
        let mut references = vec![0; self.nodes.len()];
        for (fifo, queue) in self.fifos.iter().zip([QueueKind::Probation, QueueKind::Main]) {
            let mut at = fifo.oldest;
            let mut previous = NO_SLOT;
            for _ in 0..fifo.len {
                let node = self.nodes[at as usize];
                assert_eq!(node.state, SlotState::Queued);
                assert_eq!((node.queue, node.older), (queue, previous));
                references[at as usize] += 1;
                previous = at;
                at = node.newer;
            }
            assert_eq!((at, previous), (NO_SLOT, fifo.newest));
        }
        for &slot in &self.free {
            assert_eq!(self.nodes[slot as usize].state, SlotState::Free);
            references[slot as usize] += 1;
        }
        for (node, references) in self.nodes.iter().zip(references) {
            let is_listed = matches!(node.state, SlotState::Free | SlotState::Queued);
            assert_eq!(references, i32::from(is_listed));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn admit(cache: &mut S3Fifo, usage: &SlotUsage, slot: u32, digest: u32, area: u32, main: bool) {
        usage.end_write(slot);
        usage.set_pixels_served(slot, 0);
        let policy = if main { InsertPolicy::Main } else { InsertPolicy::Probation };
        cache.admit(slot, digest, area, policy);
        usage.release(slot);
    }

    #[test]
    fn a_grid_scan_does_not_evict_reused_tiles() {
        let mut cache = S3Fifo::new(100);
        let usage = SlotUsage::new(100);
        let mut cached = HashMap::new();
        let mut read = |tile: u32, pixels| {
            let known = cached.get(&tile).copied();
            let slot = known.unwrap_or_else(|| {
                let (slot, _) = cache.allocate(&usage).unwrap();
                cached.retain(|_, held| *held != slot);
                cached.insert(tile, slot);
                admit(&mut cache, &usage, slot, tile, 400, false);
                slot
            });
            usage.record_hit(slot, pixels);
            known.is_some()
        };
        for tile in (1..=60).chain(1..=60) {
            read(tile, 400);
        }
        for quarter in 4000..40_000 {
            read(quarter / 4, 100);
        }
        assert!((1..=60).all(|tile| read(tile, 400)));
    }

    proptest! {
        #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn held_slots_are_never_taken_and_none_is_lost(slots in 2..24usize, steps in prop::collection::vec((0..6, any::<u32>()), 0..300)) {
            let mut cache = S3Fifo::new(slots);
            let usage = SlotUsage::new(slots);
            let mut cached = Vec::<u32>::new();
            let mut held = Vec::<u32>::new();
            for (step, number) in steps {
                let pick = |from: &[u32]| (!from.is_empty()).then(|| number as usize % from.len());
                match step {
                    0..=2 => {
                        cache.reclaim_released(&usage);
                        let Some((slot, evicted)) = cache.allocate(&usage) else {
                            prop_assert!((0..slots as u32).all(|slot| held.contains(&slot)));
                            continue;
                        };
                        prop_assert!(!held.contains(&slot) && !usage.hold(slot));
                        prop_assert_eq!(evicted.is_some(), cached.contains(&slot));
                        cached.retain(|&other| other != slot);
                        if let Some(at) = pick(&cached).filter(|_| step == 2) {
                            cache.retire(cached.swap_remove(at), &usage);
                        }
                        admit(&mut cache, &usage, slot, number % 50, 1 + number % 100, step == 1);
                        cached.push(slot);
                    }
                    3 => usage.record_hit(number % 30, number),
                    4 => if let Some(at) = pick(&cached) {
                        prop_assert!(usage.hold(cached[at]));
                        held.push(cached[at]);
                    },
                    _ => if let Some(at) = pick(&held) {
                        usage.release(held.swap_remove(at));
                    },
                }
                cache.validate();
            }
        }
    }
}
