//! Waiting jobs of one class and weight. Those whose lane is full are parked, and hold up no others.

use std::collections::VecDeque;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::job::{Job, Needs, PeerId, RUN_JOBS, SPAN_JOBS, Wanted};
use super::lanes::Lane;
use super::turns::Turns;

pub struct Parked<A> {
    pub turns: Turns<A>,
    /// Whether its lane is in [`Queue::reopened`].
    pub is_reopened: bool,
}

impl<A> Default for Parked<A> {
    fn default() -> Self {
        Self { turns: Turns::default(), is_reopened: false }
    }
}

pub struct Queue<A> {
    /// The number of jobs.
    pub len: usize,
    pub fresh: Turns<A>,
    pub parked: HashMap<Lane, Parked<A>>,
    /// Lanes with parked jobs that may have room again.
    pub reopened: VecDeque<Lane>,
    /// Parked and fresh jobs alternate, so that neither starve.
    prefers_parked: bool,
}

impl<A> Default for Queue<A> {
    fn default() -> Self {
        Self {
            len: 0,
            fresh: Turns::default(),
            parked: HashMap::default(),
            reopened: VecDeque::new(),
            prefers_parked: false,
        }
    }
}

impl<A: Wanted> Queue<A> {
    /// Adds a job, and parks it if a `lane` is given.
    pub fn push(&mut self, lane: Option<Lane>, peer: PeerId, job: Job<A>) {
        let dropped = self.turns(lane).push(peer, job);
        self.len = self.len + 1 - dropped;
    }

    fn turns(&mut self, lane: Option<Lane>) -> &mut Turns<A> {
        match lane {
            Some(lane) => &mut self.parked.entry(lane).or_default().turns,
            None => &mut self.fresh,
        }
    }

    /// The needs of the next job that has no `full` lane, and where it is parked. It stays listed.
    pub fn head(&mut self, full: impl Fn(&Needs) -> Option<Lane>) -> Option<(Needs, Option<Lane>)> {
        loop {
            let from_parked = self.prefers_parked || self.fresh.is_empty();
            let lane = self.reopened.front().copied().filter(|_| from_parked);
            let turns = self.turns(lane);
            let Some((peer, needs)) = turns.peek() else {
                self.parked.remove(&lane?);
                self.reopened.pop_front();
                continue;
            };
            match full(needs) {
                None => return Some((*needs, lane)),
                Some(full) if Some(full) == lane => {
                    self.reopened.pop_front();
                    self.parked.entry(full).or_default().is_reopened = false;
                }
                full => {
                    let job = turns.pop(false)?;
                    self.len -= 1;
                    self.push(full, peer, job);
                }
            }
        }
    }

    /// Takes the job that [`Self::head`] showed, and those of its peer that follow, as long as
    /// they `may_join` it.
    pub fn take(
        &mut self,
        lane: Option<Lane>,
        mut may_join: impl FnMut(&Needs) -> bool,
    ) -> SmallVec<[A; RUN_JOBS]> {
        let turns = self.turns(lane);
        let first = turns.peek().map(|(peer, _)| peer);
        let mut jobs = SmallVec::new();
        while let Some((peer, needs)) = turns.peek()
            && jobs.len() < if needs.goes_away() { SPAN_JOBS } else { RUN_JOBS }
            && (jobs.is_empty() || (Some(peer) == first && may_join(needs)))
            && let Some(job) = turns.pop(true)
        {
            jobs.push(job.what);
        }
        self.len -= jobs.len();
        self.prefers_parked = lane.is_none();
        if lane.is_some() {
            self.reopened.rotate_left(1);
        }
        jobs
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

    pub fn remove_peer(&mut self, peer: PeerId, removed: &mut Vec<A>) {
        let parked = self.parked.values_mut().map(|parked| &mut parked.turns);
        for turns in parked.chain([&mut self.fresh]) {
            let jobs = turns.remove_peer(peer);
            self.len -= jobs.len();
            removed.extend(jobs.into_iter().map(|job| job.what));
        }
    }
}
