//! A discrete-event simulation of the clients, workers and storage around a scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;
use tilecache_protocol::TileKey;

use crate::pending::{PendingDecode, PendingDecodes, SchedulerAction, Subscriber};
use crate::scheduler::{
    Assignment, BatchId, FetchMode, Priority, Prunable, RowSpan, Scheduler, Task, TaskCost, Wakeups,
};

/// All simulated times are in microseconds.
pub const MILLISECOND: u64 = 1000;
pub const SECOND: u64 = 1000 * MILLISECOND;
const TICK: u64 = 20 * MILLISECOND;
const STALL_TIME: u64 = 12 * TICK;
const WAKE_LATENCY: u64 = 50;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Storage {
    #[default]
    Fast,
    /// A read blocks for about this many microseconds.
    Slow(u64),
    /// Reads block until the clients stop working.
    Stalled,
    /// A fetch is asynchronous, and takes about this many microseconds.
    Remote(u64),
}

/// What a client does: it requests a batch of random tiles, waits for them, and repeats.
#[derive(Clone, Default)]
pub struct Workload {
    pub batch: usize,
    /// Whether the client prefetches each batch while it waits for the one before.
    pub prefetches: bool,
    /// The number of the client's first file, and its count of files. Each file has `tiles` tiles.
    pub files: (u64, u64),
    pub tiles: u32,
    pub device: u64,
    pub storage: Storage,
    pub stored_bytes: u32,
    pub working_bytes: u32,
    pub decode_time: u64,
    /// The mean time until the client is killed, after which it reconnects as a new peer.
    pub lifetime: Option<u64>,
}

#[derive(Default)]
pub struct Client {
    pub workload: Workload,
    /// The number of demand requests answered, and the longest wait for one batch of them.
    pub served: u64,
    pub longest_wait: u64,
    peer: u64,
    waiting: usize,
    since: u64,
    next_batch: Vec<TileKey>,
}

struct Request {
    number: u64,
    client: usize,
}

impl Prunable for Request {
    fn is_needed(&self) -> bool {
        true
    }
}

struct DecodeTask {
    decode: Arc<PendingDecode<Request>>,
    client: usize,
    cost: TaskCost,
}

impl Prunable for DecodeTask {
    fn is_needed(&self) -> bool {
        self.decode.is_needed()
    }
}

struct RunningBatch {
    decodes: Vec<Arc<PendingDecode<Request>>>,
    subscribers: Vec<Subscriber<Request>>,
    cost: TaskCost,
    workload: Workload,
    has_permit: bool,
    /// `None` unless the batch's thread is fetching.
    fetching_since: Option<u64>,
    /// Whether the batch is outside the memory budget, after a stall or an asynchronous fetch.
    is_unbudgeted: bool,
}

enum Event {
    /// A worker has woken up or become free, and asks for an assignment.
    WorkerFree,
    Fetched(BatchId),
    Downloaded(BatchId),
    Decoded(BatchId),
    ClientKilled(usize),
    Tick,
}

#[derive(Clone, Copy)]
pub struct Machine {
    pub permits: usize,
    pub threads: usize,
    pub bytes: u64,
}

pub struct Simulator {
    pub clients: Vec<Client>,
    /// The total time spent decoding, summed over all workers.
    pub busy_time: u64,
    pub peak_decodes: usize,
    pub peak_threads: usize,
    /// The peak of bytes fetched and not yet decoded, including those of stalled batches.
    pub peak_stored_bytes: u64,
    pub remote_requests: u64,
    scheduler: Scheduler<DecodeTask, ()>,
    decodes: PendingDecodes<Request>,
    machine: Machine,
    rng: Rng,
    now: u64,
    end: u64,
    /// Ordered by time, then by creation.
    events: BTreeMap<(u64, u64), Event>,
    last_number: u64,
    /// The numbers of the requests that have been neither answered nor cancelled.
    unanswered: BTreeSet<u64>,
    batches: HashMap<BatchId, RunningBatch>,
    decoding: usize,
    threads: usize,
}

impl Simulator {
    /// Runs the clients for `duration`. Then storage recovers, and all tasks must finish.
    pub fn run(seed: u64, machine: Machine, workloads: Vec<Workload>, duration: u64) -> Self {
        let client = |workload| Client { workload, ..Client::default() };
        let mut sim = Self {
            clients: workloads.into_iter().map(client).collect(),
            busy_time: 0,
            peak_decodes: 0,
            peak_threads: 0,
            peak_stored_bytes: 0,
            remote_requests: 0,
            scheduler: Scheduler::new(machine.permits, machine.threads, machine.bytes),
            decodes: PendingDecodes::new(),
            machine,
            rng: Rng::with_seed(seed),
            now: 0,
            end: duration,
            events: BTreeMap::new(),
            last_number: 0,
            unanswered: BTreeSet::new(),
            batches: HashMap::default(),
            decoding: 0,
            threads: 0,
        };
        (0..sim.clients.len()).for_each(|client| sim.connect(client));
        sim.schedule(0, Event::Tick);
        // Validation is linear in the number of tasks, so it runs less often when there are many.
        let mut until_check = 0;
        while let Some(((time, _), event)) = sim.events.pop_first() {
            assert!(time < duration + 600 * SECOND, "seed {seed}: the tasks never finish");
            sim.now = time;
            sim.handle(event);
            sim.plan_wakeups();
            if until_check == 0 {
                sim.validate();
                until_check = sim.unanswered.len() / 16 * (1 + sim.unanswered.len() / 512);
            } else {
                until_check -= 1;
            }
        }
        sim.validate();
        assert!(sim.unanswered.is_empty(), "seed {seed}: a request was lost");
        assert_eq!(sim.decodes.count(), 0);
        sim
    }

    fn validate(&mut self) {
        self.scheduler.validate();
        let stored = self.batches.values().map(|batch| u64::from(batch.cost.stored_bytes)).sum();
        self.peak_stored_bytes = self.peak_stored_bytes.max(stored);
        let budgeted = self.batches.values().filter(|batch| !batch.is_unbudgeted);
        // A batch that exceeds the budget is charged 7/8 of it, and runs beside only light batches.
        let charges = budgeted.map(|batch| batch.cost.bytes().min(self.machine.bytes * 7 / 8));
        assert!(charges.sum::<u64>() <= self.machine.bytes);
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn schedule(&mut self, delay: u64, event: Event) {
        let number = self.next_number();
        self.events.insert((self.now + delay, number), event);
    }

    fn jitter(&mut self, time: u64) -> u64 {
        self.rng.u64(time / 2..=time * 3 / 2)
    }

    fn plan_wakeups(&mut self) {
        let Wakeups { wake, spawn } = self.scheduler.plan_wakeups();
        self.threads += spawn;
        self.peak_threads = self.peak_threads.max(self.threads);
        (0..wake + spawn).for_each(|_| self.schedule(WAKE_LATENCY, Event::WorkerFree));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::WorkerFree => self.take_assignment(),
            Event::Fetched(id) => self.end_fetch(id),
            Event::Downloaded(id) => self.scheduler.enqueue_fetched(id, ()),
            Event::Decoded(id) => self.end_decode(id),
            Event::ClientKilled(client) => {
                let peer = self.clients[client].peer;
                for task in self.scheduler.remove_peer(peer) {
                    for subscriber in self.decodes.unsubscribe(&task.decode, peer) {
                        assert!(self.unanswered.remove(&subscriber.request.number));
                    }
                }
                self.connect(client);
            }
            Event::Tick => self.tick(),
        }
    }

    fn connect(&mut self, client: usize) {
        self.clients[client].peer = self.next_number();
        self.clients[client].next_batch.clear();
        self.request_batch(client);
        let lifetime = self.clients[client].workload.lifetime.filter(|_| self.now < self.end);
        if let Some(delay) = lifetime.map(|mean| self.jitter(mean)) {
            self.schedule(delay, Event::ClientKilled(client));
        }
    }

    fn draw_batch(&mut self, client: usize) -> Vec<TileKey> {
        let Workload { batch, files: (first, count), tiles, storage, .. } =
            self.clients[client].workload;
        let mut image = 0;
        let mut corner = 0;
        let draw = |number| {
            // Four tiles make a patch.
            if number % 4 == 0 {
                image = first + self.rng.u64(..count);
            }
            let part = number as u32 % 4;
            let is_square = matches!(storage, Storage::Remote(_));
            if part == 0 || !is_square {
                corner = self.rng.u32(..tiles);
            }
            let [x, y] = if is_square { [corner + part % 2, part / 2] } else { [corner, 0] };
            TileKey { image, position: [x, y, 0], ..TileKey::default() }
        };
        (0..batch).map(draw).collect()
    }

    fn request_batch(&mut self, client: usize) {
        if self.now >= self.end {
            return;
        }
        let mut batch = std::mem::take(&mut self.clients[client].next_batch);
        if batch.is_empty() {
            batch = self.draw_batch(client);
        }
        self.clients[client].waiting = batch.len();
        self.clients[client].since = self.now;
        batch.iter().for_each(|&key| self.request(client, Priority::Demand, key));
        if self.clients[client].workload.prefetches {
            let next = self.draw_batch(client);
            next.iter().for_each(|&key| self.request(client, Priority::Prefetch, key));
            self.clients[client].next_batch = next;
        }
    }

    fn request(&mut self, client: usize, priority: Priority, key: TileKey) {
        let number = self.next_number();
        let Client { ref workload, peer, .. } = self.clients[client];
        let Workload { device, storage, stored_bytes, working_bytes, .. } = *workload;
        let is_short = working_bytes < 1 << 20;
        let [x, y, _] = key.position;
        let mode = match storage {
            Storage::Remote(_) => FetchMode::Async(RowSpan { row: y.into(), start: x, end: x + 1 }),
            _ => FetchMode::Direct,
        };
        let (file, starts_alone) = (key.image, !is_short);
        let cost = TaskCost {
            file,
            device,
            mode,
            stored_bytes,
            working_bytes,
            parts: if is_short { 1 + key.position[0] % 9 } else { 1 },
            is_part: false,
            starts_alone,
        };
        self.unanswered.insert(number);
        let request = Request { number, client };
        match self.decodes.subscribe(Some(key), Subscriber { peer, priority, request }) {
            SchedulerAction::Submit(decode) => {
                let payload = DecodeTask { decode, client, cost };
                self.scheduler.submit(peer, priority, Task { cost, payload });
            }
            SchedulerAction::Promote(batch) => self.scheduler.promote(batch),
            SchedulerAction::Nothing => {}
        }
    }

    fn take_assignment(&mut self) {
        match self.scheduler.next_assignment() {
            None if self.rng.u8(..) == 0 && self.scheduler.try_retire_worker() => self.threads -= 1,
            None => {}
            Some(Assignment::Resume { batch, .. }) => self.begin_decode(batch),
            Some(Assignment::Start { batch, tasks, has_permit, .. }) => {
                self.begin_fetch(batch, &tasks, has_permit)
            }
        }
    }

    fn begin_fetch(&mut self, id: BatchId, tasks: &[DecodeTask], has_permit: bool) {
        let cost = tasks.iter().map(|task| task.cost).reduce(|sum, more| sum.plus(&more).unwrap());
        let mut batch = RunningBatch {
            decodes: Vec::new(),
            subscribers: Vec::new(),
            cost: cost.unwrap(),
            workload: self.clients[tasks[0].client].workload.clone(),
            has_permit,
            fetching_since: Some(self.now),
            is_unbudgeted: false,
        };
        for DecodeTask { decode, .. } in tasks {
            if let Some(subscribers) = decode.claim(id) {
                batch.decodes.push(decode.clone());
                batch.subscribers.extend(subscribers);
            }
        }
        if batch.decodes.is_empty() {
            self.scheduler.finish(id);
            return self.schedule(1, Event::WorkerFree);
        }
        if batch.subscribers.iter().any(|subscriber| subscriber.priority == Priority::Demand) {
            self.scheduler.promote(id);
        }
        let duration = match batch.workload.storage {
            Storage::Fast => batch.decodes.len() as u64 * 5,
            Storage::Slow(latency) => batch.decodes.len() as u64 * self.jitter(latency),
            Storage::Stalled => self.end.saturating_sub(self.now) + self.jitter(SECOND) / 100,
            Storage::Remote(latency) => return self.begin_async_fetch(id, batch, latency),
        };
        self.schedule(duration, Event::Fetched(id));
        self.batches.insert(id, batch);
    }

    fn begin_async_fetch(&mut self, id: BatchId, batch: RunningBatch, latency: u64) {
        let batch = RunningBatch { fetching_since: None, is_unbudgeted: true, ..batch };
        self.batches.insert(id, batch);
        self.scheduler.begin_async_fetch(id);
        self.remote_requests += 1;
        let duration = self.jitter(latency);
        self.schedule(duration, Event::Downloaded(id));
        self.schedule(5, Event::WorkerFree);
    }

    fn end_fetch(&mut self, id: BatchId) {
        let batch = self.batches.get_mut(&id).unwrap();
        batch.fetching_since = None;
        self.scheduler.record_read(batch.workload.storage != Storage::Fast);
        if batch.has_permit && !batch.is_unbudgeted {
            return self.begin_decode(id);
        }
        self.scheduler.suspend(id, ());
        self.take_assignment();
    }

    fn begin_decode(&mut self, id: BatchId) {
        let batch = self.batches.get_mut(&id).unwrap();
        batch.is_unbudgeted = false;
        let usual = batch.decodes.len() as u64 * batch.workload.decode_time;
        let duration = self.jitter(usual);
        self.busy_time += duration.min(self.end.saturating_sub(self.now));
        self.decoding += 1;
        self.peak_decodes = self.peak_decodes.max(self.decoding);
        self.schedule(duration, Event::Decoded(id));
    }

    fn end_decode(&mut self, id: BatchId) {
        self.decoding -= 1;
        let RunningBatch { decodes, mut subscribers, .. } = self.batches.remove(&id).unwrap();
        subscribers.extend(decodes.iter().flat_map(|decode| self.decodes.finish(decode)));
        self.scheduler.finish(id);
        for Subscriber { peer, priority, request } in subscribers {
            assert!(self.unanswered.remove(&request.number), "a request was answered twice");
            let client = &mut self.clients[request.client];
            if priority == Priority::Demand && client.peer == peer {
                client.served += u64::from(self.now < self.end);
                client.waiting -= 1;
                if client.waiting == 0 {
                    client.longest_wait = client.longest_wait.max(self.now - client.since);
                    self.request_batch(request.client);
                }
            }
        }
        self.take_assignment();
    }

    /// Does the work of the stall detectors.
    fn tick(&mut self) {
        let is_old = |batch: &RunningBatch| {
            !batch.is_unbudgeted
                && batch.fetching_since.is_some_and(|since| since + TICK <= self.now)
        };
        let mut old: Vec<_> = self.batches.iter_mut().filter(|(_, batch)| is_old(batch)).collect();
        old.sort_by_key(|(id, _)| **id);
        let mut asleep = 0;
        for (&id, batch) in old {
            if batch.fetching_since.is_some_and(|since| since + STALL_TIME <= self.now) {
                batch.is_unbudgeted = true;
                self.scheduler.stall(id, batch.cost.starts_alone && self.rng.bool());
            } else if batch.has_permit {
                asleep += 1;
                self.scheduler.record_read(true);
            }
        }
        self.scheduler.tick(asleep);
        if self.now < self.end || !self.scheduler.is_idle() {
            self.schedule(TICK, Event::Tick);
        }
    }
}
