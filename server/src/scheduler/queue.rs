//! Waiting jobs of one class and weight. Those whose lane is full are parked, and hold up no others.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::job::{JobId, PeerId};
use super::lanes::Lane;
use super::turns::Turns;

/// What becomes of a listing that has come up.
pub enum Verdict {
    Start,
    Park(Lane),
    /// Its job has started or was cancelled.
    Drop,
}

#[derive(Default)]
pub struct Parked {
    pub turns: Turns,
    /// Whether its lane is in [`Queue::reopened`].
    pub is_reopened: bool,
}

#[derive(Default)]
pub struct Queue {
    pub fresh: Turns,
    pub parked: HashMap<Lane, Parked>,
    /// Lanes with parked jobs that may have room again.
    pub reopened: VecDeque<Lane>,
    /// Parked and fresh jobs alternate, so that neither starve.
    prefers_parked: bool,
}

impl Queue {
    /// The next job that its lanes let start, and where it is parked. It stays listed.
    pub fn head(&mut self, judge: impl Fn(JobId) -> Verdict) -> Option<(JobId, Option<Lane>)> {
        loop {
            let from_parked = self.prefers_parked || self.fresh.is_empty();
            let lane = self.reopened.front().copied().filter(|_| from_parked);
            let turns = self.turns(lane);
            let Some((peer, job)) = turns.peek() else {
                self.parked.remove(&lane?);
                self.reopened.pop_front();
                continue;
            };
            match judge(job) {
                Verdict::Start => return Some((job, lane)),
                Verdict::Drop => turns.pop(false),
                Verdict::Park(full) if Some(full) == lane => {
                    self.reopened.pop_front();
                    self.parked.entry(full).or_default().is_reopened = false;
                }
                Verdict::Park(full) => {
                    turns.pop(false);
                    let is_waiting = |job| !matches!(judge(job), Verdict::Drop);
                    self.parked.entry(full).or_default().turns.push(peer, job, is_waiting);
                }
            }
        }
    }

    pub fn turns(&mut self, lane: Option<Lane>) -> &mut Turns {
        match lane {
            Some(lane) => &mut self.parked.entry(lane).or_default().turns,
            None => &mut self.fresh,
        }
    }

    /// Moves on, after a run was taken from where [`Self::head`] said.
    pub fn note_start(&mut self, lane: Option<Lane>) {
        self.prefers_parked = lane.is_none();
        if lane.is_some() {
            self.reopened.rotate_left(1);
        }
    }

    /// Has a lane's parked jobs tried again. False if there are none.
    pub fn reopen(&mut self, lane: Lane) -> bool {
        let Some(parked) = self.parked.get_mut(&lane) else { return false };
        if !parked.is_reopened {
            parked.is_reopened = true;
            self.reopened.push_back(lane);
        }
        true
    }

    pub fn remove_peer(&mut self, peer: PeerId) {
        self.fresh.remove_peer(peer);
        for parked in self.parked.values_mut() {
            parked.turns.remove_peer(peer);
        }
    }
}
