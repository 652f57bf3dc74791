//! Decides which job runs when. It is a plain state machine, with no socket, clock or thread in it:
//! each method is an event, and what must be done about it is in the values that come back.
//!
//! A job waits in a `queue` until its `lanes`, the `memory` and the `threads` have room. It then
//! starts as part of a run, whose stages are in [`job::Stage`]. After any events, the caller asks
//! [`Scheduler::call_threads`] which threads are needed.

mod job;
mod lanes;
mod memory;
mod queue;
mod stalls;
mod threads;
mod turns;
#[cfg(test)]
mod validate;

use std::collections::VecDeque;

use slotmap::SlotMap;

pub use self::job::{Class, Job, Needs, PeerId, Reach, RunId, Span, Task, Wanted};
use self::job::{Run, Stage};
use self::lanes::{Lane, Lanes};
use self::memory::{Memory, Weight};
use self::queue::Queue;
pub use self::threads::Calls;
use self::threads::Threads;

/// Ready runs for each permit, at which no more start: enough to ride out a round trip to storage.
const BACKLOG: usize = 64;
/// Above this many, no more threads are called to fetch. Those that are at it go on, so that their
/// number comes to what the decoders need, with no wake-ups.
const LOW_BACKLOG: usize = 16;

pub struct Scheduler<A, F> {
    /// By weight, then by class.
    queues: [[Queue<A>; 2]; 2],
    /// Between equals, the weights alternate.
    last_weight: Weight,
    runs: SlotMap<RunId, Run<F>>,
    /// The runs that wait for a permit, by class.
    ready: [VecDeque<RunId>; 2],
    /// The runs that wait for their memory, by weight. No more of it start before they have that.
    returned: [VecDeque<RunId>; 2],
    /// The runs whose bytes may still count against their device, each with the tick of its stall.
    stalls: VecDeque<(u64, RunId)>,
    ticks: u64,
    lanes: Lanes,
    memory: Memory,
    threads: Threads,
}

/// A job that can start, and where it is listed.
#[derive(Clone, Copy)]
struct Head {
    needs: Needs,
    weight: Weight,
    class: Class,
    lane: Option<Lane>,
}

impl<A: Wanted, F> Scheduler<A, F> {
    pub fn new(permits: usize, most_threads: usize, most_bytes: u64) -> Self {
        let mut scheduler = Self {
            queues: Default::default(),
            last_weight: Weight::Light,
            runs: SlotMap::with_key(),
            ready: Default::default(),
            returned: Default::default(),
            stalls: VecDeque::new(),
            ticks: 0,
            lanes: Lanes { most_held_up: most_bytes / 2, ..Lanes::default() },
            memory: Memory { bound: most_bytes, used: [0; 2] },
            threads: Threads::new(permits, most_threads),
        };
        scheduler.set_permits(permits);
        scheduler
    }

    /// The number of permits may only grow.
    pub fn set_permits(&mut self, permits: usize) {
        self.threads.permits = permits.max(self.threads.permits);
        let spare = self.threads.most_alive() - self.threads.most_working();
        self.lanes.most_stalled = spare / 2;
    }

    pub fn is_idle(&self) -> bool {
        self.waiting() == 0 && self.runs.is_empty()
    }

    fn waiting(&self) -> usize {
        self.queues.as_flattened().iter().map(|queue| queue.len).sum()
    }

    pub fn submit(&mut self, peer: PeerId, class: Class, job: Job<A>) {
        let weight = self.memory.weight(&job.needs);
        self.queues[weight as usize][class as usize].push(None, peer, job);
    }

    /// Somebody has begun to wait for a run, whatever its stage. It may be over.
    pub fn promote(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let [demand, prefetch] = &mut self.ready;
        if run.class == Class::Prefetch
            && let Stage::Ready(_) = run.stage
            && let Some(place) = prefetch.iter().position(|&other| other == id)
        {
            prefetch.remove(place);
            demand.push_back(id);
        }
        run.class = Class::Demand;
    }

    /// Takes back a peer's waiting jobs.
    pub fn remove_peer(&mut self, peer: PeerId) -> Vec<A> {
        let mut removed = Vec::new();
        for queue in self.queues.as_flattened_mut() {
            queue.remove_peer(peer, &mut removed);
        }
        removed
    }

    /// A thread is free. If there is no task, it must sleep until it is called.
    pub fn next(&mut self) -> Option<Task<A, F>> {
        let task = self.send_ahead().or_else(|| self.resume()).or_else(|| self.start());
        self.threads.sleeping += usize::from(task.is_none());
        task
    }

    /// Requests go out before more is decoded, or the decoders would later wait for them.
    fn send_ahead(&mut self) -> Option<Task<A, F>> {
        if self.lanes.hosts.is_empty() || self.ready.iter().all(VecDeque::is_empty) {
            return None;
        }
        let head = self.head(BACKLOG).filter(|head| head.needs.goes_away())?;
        Some(self.begin_run(head, false))
    }

    fn resume(&mut self) -> Option<Task<A, F>> {
        if self.threads.free_permits() == 0 {
            return None;
        }
        let run = self.ready.iter_mut().find_map(VecDeque::pop_front)?;
        self.threads.computing += 1;
        match std::mem::replace(&mut self.runs[run].stage, Stage::Computing) {
            Stage::Ready(fetched) => Some(Task::Resume { run, fetched }),
            _ => unreachable!("only ready runs are listed as ready"),
        }
    }

    /// The job to start next, unless `backlog` runs for each permit are ready before it.
    fn head(&mut self, backlog: usize) -> Option<Head> {
        if self.threads.room() == 0 {
            return None;
        }
        let light = self.head_of(Weight::Light);
        let heavy = self.head_of(Weight::Heavy);
        let heavy_job_waits = heavy.is_some() || !self.returned[Weight::Heavy as usize].is_empty();
        let may_start = |head: &Head| {
            let before: usize = self.ready[..=head.class as usize].iter().map(VecDeque::len).sum();
            before < backlog * self.threads.permits
                && self.returned[head.weight as usize].is_empty()
                && self.memory.fits(&head.needs, heavy_job_waits)
        };
        let heads = [light, heavy].into_iter().flatten().filter(may_start);
        heads.min_by_key(|head| (head.class, head.weight == self.last_weight))
    }

    fn head_of(&mut self, weight: Weight) -> Option<Head> {
        [Class::Demand, Class::Prefetch].into_iter().find_map(|class| {
            let queue = &mut self.queues[weight as usize][class as usize];
            let (needs, lane) = queue.head(|needs| self.lanes.full(needs, class))?;
            Some(Head { needs, weight, class, lane })
        })
    }

    fn start(&mut self) -> Option<Task<A, F>> {
        let head = self.head(BACKLOG)?;
        Some(self.begin_run(head, !self.threads.is_slow() && head.needs.reach != Reach::Waiting))
    }

    fn begin_run(&mut self, head: Head, has_permit: bool) -> Task<A, F> {
        let Head { mut needs, weight, class, lane } = head;
        // More jobs come along only if that leaves no other permit without work.
        let others = 2 * self.threads.permits;
        let is_busy = match has_permit {
            true => self.waiting() > others + 1,
            false => self.ready[class as usize].len() > others,
        };
        let may_join = |more: &Needs| {
            let fits = |sum: &Needs| {
                self.memory.weight(sum) == Weight::Light && self.memory.fits(sum, false)
            };
            let sum = needs.with(more).filter(|sum| (is_busy || sum.goes_away()) && fits(sum));
            needs = sum.unwrap_or(needs);
            sum.is_some()
        };
        let jobs = self.queues[weight as usize][class as usize].take(lane, may_join);
        self.last_weight = weight;
        self.lanes.enter(&needs, class);
        self.memory.take(&needs);
        let stage = if has_permit {
            self.threads.computing += 1;
            Stage::Computing
        } else {
            self.threads.fetching += 1;
            Stage::Fetching
        };
        let run = self.runs.insert(Run { needs, started_as: class, class, stage, held_up: 0 });
        Task::Start { run, jobs, has_permit }
    }

    /// A read has come back, or was seen to block. This decides whether runs start with a permit.
    pub fn note_read(&mut self, blocked: bool) {
        self.threads.note_read(blocked);
    }

    /// A run has its bytes, and gives up its thread until there is a permit for it.
    pub fn line_up(&mut self, id: RunId, fetched: F) {
        self.release_thread(id);
        self.arrive(id, fetched);
    }

    /// A run gives up its thread and its memory until its bytes [`Self::arrive`].
    pub fn go_away(&mut self, id: RunId) {
        self.release_thread(id);
        let run = &mut self.runs[id];
        if std::mem::replace(&mut run.stage, Stage::Away).has_memory() {
            self.memory.give_back(&run.needs);
            self.readmit();
        }
    }

    /// A run that has no thread has its bytes.
    pub fn arrive(&mut self, id: RunId, fetched: F) {
        let run = &mut self.runs[id];
        if run.stage.has_memory() {
            run.stage = Stage::Ready(fetched);
            self.ready[run.class as usize].push_back(id);
        } else {
            run.stage = Stage::Returned(fetched);
            self.returned[self.memory.weight(&run.needs) as usize].push_back(id);
            self.readmit();
        }
    }

    pub fn finish(&mut self, id: RunId) {
        self.release_thread(id);
        let Some(run) = self.runs.remove(id) else { return };
        let has_parked = self.reopen(Lane::File(run.needs.file));
        self.lanes.leave(&run.needs, run.started_as, has_parked);
        if run.needs.goes_away() {
            self.reopen(Lane::Host(run.needs.device));
        }
        if run.stage.has_memory() {
            self.memory.give_back(&run.needs);
            self.readmit();
        }
    }

    fn release_thread(&mut self, id: RunId) {
        let run = &self.runs[id];
        match run.stage {
            Stage::Fetching => self.threads.fetching -= 1,
            Stage::Computing => self.threads.computing -= 1,
            Stage::Stalled => self.end_stall(id),
            Stage::Away | Stage::Returned(_) | Stage::Ready(_) => {
                unreachable!("the run has no thread")
            }
        }
    }

    fn reopen(&mut self, lane: Lane) -> bool {
        let mut has_parked = false;
        for queue in self.queues.as_flattened_mut() {
            has_parked |= queue.reopen(lane);
        }
        has_parked
    }

    /// Time has passed, and so many holders of permits are `asleep`.
    pub fn tick(&mut self, asleep: usize) {
        self.threads.lend(asleep);
        self.lanes.tick();
        self.ticks += 1;
        self.forget_old_stalls();
    }

    /// The threads that the events so far have made work for.
    pub fn call_threads(&mut self) -> Calls {
        let ready = self.ready[0].len() + self.ready[1].len();
        let mut tasks = ready.min(self.threads.free_permits());
        if self.head(LOW_BACKLOG).is_some() {
            tasks += self.waiting().min(self.threads.room());
        }
        self.threads.call(tasks)
    }

    /// A thread has slept for long. True if it may end.
    pub fn retire_thread(&mut self) -> bool {
        let is_spare = self.threads.sleeping > self.threads.permits;
        if is_spare {
            self.threads.sleeping -= 1;
            self.threads.alive -= 1;
        }
        is_spare
    }

    /// A thread that was called for could not be started.
    pub fn lose_thread(&mut self) {
        self.threads.alive -= 1;
    }
}
