//! The queued tasks of one priority and weight. A task that admission control refuses is set aside
//! as throttled, so that it causes no head-of-line blocking.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::admission::Limit;
use super::round_robin::RoundRobin;
use super::task::{MAX_BATCH_TASKS, PeerId, Prunable, Task, TaskCost, Tasks};

/// The tasks that one [`Limit`] holds back.
pub struct Throttled<P> {
    pub tasks: RoundRobin<P>,
    /// Whether the limit is listed in [`TaskQueue::to_retry`].
    pub will_retry: bool,
}

impl<P> Default for Throttled<P> {
    fn default() -> Self {
        Self { tasks: RoundRobin::default(), will_retry: false }
    }
}

pub struct TaskQueue<P> {
    /// The number of tasks, throttled or not. Summing them would take time for each throttled file.
    pub len: usize,
    pub incoming: RoundRobin<P>,
    pub throttled: HashMap<Limit, Throttled<P>>,
    /// The limits that may have eased since they throttled their tasks.
    pub to_retry: VecDeque<Limit>,
    /// Throttled and incoming tasks alternate, so that neither kind starves. The parts of a split
    /// task share its turn.
    prefers_throttled: bool,
}

impl<P> Default for TaskQueue<P> {
    fn default() -> Self {
        Self {
            len: 0,
            incoming: RoundRobin::default(),
            throttled: HashMap::default(),
            to_retry: VecDeque::new(),
            prefers_throttled: false,
        }
    }
}

impl<P: Prunable> TaskQueue<P> {
    pub fn push(&mut self, throttled_by: Option<Limit>, peer: PeerId, task: Task<P>) {
        let pruned = self.tasks(throttled_by).push(peer, task);
        self.len = self.len + 1 - pruned;
    }

    fn tasks(&mut self, throttled_by: Option<Limit>) -> &mut RoundRobin<P> {
        match throttled_by {
            Some(limit) => &mut self.throttled.entry(limit).or_default().tasks,
            None => &mut self.incoming,
        }
    }

    /// The number of tasks that are filed under `limit`.
    pub fn count_throttled(&self, limit: Limit) -> usize {
        self.throttled.get(&limit).map_or(0, |throttled| throttled.tasks.len)
    }

    /// Finds the next task for which `limit_on` is `None`, and throttles the tasks before it.
    /// Returns that task's cost and the limit that it is still filed under, if any.
    pub fn peek(
        &mut self,
        limit_on: impl Fn(&TaskCost) -> Option<Limit>,
    ) -> Option<(TaskCost, Option<Limit>)> {
        loop {
            let yields_turn = |(_, next): (_, &TaskCost)| self.prefers_throttled && !next.is_part;
            let try_throttled = self.incoming.peek().is_none_or(yields_turn);
            let throttled_by = self.to_retry.front().copied().filter(|_| try_throttled);
            let tasks = self.tasks(throttled_by);
            let Some((peer, cost)) = tasks.peek() else {
                self.throttled.remove(&throttled_by?);
                self.to_retry.pop_front();
                continue;
            };
            match limit_on(cost) {
                None => return Some((*cost, throttled_by)),
                Some(limit) if Some(limit) == throttled_by => {
                    self.to_retry.pop_front();
                    self.throttled.entry(limit).or_default().will_retry = false;
                }
                other_limit => {
                    let task = tasks.pop(false)?;
                    self.len -= 1;
                    self.push(other_limit, peer, task);
                }
            }
        }
    }

    /// Takes the task that [`Self::peek`] found, and its peer's next ones while `try_add` agrees.
    pub fn take(
        &mut self,
        throttled_by: Option<Limit>,
        mut try_add: impl FnMut(&TaskCost) -> bool,
    ) -> (PeerId, Tasks<P>) {
        let tasks = self.tasks(throttled_by);
        let first_peer = tasks.peek().map_or(0, |(peer, _)| peer);
        let mut batch = Tasks::new();
        while let Some((peer, cost)) = tasks.peek()
            && batch.len() < MAX_BATCH_TASKS
            && (batch.is_empty() || (peer == first_peer && try_add(cost)))
            && let Some(task) = tasks.pop(true)
        {
            batch.push(task.payload);
        }
        self.len -= batch.len();
        self.prefers_throttled = throttled_by.is_none();
        if throttled_by.is_some() {
            self.to_retry.rotate_left(1);
        }
        (first_peer, batch)
    }

    pub fn retry_throttled(&mut self, limit: Limit) -> bool {
        let Some(throttled) = self.throttled.get_mut(&limit) else { return false };
        if !throttled.will_retry {
            throttled.will_retry = true;
            self.to_retry.push_back(limit);
        }
        true
    }

    pub fn remove_peer(&mut self, peer: PeerId, removed: &mut Vec<P>) {
        let throttled = self.throttled.values_mut().map(|throttled| &mut throttled.tasks);
        for tasks in throttled.chain([&mut self.incoming]) {
            let cancelled = tasks.remove_peer(peer);
            self.len -= cancelled.len();
            removed.extend(cancelled.into_iter().map(|task| task.payload));
        }
    }
}
