//! A FIFO of tasks for each peer, served in round-robin order.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::task::{MAX_BATCH_TASKS, PeerId, Prunable, Task, TaskCost};

/// A peer's turn ends once it has started this many tiles. With a quantum of one, peers that read
/// single patches would all finish together, and leave the decoders idle while they copy.
const QUANTUM: usize = 4;
/// A FIFO of at least this length drops its unneeded tasks before it reallocates.
const MIN_PRUNED_LEN: usize = 1024;

pub struct RoundRobin<P> {
    /// The number of tasks.
    pub len: usize,
    /// The peer that is being served, and its FIFO. `None` if no peer has tasks.
    current: Option<(PeerId, VecDeque<Task<P>>)>,
    /// The number of parts that the current peer has started in this quantum.
    started: usize,
    /// The FIFOs of the other peers. None is empty.
    others: HashMap<PeerId, VecDeque<Task<P>>>,
    order: VecDeque<PeerId>,
}

impl<P> Default for RoundRobin<P> {
    fn default() -> Self {
        Self {
            len: 0,
            current: None,
            started: 0,
            others: HashMap::default(),
            order: VecDeque::new(),
        }
    }
}

impl<P: Prunable> RoundRobin<P> {
    /// Adds a task to its peer's FIFO. Returns the number of unneeded tasks that were dropped.
    pub fn push(&mut self, peer: PeerId, task: Task<P>) -> usize {
        let new = || VecDeque::with_capacity(QUANTUM);
        let fifo = match self.current.get_or_insert_with(|| (peer, new())) {
            (current, fifo) if *current == peer => fifo,
            _ => self.others.entry(peer).or_insert_with(|| {
                self.order.push_back(peer);
                new()
            }),
        };
        let before = fifo.len();
        if before >= MIN_PRUNED_LEN && before == fifo.capacity() {
            fifo.retain(|task| task.payload.is_needed());
            fifo.reserve(fifo.len());
        }
        match task.cost.is_part {
            true => fifo.push_front(task),
            false => fifo.push_back(task),
        }
        self.len = self.len + fifo.len() - before;
        before + 1 - fifo.len()
    }

    pub fn peek(&self) -> Option<(PeerId, &TaskCost)> {
        let (peer, fifo) = self.current.as_ref()?;
        Some((*peer, &fifo.front()?.cost))
    }

    /// Removes the next task, which counts towards its peer's quantum only if it `is_starting`.
    pub fn pop(&mut self, is_starting: bool) -> Option<Task<P>> {
        let (_, fifo) = self.current.as_mut()?;
        let task = fifo.pop_front()?;
        self.len -= 1;
        let span = fifo.front().and_then(|next| task.cost.coalesced_span(&next.cost));
        let quantum = if span.is_some() { MAX_BATCH_TASKS } else { QUANTUM };
        self.started += if is_starting { task.cost.parts as usize } else { 0 };
        if fifo.is_empty() || self.started >= quantum {
            self.next_peer();
        }
        Some(task)
    }

    fn next_peer(&mut self) {
        self.started = 0;
        if let Some((peer, fifo)) = self.current.take().filter(|(_, fifo)| !fifo.is_empty()) {
            self.others.insert(peer, fifo);
            self.order.push_back(peer);
        }
        self.current = self.order.pop_front().and_then(|peer| self.others.remove_entry(&peer));
    }

    pub fn remove_peer(&mut self, peer: PeerId) -> VecDeque<Task<P>> {
        let fifo = if let Some((_, fifo)) = self.current.take_if(|(current, _)| *current == peer) {
            self.next_peer();
            fifo
        } else {
            self.order.retain(|&other| other != peer);
            self.others.remove(&peer).unwrap_or_default()
        };
        self.len -= fifo.len();
        fifo
    }

    /// Asserts that the order of peers agrees with their FIFOs, and returns all tasks.
    #[cfg(test)]
    pub fn validated(&self) -> impl Iterator<Item = &Task<P>> {
        assert_eq!(self.order.len(), self.others.len());
        assert!(self.order.iter().all(|peer| !self.others[peer].is_empty()));
        match &self.current {
            Some((peer, fifo)) => assert!(!fifo.is_empty() && !self.others.contains_key(peer)),
            None => assert!(self.others.is_empty()),
        }
        let fifos = self.current.iter().map(|(_, fifo)| fifo).chain(self.others.values());
        assert_eq!(fifos.clone().flatten().count(), self.len);
        fifos.flatten()
    }
}
