//! Jobs that wait, listed by the peers that want them. The peers take turns.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::job::{JobId, PeerId, RUN_JOBS};

#[derive(Default)]
pub struct Turns {
    /// None of these is empty.
    lists: HashMap<PeerId, VecDeque<JobId>>,
    /// The peers that have a list. It is the first one's turn.
    order: VecDeque<PeerId>,
    /// The jobs that were taken in this turn.
    taken: usize,
}

impl Turns {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// A job stays listed after it has started or was cancelled, until it comes up or the list
    /// would have to grow.
    pub fn push(&mut self, peer: PeerId, job: JobId, is_waiting: impl Fn(JobId) -> bool) {
        let list = self.lists.entry(peer).or_insert_with(|| {
            self.order.push_back(peer);
            VecDeque::with_capacity(16)
        });
        if list.len() == list.capacity() {
            list.retain(|&job| is_waiting(job));
            list.reserve(list.len());
        }
        list.push_back(job);
    }

    pub fn peek(&self) -> Option<(PeerId, JobId)> {
        let peer = *self.order.front()?;
        Some((peer, *self.lists.get(&peer)?.front()?))
    }

    /// Drops what [`Self::peek`] gave. One that is not `started` does not use up the turn.
    pub fn pop(&mut self, started: bool) {
        let Some(&peer) = self.order.front() else { return };
        let Some(list) = self.lists.get_mut(&peer) else { return };
        list.pop_front();
        self.taken += usize::from(started);
        if list.is_empty() {
            self.lists.remove(&peer);
            self.order.pop_front();
            self.taken = 0;
        } else if self.taken == RUN_JOBS {
            self.order.rotate_left(1);
            self.taken = 0;
        }
    }

    pub fn remove_peer(&mut self, peer: PeerId) {
        if self.lists.remove(&peer).is_some() {
            self.order.retain(|&other| other != peer);
        }
    }

    /// All that is listed, once the order is known to agree with the lists.
    #[cfg(test)]
    pub fn validated(&self) -> impl Iterator<Item = (PeerId, JobId)> {
        assert_eq!(self.order.len(), self.lists.len());
        assert!(self.order.iter().all(|peer| !self.lists[peer].is_empty()));
        self.lists.iter().flat_map(|(&peer, list)| list.iter().map(move |&job| (peer, job)))
    }
}
