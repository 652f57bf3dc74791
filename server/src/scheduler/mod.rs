//! Decides which task runs when, and how many worker threads that takes.
//!
//! The scheduler is a state machine with no socket, clock or thread in it, so it can be simulated.
//! Each method reports an event. After any events, the caller asks [`Scheduler::plan_wakeups`] how
//! many workers to wake or spawn, and each free worker asks for its [`Scheduler::next_assignment`].
//!
//! A [`Task`] is one peer's queue entry for a patch, a decode or a query. It waits in a `queue`,
//! where demand goes before prefetch and peers are served in `round_robin` order. It starts when
//! `admission` control, the `memory` budget and the supply of `threads` and CPU permits all allow
//! it, as part of a [`TaskBatch`]. A batch goes through these [`Stage`]s:
//!
//! ```text
//! fast storage    Computing (fetches and decodes under one permit)
//! slow storage    Fetching ------------------------> Ready -> Computing
//! pending read    FetchingAsync -> AwaitingMemory -> Ready -> Computing
//! stalled fetch   Stalled -------> AwaitingMemory -> Ready -> Computing
//! ```

mod admission;
mod memory;
mod queue;
mod round_robin;
mod stalls;
mod task;
#[cfg(test)]
mod tests;
mod threads;
#[cfg(test)]
mod validate;

use std::collections::VecDeque;

use slotmap::SlotMap;

use self::admission::{AdmissionControl, Limit};
use self::memory::{MemoryBudget, Weight};
use self::queue::TaskQueue;
pub use self::task::{Assignment, BatchId, FetchMode, PeerId, Priority, Prunable, RowSpan};
use self::task::{Stage, TaskBatch};
pub use self::task::{Task, TaskCost, Tasks};
use self::threads::ThreadCounts;
pub use self::threads::Wakeups;

/// No task starts while this many ready batches per permit are ahead of it. Such a backlog keeps
/// the decoders busy for a round trip to storage.
const MAX_BACKLOG: usize = 64;
/// No worker is woken to fetch while this many batches per permit are ready. Workers that are awake
/// go on fetching, so their number settles at what the decoders need, without wake-ups.
const WAKE_BACKLOG: usize = 16;

/// `P` is a task's payload, and `F` is what a batch has fetched. The scheduler only stores them.
pub struct Scheduler<P, F> {
    /// The tasks that have not started, indexed by weight and then by priority.
    queues: [[TaskQueue<P>; 2]; 2],
    /// The weight of the last batch started. Light and heavy tasks of equal priority alternate.
    last_weight: Weight,
    batches: SlotMap<BatchId, TaskBatch<F>>,
    /// The batches that wait for a permit, indexed by priority.
    ready: [VecDeque<BatchId>; 2],
    /// The batches that wait for memory, indexed by weight. No task of that weight overtakes them.
    awaiting_memory: [VecDeque<BatchId>; 2],
    /// The batches whose bytes may still count against their device, with the tick of each stall.
    recent_stalls: VecDeque<(u64, BatchId)>,
    ticks: u64,
    admission: AdmissionControl,
    memory: MemoryBudget,
    threads: ThreadCounts,
}

/// The task at the head of a queue, and where to find it.
#[derive(Clone, Copy)]
struct Candidate {
    cost: TaskCost,
    weight: Weight,
    priority: Priority,
    throttled_by: Option<Limit>,
}

impl<P: Prunable, F> Scheduler<P, F> {
    pub fn new(permits: usize, max_threads: usize, max_bytes: u64) -> Self {
        let mut scheduler = Self {
            queues: Default::default(),
            last_weight: Weight::Light,
            batches: SlotMap::with_key(),
            ready: Default::default(),
            awaiting_memory: Default::default(),
            recent_stalls: VecDeque::new(),
            ticks: 0,
            admission: AdmissionControl::default(),
            memory: MemoryBudget { max_bytes, used: [0; 2] },
            threads: ThreadCounts::new(permits, max_threads),
        };
        scheduler.raise_permits(permits);
        scheduler
    }

    pub fn raise_permits(&mut self, permits: usize) {
        self.threads.permits = permits.max(self.threads.permits);
        let spare_threads = self.threads.max_alive() - self.threads.max_working();
        self.admission.max_stalled_batches = spare_threads as u64 / 2;
    }

    pub fn is_idle(&self) -> bool {
        self.queued_tasks() == 0 && self.batches.is_empty()
    }

    /// Each batch that has started, its peer, and whether it waits for a pending read.
    pub fn batches(&self) -> impl Iterator<Item = (BatchId, PeerId, bool)> {
        let is_pending = |batch: &TaskBatch<F>| matches!(batch.stage, Stage::FetchingAsync);
        self.batches.iter().map(move |(id, batch)| (id, batch.peer, is_pending(batch)))
    }

    fn queued_tasks(&self) -> usize {
        self.queues.as_flattened().iter().map(|queue| queue.len).sum()
    }

    pub fn submit(&mut self, peer: PeerId, priority: Priority, task: Task<P>) {
        let weight = self.memory.weight(&task.cost);
        self.queues[weight as usize][priority as usize].push(None, peer, task);
    }

    /// Raises a batch to demand priority, at any stage. Does nothing if the batch has finished.
    pub fn promote(&mut self, id: BatchId) {
        let Some(batch) = self.batches.get_mut(id) else { return };
        let [demand, prefetch] = &mut self.ready;
        if batch.priority == Priority::Prefetch
            && let Stage::Ready(_) = batch.stage
            && let Some(index) = prefetch.iter().position(|&other| other == id)
        {
            prefetch.remove(index);
            demand.push_back(id);
        }
        batch.priority = Priority::Demand;
    }

    /// Cancels a peer's queued tasks, and returns their payloads.
    pub fn remove_peer(&mut self, peer: PeerId) -> Vec<P> {
        let mut removed = Vec::new();
        for queue in self.queues.as_flattened_mut() {
            queue.remove_peer(peer, &mut removed);
        }
        removed
    }

    /// Gives a free worker its next batch. On `None`, the worker must sleep until it is woken.
    pub fn next_assignment(&mut self) -> Option<Assignment<P, F>> {
        let assignment = self.start_async().or_else(|| self.resume()).or_else(|| self.start());
        self.threads.idle += usize::from(assignment.is_none());
        assignment
    }

    /// Starts an asynchronous fetch before any ready batch is decoded, to hide the fetch's latency.
    fn start_async(&mut self) -> Option<Assignment<P, F>> {
        if self.admission.bytes_in_flight.0.is_empty() || self.ready.iter().all(VecDeque::is_empty)
        {
            return None;
        }
        let first = self.candidate(MAX_BACKLOG).filter(|first| first.cost.is_async())?;
        Some(self.start_batch(first, false))
    }

    /// Gives a free permit to the oldest ready batch, taking demand before prefetch.
    fn resume(&mut self) -> Option<Assignment<P, F>> {
        if self.threads.free_permits() == 0 {
            return None;
        }
        let batch = self.ready.iter_mut().find_map(VecDeque::pop_front)?;
        self.threads.computing += 1;
        match std::mem::replace(&mut self.batches[batch].stage, Stage::Computing) {
            Stage::Ready(fetched) => Some(Assignment::Resume { batch, fetched }),
            _ => unreachable!("a batch in the ready queue is not in the Ready stage"),
        }
    }

    fn start(&mut self) -> Option<Assignment<P, F>> {
        let first = self.candidate(MAX_BACKLOG)?;
        let will_block = self.threads.is_storage_slow() || first.cost.mode == FetchMode::Blocking;
        Some(self.start_batch(first, !will_block))
    }

    /// The task to start next, unless `backlog` ready batches per permit are ahead of it.
    fn candidate(&mut self, backlog: usize) -> Option<Candidate> {
        if self.threads.startable_batches() == 0 {
            return None;
        }
        let light = self.first_admitted(Weight::Light);
        let heavy = self.first_admitted(Weight::Heavy);
        let heavy_waits =
            heavy.is_some() || !self.awaiting_memory[Weight::Heavy as usize].is_empty();
        let may_start = |task: &Candidate| {
            let ahead = self.ready[..=task.priority as usize].iter().map(VecDeque::len);
            ahead.sum::<usize>() < backlog * self.threads.permits
                && self.awaiting_memory[task.weight as usize].is_empty()
                && self.memory.fits(&task.cost, heavy_waits)
        };
        let candidates = [light, heavy].into_iter().flatten().filter(may_start);
        candidates.min_by_key(|task| (task.priority, task.weight == self.last_weight))
    }

    fn first_admitted(&mut self, weight: Weight) -> Option<Candidate> {
        [Priority::Demand, Priority::Prefetch].into_iter().find_map(|priority| {
            let queue = &mut self.queues[weight as usize][priority as usize];
            let (cost, throttled_by) =
                queue.peek(|cost| self.admission.limit_on(cost, priority))?;
            Some(Candidate { cost, weight, priority, throttled_by })
        })
    }

    fn start_batch(&mut self, first: Candidate, has_permit: bool) -> Assignment<P, F> {
        let Candidate { mut cost, weight, priority, throttled_by } = first;
        // On slow storage, one worker would wait for each part's read in turn.
        let should_split = cost.parts > 1 && (!has_permit || self.has_spare_permits(cost.file));
        let try_add = |more: &TaskCost| {
            let fits = |sum: &TaskCost| {
                self.memory.weight(sum) == Weight::Light && self.memory.fits(sum, false)
            };
            let sum = cost.plus(more).filter(fits);
            cost = sum.unwrap_or(cost);
            sum.is_some()
        };
        let (peer, tasks) =
            self.queues[weight as usize][priority as usize].take(throttled_by, try_add);
        self.last_weight = weight;
        self.admission.start_batch(&cost, priority);
        self.memory.acquire(&cost);
        self.threads.computing += usize::from(has_permit);
        self.threads.fetching += usize::from(!has_permit);
        let stage = if has_permit { Stage::Computing } else { Stage::Fetching };
        let batch =
            TaskBatch { peer, cost, started_as: priority, priority, stage, stalled_bytes: 0 };
        Assignment::Start { batch: self.batches.insert(batch), tasks, has_permit, should_split }
    }

    /// Whether the parts of a task for `file` would find free permits. Splitting costs time under
    /// the scheduler's lock, so a machine that is more than half busy does without it.
    fn has_spare_permits(&self, file: u64) -> bool {
        // What other files have throttled may never start, if their storage has hung.
        let same_file = Limit::FileWindow(file);
        let queues = self.queues.as_flattened().iter();
        let waiting: usize =
            queues.map(|queue| queue.incoming.len + queue.count_throttled(same_file)).sum();
        2 * (self.threads.computing + waiting) <= self.threads.permits
    }

    /// Records whether a read blocked. Recent reads decide whether batches start with a permit.
    pub fn record_read(&mut self, blocked: bool) {
        self.threads.record_read(blocked);
    }

    /// Takes a batch that has fetched its bytes off its thread, and queues it for a permit.
    pub fn suspend(&mut self, id: BatchId, fetched: F) {
        self.release_thread(id);
        self.enqueue_fetched(id, fetched);
    }

    /// Releases a batch's thread and memory. [`Self::enqueue_fetched`] ends the asynchronous fetch.
    pub fn begin_async_fetch(&mut self, id: BatchId) {
        self.release_thread(id);
        let batch = &mut self.batches[id];
        if std::mem::replace(&mut batch.stage, Stage::FetchingAsync).has_memory() {
            self.memory.release(&batch.cost);
            self.grant_memory();
        }
    }

    /// Queues a batch that has its bytes and no thread: for memory if need be, then for a permit.
    pub fn enqueue_fetched(&mut self, id: BatchId, fetched: F) {
        let batch = &mut self.batches[id];
        if batch.stage.has_memory() {
            batch.stage = Stage::Ready(fetched);
            self.ready[batch.priority as usize].push_back(id);
        } else {
            batch.stage = Stage::AwaitingMemory(fetched);
            self.awaiting_memory[self.memory.weight(&batch.cost) as usize].push_back(id);
            self.grant_memory();
        }
    }

    pub fn finish(&mut self, id: BatchId) {
        self.release_thread(id);
        let Some(batch) = self.batches.remove(id) else { return };
        let has_throttled = self.retry_throttled(Limit::FileWindow(batch.cost.file));
        self.admission.finish_batch(&batch.cost, batch.started_as, has_throttled);
        if batch.cost.is_async() {
            self.retry_throttled(Limit::BytesInFlight(batch.cost.device));
        }
        if batch.stage.has_memory() {
            self.memory.release(&batch.cost);
            self.grant_memory();
        }
    }

    fn release_thread(&mut self, id: BatchId) {
        match self.batches[id].stage {
            Stage::Fetching => self.threads.fetching -= 1,
            Stage::Computing => self.threads.computing -= 1,
            Stage::Stalled => self.end_stall(id),
            Stage::FetchingAsync | Stage::AwaitingMemory(_) | Stage::Ready(_) => {
                unreachable!("the batch has no thread")
            }
        }
    }

    /// Marks the tasks that `limit` holds back for another try. Returns false if there are none.
    fn retry_throttled(&mut self, limit: Limit) -> bool {
        let queues = self.queues.as_flattened_mut().iter_mut();
        queues.fold(false, |has_throttled, queue| has_throttled | queue.retry_throttled(limit))
    }

    /// Advances time by one tick. `asleep` is the number of permit holders that were seen asleep.
    pub fn tick(&mut self, asleep: usize) {
        self.threads.adjust_extra_permits(asleep);
        self.admission.tick();
        self.ticks += 1;
        self.expire_stalled_bytes();
    }

    pub fn plan_wakeups(&mut self) -> Wakeups {
        let ready = self.ready[0].len() + self.ready[1].len();
        let mut runnable = ready.min(self.threads.free_permits());
        if self.candidate(WAKE_BACKLOG).is_some() {
            runnable += self.queued_tasks().min(self.threads.startable_batches());
        }
        self.threads.plan_wakeups(runnable)
    }

    /// Whether a worker that has long been idle may exit. One idle worker per permit stays.
    pub fn try_retire_worker(&mut self) -> bool {
        let is_spare = self.threads.idle > self.threads.permits;
        if is_spare {
            self.threads.idle -= 1;
            self.threads.alive -= 1;
        }
        is_spare
    }

    /// Counts a worker that no plan has asked for.
    pub fn add_worker(&mut self) {
        self.threads.alive += 1;
    }

    pub fn record_failed_spawn(&mut self) {
        self.threads.alive -= 1;
    }
}
