//! Chooses the slot to reuse: S3-FIFO, as a plain structure that knows nothing of shared memory.
//!
//! A new tile waits on probation, and moves to the main list only if it was reused there. A scan
//! therefore passes through without pushing out the tiles that matter.
//!
//! Reuse is counted in pixels. A grid scan asks for each tile several times, once for every patch
//! that overlaps it, but takes each pixel once: a tile is reused when it has served more than it has.

use super::usage::Usage;

const NONE: u32 = u32::MAX;
/// Rounds of the main list that a much-used tile can sit out.
const MOST_CREDIT: u32 = 3;

/// How a new tile is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stay {
    Probation,
    /// It goes through the main list once, however it is used. Tiles of shuffled blocks are needed
    /// for longer than probation lasts, and reuse does not tell that they will be again.
    OneRound,
    /// It is spared probation.
    Proven,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Probation,
    Main,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Free,
    /// Being written.
    Taken,
    Listed,
    /// It was held when its turn came, and is listed again once it is released.
    Held,
    /// Replaced, and free once it is released.
    Retired,
}

#[derive(Clone, Copy)]
struct Node {
    state: State,
    standing: Standing,
    older: u32,
    newer: u32,
    digest: u32,
    /// The pixels that it must serve to count as reused.
    area: u32,
}

#[derive(Clone, Copy)]
struct List {
    oldest: u32,
    newest: u32,
    len: usize,
}

pub struct Policy {
    nodes: Vec<Node>,
    /// By standing.
    lists: [List; 2],
    /// The last one freed is taken first, so that unused slots never take memory.
    free: Vec<u32>,
    /// Digests of tiles that recently failed probation. They skip it if they come back.
    ghosts: Vec<u32>,
    /// Empty between calls.
    released: Vec<u32>,
}

impl Policy {
    pub fn new(slots: usize) -> Self {
        let node = Node {
            state: State::Free,
            standing: Standing::Probation,
            older: NONE,
            newer: NONE,
            digest: 0,
            area: 0,
        };
        Self {
            nodes: vec![node; slots],
            lists: [List { oldest: NONE, newest: NONE, len: 0 }; 2],
            free: (0..slots as u32).rev().collect(),
            ghosts: vec![0; slots],
            released: Vec::new(),
        }
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// Takes back the slots that were passed over while they were held.
    pub fn catch_up(&mut self, usage: &Usage) {
        usage.released(&mut self.released);
        while let Some(slot) = self.released.pop() {
            match self.node(slot).state {
                State::Retired => self.free_or_watch(slot, usage),
                _ => self.link(slot),
            }
        }
    }

    /// Takes a slot to write, with the digest of the tile that it had. `None` if all are in use.
    pub fn take(&mut self, usage: &Usage) -> Option<(u32, Option<u32>)> {
        let (slot, evicted) = match self.free.pop() {
            Some(slot) => (slot, None),
            None => self.evict(usage).map(|slot| (slot, Some(self.nodes[slot as usize].digest)))?,
        };
        self.node(slot).state = State::Taken;
        Some((slot, evicted))
    }

    fn evict(&mut self, usage: &Usage) -> Option<u32> {
        loop {
            let [probation, main] = self.lists;
            let on_probation = probation.len > self.nodes.len() / 10 || main.len == 0;
            let slot = if on_probation { probation.oldest } else { main.oldest };
            if slot == NONE {
                return None;
            }
            self.unlink(slot);
            let Node { area, digest, .. } = *self.node(slot);
            let served =
                usage.served(slot).min(area.saturating_add((area / 2).saturating_mul(MOST_CREDIT)));
            if served > area {
                usage.set_served(slot, served - area / 2 - 1);
                self.node(slot).standing = Standing::Main;
                self.link(slot);
            } else if usage.take_or_watch(slot) {
                if on_probation {
                    *self.ghost(digest) = digest;
                }
                return Some(slot);
            } else {
                self.node(slot).state = State::Held;
            }
        }
    }

    /// Lists a taken slot.
    pub fn admit(&mut self, slot: u32, digest: u32, area: u32, stay: Stay) {
        let is_proven = stay != Stay::Probation || *self.ghost(digest) == digest;
        let node = self.node(slot);
        node.standing = if is_proven { Standing::Main } else { Standing::Probation };
        node.digest = digest;
        node.area = if stay == Stay::OneRound { u32::MAX } else { area };
        self.link(slot);
    }

    /// Frees a taken slot that was not written after all.
    pub fn give_back(&mut self, slot: u32) {
        self.node(slot).state = State::Free;
        self.free.push(slot);
    }

    /// Frees a tile's slot, as soon as nobody holds it. True if the tile was past probation.
    pub fn retire(&mut self, slot: u32, usage: &Usage) -> bool {
        if self.node(slot).state == State::Listed {
            self.unlink(slot);
            self.free_or_watch(slot, usage);
        } else {
            self.node(slot).state = State::Retired;
        }
        self.node(slot).standing == Standing::Main
    }

    fn free_or_watch(&mut self, slot: u32, usage: &Usage) {
        if usage.take_or_watch(slot) {
            self.give_back(slot);
        } else {
            self.node(slot).state = State::Retired;
        }
    }

    fn node(&mut self, slot: u32) -> &mut Node {
        &mut self.nodes[slot as usize]
    }

    fn ghost(&mut self, digest: u32) -> &mut u32 {
        &mut self.ghosts[digest as usize % self.nodes.len()]
    }

    fn list(&mut self, slot: u32) -> &mut List {
        &mut self.lists[self.nodes[slot as usize].standing as usize]
    }

    fn link(&mut self, slot: u32) {
        let list = self.list(slot);
        list.len += 1;
        let older = std::mem::replace(&mut list.newest, slot);
        match older {
            NONE => list.oldest = slot,
            _ => self.node(older).newer = slot,
        }
        let node = self.node(slot);
        node.state = State::Listed;
        node.older = older;
        node.newer = NONE;
    }

    fn unlink(&mut self, slot: u32) {
        let Node { older, newer, .. } = *self.node(slot);
        self.list(slot).len -= 1;
        match older {
            NONE => self.list(slot).oldest = newer,
            _ => self.node(older).newer = newer,
        }
        match newer {
            NONE => self.list(slot).newest = older,
            _ => self.node(newer).older = older,
        }
    }

    /// Panics unless every slot is in exactly the place that its state says.
    #[cfg(test)]
    fn validate(&self) {
        let mut places = vec![0; self.nodes.len()];
        for (list, standing) in self.lists.iter().zip([Standing::Probation, Standing::Main]) {
            let mut at = list.oldest;
            let mut previous = NONE;
            for _ in 0..list.len {
                let node = self.nodes[at as usize];
                assert_eq!(node.state, State::Listed);
                assert_eq!((node.standing, node.older), (standing, previous));
                places[at as usize] += 1;
                previous = at;
                at = node.newer;
            }
            assert_eq!((at, previous), (NONE, list.newest));
        }
        for &slot in &self.free {
            assert_eq!(self.nodes[slot as usize].state, State::Free);
            places[slot as usize] += 1;
        }
        for (node, places) in self.nodes.iter().zip(places) {
            assert_eq!(places, i32::from(matches!(node.state, State::Free | State::Listed)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn admit(policy: &mut Policy, usage: &Usage, slot: u32, digest: u32, area: u32, keep: bool) {
        usage.open(slot);
        usage.set_served(slot, 0);
        policy.admit(slot, digest, area, if keep { Stay::Proven } else { Stay::Probation });
        usage.release(slot);
    }

    #[test]
    fn a_grid_scan_leaves_reused_tiles_alone() {
        let mut policy = Policy::new(100);
        let usage = Usage::new(100);
        let mut cached = HashMap::new();
        let mut read = |tile: u32, pixels| {
            let known = cached.get(&tile).copied();
            let slot = known.unwrap_or_else(|| {
                let (slot, _) = policy.take(&usage).unwrap();
                cached.retain(|_, held| *held != slot);
                cached.insert(tile, slot);
                admit(&mut policy, &usage, slot, tile, 400, false);
                slot
            });
            usage.touch(slot, pixels);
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
            let mut policy = Policy::new(slots);
            let usage = Usage::new(slots);
            let mut cached = Vec::<u32>::new();
            let mut held = Vec::<u32>::new();
            for (step, number) in steps {
                let pick = |from: &[u32]| (!from.is_empty()).then(|| number as usize % from.len());
                match step {
                    0..=2 => {
                        policy.catch_up(&usage);
                        let Some((slot, evicted)) = policy.take(&usage) else {
                            prop_assert!((0..slots as u32).all(|slot| held.contains(&slot)));
                            continue;
                        };
                        prop_assert!(!held.contains(&slot) && !usage.hold(slot));
                        prop_assert_eq!(evicted.is_some(), cached.contains(&slot));
                        cached.retain(|&other| other != slot);
                        if let Some(at) = pick(&cached).filter(|_| step == 2) {
                            policy.retire(cached.swap_remove(at), &usage);
                        }
                        admit(&mut policy, &usage, slot, number % 50, 1 + number % 100, step == 1);
                        cached.push(slot);
                    }
                    3 => usage.touch(number % 30, number),
                    4 => if let Some(at) = pick(&cached) {
                        prop_assert!(usage.hold(cached[at]));
                        held.push(cached[at]);
                    },
                    _ => if let Some(at) = pick(&held) {
                        usage.release(held.swap_remove(at));
                    },
                }
                policy.validate();
            }
        }
    }
}
