//! Jobs that wait, listed by the peers that want them. The peers take turns.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::job::{Job, Needs, PeerId, RUN_JOBS, SPAN_JOBS, Wanted};

/// A list that is this long drops its needless jobs before it grows.
const LONG: usize = 1024;

pub struct Turns<A> {
    /// The peer whose turn it is, and its list. `None` if there are no jobs.
    current: Option<(PeerId, VecDeque<Job<A>>)>,
    /// The jobs that were started in this turn.
    started: usize,
    /// The lists of the others, none of which is empty, and their order.
    lists: HashMap<PeerId, VecDeque<Job<A>>>,
    order: VecDeque<PeerId>,
}

impl<A> Default for Turns<A> {
    fn default() -> Self {
        Self { current: None, started: 0, lists: HashMap::default(), order: VecDeque::new() }
    }
}

impl<A: Wanted> Turns<A> {
    pub fn is_empty(&self) -> bool {
        self.current.is_none()
    }

    /// Returns the number of needless jobs that it dropped.
    pub fn push(&mut self, peer: PeerId, job: Job<A>) -> usize {
        let new = || VecDeque::with_capacity(RUN_JOBS);
        let list = match self.current.get_or_insert_with(|| (peer, new())) {
            (current, list) if *current == peer => list,
            _ => self.lists.entry(peer).or_insert_with(|| {
                self.order.push_back(peer);
                new()
            }),
        };
        let before = list.len();
        if before >= LONG && before == list.capacity() {
            list.retain(|job| job.what.is_wanted());
            list.reserve(list.len());
        }
        list.push_back(job);
        before + 1 - list.len()
    }

    pub fn peek(&self) -> Option<(PeerId, &Needs)> {
        let (peer, list) = self.current.as_ref()?;
        Some((*peer, &list.front()?.needs))
    }

    /// Takes what [`Self::peek`] showed. One that does not `start` does not use up the turn.
    pub fn pop(&mut self, starts: bool) -> Option<Job<A>> {
        let (_, list) = self.current.as_mut()?;
        let job = list.pop_front()?;
        let goes_on = list.front().is_some_and(|next| job.needs.span_with(&next.needs).is_some());
        self.started += usize::from(starts);
        if list.is_empty() || self.started >= if goes_on { SPAN_JOBS } else { RUN_JOBS } {
            self.pass_turn();
        }
        Some(job)
    }

    fn pass_turn(&mut self) {
        self.started = 0;
        if let Some((peer, list)) = self.current.take().filter(|(_, list)| !list.is_empty()) {
            self.lists.insert(peer, list);
            self.order.push_back(peer);
        }
        self.current = self.order.pop_front().and_then(|peer| self.lists.remove_entry(&peer));
    }

    pub fn remove_peer(&mut self, peer: PeerId) -> VecDeque<Job<A>> {
        if let Some((_, list)) = self.current.take_if(|(current, _)| *current == peer) {
            self.pass_turn();
            return list;
        }
        self.order.retain(|&other| other != peer);
        self.lists.remove(&peer).unwrap_or_default()
    }

    /// All that is listed, once the order is known to agree with the lists.
    #[cfg(test)]
    pub fn validated(&self) -> impl Iterator<Item = &Job<A>> {
        assert_eq!(self.order.len(), self.lists.len());
        assert!(self.order.iter().all(|peer| !self.lists[peer].is_empty()));
        match &self.current {
            Some((peer, list)) => assert!(!list.is_empty() && !self.lists.contains_key(peer)),
            None => assert!(self.lists.is_empty()),
        }
        self.current.iter().map(|(_, list)| list).chain(self.lists.values()).flatten()
    }
}
