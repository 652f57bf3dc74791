//! Chooses the slot to reuse: S3-FIFO, as a plain structure that knows nothing of shared memory.
//!
//! A new tile waits in a probation queue, and moves to the main queue only if it was reused there.
//! A scan therefore passes through without pushing out the tiles that matter.
//!
//! Reuse is counted in pixels. A grid scan asks for each tile several times, once for every patch
//! that overlaps it, but takes each pixel once: a tile is reused when it has served more than it has.

const NONE: u32 = u32::MAX;
/// Rounds of the main queue that a much-used tile can sit out.
const MOST_CREDIT: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Queue {
    Probation,
    Main,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Free,
    /// Being written.
    Taken,
    /// Linked into its queue, unless it is locked.
    Cached(Queue),
    /// Replaced, and free once it is unlocked.
    Retired,
}

#[derive(Clone, Copy)]
struct Node {
    state: State,
    older: u32,
    newer: u32,
    locks: u32,
    digest: u32,
    area: u32,
    served: u32,
}

#[derive(Clone, Copy)]
struct List {
    oldest: u32,
    newest: u32,
    len: usize,
}

pub struct Policy {
    nodes: Vec<Node>,
    lists: [List; 2],
    /// The last one freed is taken first, so that unused slots never take memory.
    free: Vec<u32>,
    /// Digests of tiles that recently failed probation. They skip it if they come back.
    ghosts: Vec<u32>,
}

impl Policy {
    pub fn new(slots: usize) -> Self {
        let node = Node {
            state: State::Free,
            older: NONE,
            newer: NONE,
            locks: 0,
            digest: 0,
            area: 0,
            served: 0,
        };
        let list = List { oldest: NONE, newest: NONE, len: 0 };
        Self {
            nodes: vec![node; slots],
            lists: [list; 2],
            free: (0..slots as u32).rev().collect(),
            ghosts: vec![0; slots],
        }
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// Slots that are locked or being written.
    pub fn held_slots(&self) -> usize {
        self.nodes.len() - self.free.len() - self.lists[0].len - self.lists[1].len
    }

    /// Takes a slot to write, and says whether it held a tile. `None` if all are locked or taken.
    pub fn take(&mut self) -> Option<(u32, bool)> {
        let (slot, evicted) = match self.free.pop() {
            Some(slot) => (slot, false),
            None => (self.evict()?, true),
        };
        self.node(slot).state = State::Taken;
        Some((slot, evicted))
    }

    fn evict(&mut self) -> Option<u32> {
        loop {
            let [probation, main] = self.lists;
            let on_probation = probation.len > self.nodes.len() / 10 || main.len == 0;
            let slot = Some(if on_probation { probation.oldest } else { main.oldest })
                .filter(|&slot| slot != NONE)?;
            self.unlink(slot);
            let node = self.node(slot);
            if node.served <= node.area {
                if on_probation {
                    let digest = node.digest;
                    *self.ghost(digest) = digest;
                }
                return Some(slot);
            }
            (node.served, node.state) =
                (node.served - node.area / 2 - 1, State::Cached(Queue::Main));
            self.link(slot);
        }
    }

    /// Queues a taken slot. It inherits the standing of the slot it `replaces`, which is retired.
    pub fn admit(&mut self, slot: u32, digest: u32, area: u32, keep: bool, replaces: Option<u32>) {
        let old = replaces.map(|old| *self.node(old));
        let proven = keep
            || *self.ghost(digest) == digest
            || old.is_some_and(|old| old.state == State::Cached(Queue::Main));
        let state = State::Cached(if proven { Queue::Main } else { Queue::Probation });
        let node = self.node(slot);
        *node = Node { state, digest, area, served: old.map_or(0, |old| old.served), ..*node };
        self.link(slot);
        if let Some(old) = replaces {
            self.lock(old);
            self.node(old).state = State::Retired;
            self.unlock(old);
        }
    }

    /// Notes that `pixels` were copied from a slot. Both numbers come from clients.
    pub fn touch(&mut self, slot: u32, pixels: u32) {
        if let Some(node) = self.nodes.get_mut(slot as usize) {
            node.served =
                node.served.saturating_add(pixels).min(node.area + MOST_CREDIT * (node.area / 2));
        }
    }

    /// Keeps a cached slot from being reused, until as many calls to [`Self::unlock`].
    pub fn lock(&mut self, slot: u32) {
        if self.node(slot).locks == 0 {
            self.unlink(slot);
        }
        self.node(slot).locks += 1;
    }

    pub fn unlock(&mut self, slot: u32) {
        let node = self.node(slot);
        node.locks -= 1;
        match (node.locks, node.state) {
            (0, State::Retired) => {
                node.state = State::Free;
                self.free.push(slot);
            }
            (0, _) => self.link(slot),
            _ => {}
        }
    }

    fn node(&mut self, slot: u32) -> &mut Node {
        &mut self.nodes[slot as usize]
    }

    fn ghost(&mut self, digest: u32) -> &mut u32 {
        &mut self.ghosts[digest as usize % self.nodes.len()]
    }

    fn list(&mut self, slot: u32) -> &mut List {
        let in_main = self.node(slot).state == State::Cached(Queue::Main);
        &mut self.lists[usize::from(in_main)]
    }

    fn link(&mut self, slot: u32) {
        let list = self.list(slot);
        list.len += 1;
        let older = std::mem::replace(&mut list.newest, slot);
        if older == NONE {
            list.oldest = slot
        } else {
            self.node(older).newer = slot
        }
        (self.node(slot).older, self.node(slot).newer) = (older, NONE);
    }

    fn unlink(&mut self, slot: u32) {
        let Node { older, newer, .. } = *self.node(slot);
        self.list(slot).len -= 1;
        if older == NONE {
            self.list(slot).oldest = newer
        } else {
            self.node(older).newer = newer
        }
        if newer == NONE { self.list(slot).newest = older } else { self.node(newer).older = older }
    }

    /// Panics unless every slot is in exactly the place that its state says.
    #[cfg(test)]
    fn validate(&self) {
        let mut places = vec![0; self.nodes.len()];
        for (list, queue) in self.lists.iter().zip([Queue::Probation, Queue::Main]) {
            let (mut at, mut previous) = (list.oldest, NONE);
            for _ in 0..list.len {
                let node = self.nodes[at as usize];
                assert_eq!(
                    (node.state, node.older, node.locks),
                    (State::Cached(queue), previous, 0)
                );
                places[at as usize] += 1;
                (previous, at) = (at, node.newer);
            }
            assert_eq!((at, previous), (NONE, list.newest));
        }
        for &slot in &self.free {
            assert_eq!(self.nodes[slot as usize].state, State::Free);
            places[slot as usize] += 1;
        }
        for (node, places) in self.nodes.iter().zip(places) {
            assert_eq!(places, i32::from(node.locks == 0 && node.state != State::Taken));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_grid_scan_leaves_reused_tiles_alone() {
        let (mut policy, mut cached) = (Policy::new(100), HashMap::new());
        let mut read = |tile: u32, pixels| {
            let known = cached.get(&tile).copied();
            let slot = known.unwrap_or_else(|| {
                let (slot, _) = policy.take().unwrap();
                cached.retain(|_, held| *held != slot);
                cached.insert(tile, slot);
                policy.admit(slot, tile, 400, false, None);
                slot
            });
            policy.touch(slot, pixels);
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
        fn locked_slots_are_never_taken_and_none_is_lost(slots in 2..24usize, steps in prop::collection::vec((0..6, any::<u32>()), 0..300)) {
            let mut policy = Policy::new(slots);
            let (mut cached, mut locked) = (Vec::<u32>::new(), Vec::<u32>::new());
            for (step, number) in steps {
                let pick = |from: &[u32]| (!from.is_empty()).then(|| number as usize % from.len());
                match step {
                    0..=2 => match policy.take() {
                        Some((slot, evicted)) => {
                            prop_assert!(!locked.contains(&slot));
                            prop_assert_eq!(evicted, cached.contains(&slot));
                            cached.retain(|&other| other != slot);
                            let replaces = pick(&cached).filter(|_| step == 2).map(|at| cached.swap_remove(at));
                            policy.admit(slot, number % 50, 1 + number % 100, step == 1, replaces);
                            cached.push(slot);
                        }
                        None => prop_assert!((0..slots as u32).all(|slot| locked.contains(&slot))),
                    },
                    3 => policy.touch(number % 30, number),
                    4 => if let Some(at) = pick(&cached) {
                        policy.lock(cached[at]);
                        locked.push(cached[at]);
                    },
                    _ => if let Some(at) = pick(&locked) {
                        policy.unlock(locked.swap_remove(at));
                    },
                }
                policy.validate();
            }
        }
    }
}
