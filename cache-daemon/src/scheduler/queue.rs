//! The order in which jobs start: demand before prefetch, and clients in turn.
//!
//! A job also counts against two lanes, its file's and its device's. When either is full the job is
//! parked, so that stalled storage cannot take every thread.

use std::collections::{HashMap, VecDeque};

pub type JobId = u64;

/// Jobs in a client's turn: a patch's worth. With one each, clients that read single patches would
/// all finish together, and leave the decoders idle while they copy.
const TURN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Image(u64),
    Device(u64),
    /// A file that is being opened, by a hash of its path.
    Path(u64),
    /// All files that are being opened: their devices are not known yet.
    Opening,
}

/// A job's lanes, and how many jobs may run in each.
pub type Lanes = [(Lane, usize); 2];

#[derive(Default)]
struct Class {
    by_peer: HashMap<u64, VecDeque<JobId>>,
    /// Peers that have jobs, the next to be served first.
    turns: VecDeque<u64>,
    /// The jobs that the first of them has had in this turn.
    taken: usize,
    parked: HashMap<(Lane, usize), VecDeque<JobId>>,
}

/// A job is listed once for each client that wants it. Listings of a job that has started, or was
/// cancelled, are dropped when they come up.
#[derive(Default)]
pub struct Queue {
    /// Demand, then prefetch.
    classes: [Class; 2],
    /// The lanes of each job that has yet to start.
    waiting: HashMap<JobId, Lanes>,
    running: HashMap<Lane, usize>,
    /// Jobs were listed or lanes freed since `start` last found nothing.
    hopeful: bool,
}

/// Appends to a list, making room by dropping dead listings before it grows.
fn append(list: &mut VecDeque<JobId>, id: JobId, waiting: &HashMap<JobId, Lanes>) {
    if list.len() == list.capacity() {
        list.retain(|id| waiting.contains_key(id));
        list.reserve(list.len());
    }
    list.push_back(id);
}

impl Queue {
    /// The most jobs that could start now.
    pub fn startable(&self) -> usize {
        if self.hopeful { self.waiting.len() } else { 0 }
    }

    pub fn add(&mut self, id: JobId, lanes: Lanes) {
        self.waiting.insert(id, lanes);
    }

    pub fn is_waiting(&self, id: JobId) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Lists a waiting job for a client.
    pub fn list(&mut self, id: JobId, peer: u64, demand: bool) {
        let class = &mut self.classes[usize::from(!demand)];
        let list = class.by_peer.entry(peer).or_default();
        if list.is_empty() {
            class.turns.push_back(peer);
        }
        append(list, id, &self.waiting);
        self.hopeful = true;
    }

    pub fn cancel(&mut self, id: JobId) {
        self.waiting.remove(&id);
    }

    pub fn remove_peer(&mut self, peer: u64) {
        for class in &mut self.classes {
            class.by_peer.remove(&peer);
            class.turns.retain(|&other| other != peer);
        }
    }

    /// Starts the next job. [`Self::finish`] must follow, with the lanes that come back.
    pub fn start(&mut self) -> Option<(JobId, Lanes)> {
        let is_full = |(lane, width): &(Lane, usize)| {
            self.running.get(lane).is_some_and(|count| count >= width)
        };
        for class in &mut self.classes {
            while let Some(id) = class.unpark(is_full).or_else(|| class.next_in_turn()) {
                let Some(&lanes) = self.waiting.get(&id) else { continue };
                if let Some(full) = lanes.into_iter().find(is_full) {
                    append(class.parked.entry(full).or_default(), id, &self.waiting);
                    continue;
                }
                self.waiting.remove(&id);
                lanes.iter().for_each(|(lane, _)| *self.running.entry(*lane).or_default() += 1);
                return Some((id, lanes));
            }
        }
        self.hopeful = false;
        None
    }

    pub fn finish(&mut self, lanes: Lanes) {
        self.hopeful = true;
        for (lane, _) in lanes {
            if let Some(count @ 2..) = self.running.remove(&lane) {
                self.running.insert(lane, count - 1);
            }
        }
    }
}

impl Class {
    fn unpark(&mut self, is_full: impl Fn(&(Lane, usize)) -> bool) -> Option<JobId> {
        self.parked.retain(|_, list| !list.is_empty());
        self.parked.iter_mut().find(|(lane, _)| !is_full(lane))?.1.pop_front()
    }

    fn next_in_turn(&mut self) -> Option<JobId> {
        let peer = self.turns.pop_front()?;
        let list = self.by_peer.get_mut(&peer)?;
        self.taken = if list.len() > 1 { (self.taken + 1) % TURN } else { 0 };
        match self.taken {
            1.. => self.turns.push_front(peer),
            0 if list.len() > 1 => self.turns.push_back(peer),
            0 => {}
        }
        list.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lanes(image: u64, width: usize) -> Lanes {
        [(Lane::Image(image), width), (Lane::Device(0), 99)]
    }

    fn queue_of(jobs: &[(JobId, u64, bool, Lanes)]) -> Queue {
        let mut queue = Queue::default();
        for &(id, peer, demand, lanes) in jobs {
            queue.add(id, lanes);
            queue.list(id, peer, demand);
        }
        queue
    }

    fn drain(queue: &mut Queue) -> Vec<JobId> {
        std::iter::from_fn(|| Some(queue.start()?.0)).collect()
    }

    #[test]
    fn demand_goes_first_and_clients_take_turns() {
        let wide = lanes(1, 99);
        let mut queue = queue_of(&[
            (1, 7, false, wide),
            (2, 7, false, wide),
            (3, 8, true, wide),
            (4, 8, true, wide),
            (5, 8, true, wide),
            (6, 8, true, wide),
            (7, 8, true, wide),
            (8, 9, true, wide),
        ]);
        queue.list(2, 9, true);
        assert_eq!(drain(&mut queue), [3, 4, 5, 6, 8, 2, 7, 1]);
    }

    #[test]
    fn a_full_lane_holds_up_only_its_own_jobs() {
        let mut queue = queue_of(&[
            (1, 7, true, lanes(1, 1)),
            (2, 7, true, lanes(1, 1)),
            (3, 7, true, lanes(2, 1)),
        ]);
        assert_eq!(drain(&mut queue), [1, 3]);
        assert_eq!(queue.startable(), 0, "threads would be woken for nothing");
        queue.finish(lanes(1, 1));
        assert_eq!(queue.startable(), 1);
        assert_eq!(drain(&mut queue), [2]);
    }
}
