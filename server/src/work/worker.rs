//! The threads that fetch and compute. Each uses the scheduler's lock once between two runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tilecache_protocol::url::is_url;
use tilecache_remote::Download;

use super::bell::Sleeper;
use super::compute::Computer;
use super::courier::Courier;
use super::fetch::{Load, Order, guarded};
use super::probe::{Phase, Probe};
use super::shared::{Buffers, Shared};
use super::trip::{Cargo, Step, Trip};
use super::wish::{Submission, Waiter, Wish};
use crate::machine;
use crate::scheduler::{Calls, RunId, Scheduler, Task};
use crate::store::Batch;

/// Threads beyond the permits end after this long without a run.
const IDLE: Duration = Duration::from_secs(10);
/// A read that sleeps for less is not worth a switch of threads.
const BLOCKED: Duration = Duration::from_micros(200);
/// Submissions for one use of the lock.
const SUBMITTED_TOGETHER: usize = 64;

/// Hands what a courier has collected to the scheduler. False if that was nothing.
pub fn submit(courier: &mut Courier) -> bool {
    let has_any = !courier.submissions.is_empty();
    let mut submissions = courier.submissions.drain(..);
    while submissions.len() > 0 {
        let mut scheduler = courier.shared.scheduler.lock();
        apply(&mut scheduler, submissions.by_ref().take(SUBMITTED_TOGETHER));
        let calls = scheduler.call_threads();
        drop(scheduler);
        call(&courier.shared, calls);
    }
    has_any
}

fn apply(
    scheduler: &mut Scheduler<Wish, Box<Cargo>>,
    submissions: impl Iterator<Item = Submission>,
) {
    for submission in submissions {
        match submission {
            Submission::Job(peer, class, job) => scheduler.submit(peer, class, job),
            Submission::Promotion(run) => scheduler.promote(run),
        }
    }
}

/// Looks for workers that storage holds up, once a tick. False if there are no jobs.
pub fn watch(shared: &Arc<Shared>) -> bool {
    let probes = shared.probes.lock().clone();
    let stall = |run, phase| {
        let is_decoding = matches!(phase, Phase::Mixed | Phase::Computing);
        shared.scheduler.lock().stall(run, is_decoding);
    };
    let asleep: Vec<Phase> = probes.iter().filter_map(|probe| probe.look(stall)).collect();
    let mut scheduler = shared.scheduler.lock();
    for _ in asleep.iter().filter(|&&phase| phase == Phase::FetchingWithPermit) {
        scheduler.note_read(true);
    }
    scheduler.tick(asleep.len());
    let has_jobs = !scheduler.is_idle();
    let calls = scheduler.call_threads();
    drop(scheduler);
    call(shared, calls);
    has_jobs
}

fn call(shared: &Arc<Shared>, Calls { wake, spawn }: Calls) {
    shared.bell.ring(wake);
    for _ in 0..spawn {
        let own = shared.clone();
        if let Err(error) = shared.spawn("tilecache-work", || Worker::new(own).run()) {
            tracing::warn!("cannot start a thread: {error}");
            shared.scheduler.lock().lose_thread();
        }
    }
}

/// Has a run's bytes downloaded, and lines it up once they are here.
fn send_away(shared: &Arc<Shared>, run: RunId, trip: Trip, download: Download) {
    let own = shared.clone();
    let began = Instant::now();
    shared.images.network.spawn(download.run(), move |arrived| {
        own.tally.lock().totals.storage_seconds += began.elapsed().as_secs_f64();
        let cargo = Box::new(Cargo::Arrived(trip, arrived));
        let mut scheduler = own.scheduler.lock();
        scheduler.arrive(run, cargo);
        let calls = scheduler.call_threads();
        drop(scheduler);
        call(&own, calls);
    });
}

/// How a worker left its last run.
enum Left {
    Fetched(RunId, Box<Cargo>),
    Away(RunId, Box<(Trip, Download)>),
    Finished(RunId),
}

struct Worker {
    shared: Arc<Shared>,
    courier: Courier,
    probe: Arc<Probe>,
    buffers: Option<Buffers>,
    /// Whether its last read blocked, until the scheduler is told.
    blocked: Option<bool>,
    cpu_changes: Option<u64>,
}

impl Worker {
    fn new(shared: Arc<Shared>) -> Self {
        Self {
            courier: Courier::new(shared.clone()),
            shared,
            probe: Arc::new(Probe::this_thread()),
            buffers: None,
            blocked: None,
            cpu_changes: None,
        }
    }

    fn run(mut self) {
        self.shared.probes.lock().push(self.probe.clone());
        let sleeper = Sleeper::this_thread();
        let mut left = None;
        while !self.shared.is_stopping.load(Relaxed) {
            let task = self.next(left.take());
            self.follow_cpus();
            left = match task {
                Some(Task::Start { run, jobs, has_permit }) => {
                    Some(self.start(run, jobs, has_permit))
                }
                Some(Task::Resume { run, fetched }) => Some(self.resume(run, *fetched)),
                None if self.sleep(&sleeper) => None,
                None => break,
            };
            self.probe.end();
        }
        self.shared.probes.lock().retain(|probe| !Arc::ptr_eq(probe, &self.probe));
    }

    fn next(&mut self, left: Option<Left>) -> Option<Task<Wish, Box<Cargo>>> {
        let mut scheduler = self.shared.scheduler.lock();
        if let Some(blocked) = self.blocked.take() {
            scheduler.note_read(blocked);
        }
        let mut away = None;
        match left {
            Some(Left::Away(run, trip)) => {
                scheduler.go_away(run);
                away = Some((run, *trip));
            }
            Some(Left::Fetched(run, load)) => scheduler.line_up(run, load),
            Some(Left::Finished(run)) => scheduler.finish(run),
            None => {}
        }
        apply(&mut scheduler, self.courier.submissions.drain(..));
        let task = scheduler.next();
        let calls = scheduler.call_threads();
        drop(scheduler);
        if let Some((run, (trip, download))) = away {
            send_away(&self.shared, run, trip, download);
        }
        call(&self.shared, calls);
        task
    }

    /// False if the thread is no longer needed.
    fn sleep(&mut self, sleeper: &Arc<Sleeper>) -> bool {
        self.put_buffers_back();
        while !self.shared.bell.wait(sleeper, IDLE) {
            if self.shared.scheduler.lock().retire_thread() {
                return false;
            }
        }
        true
    }

    fn put_buffers_back(&mut self) {
        if let Some(buffers) = self.buffers.take() {
            let mut spare = self.shared.spare_buffers.lock();
            if spare.len() < self.shared.permits() {
                spare.push(buffers);
            }
        }
    }

    fn follow_cpus(&mut self) {
        let changes = Some(self.shared.cpu_changes.load(Relaxed));
        if std::mem::replace(&mut self.cpu_changes, changes) != changes {
            let cpus = *self.shared.cpus.lock();
            machine::run_on(&cpus);
        }
    }

    fn start(&mut self, run: RunId, jobs: Batch<Wish>, has_permit: bool) -> Left {
        let phase = if has_permit { Phase::FetchingWithPermit } else { Phase::Fetching };
        if !has_permit {
            self.put_buffers_back();
        }
        self.probe.begin(run, phase);
        let began = Instant::now();
        let sleeps = machine::sleeps();
        let mut orders = Vec::with_capacity(jobs.len());
        let mut call = None;
        for wish in jobs {
            match wish {
                Wish::Call(one) => call = Some(one),
                Wish::Tiles(unit) => orders.extend(self.courier.start(unit, run, began)),
            }
        }
        let goes_away = orders.iter().flat_map(|order| &order.waiters).all(Waiter::goes_away);
        let is_demanded = call.is_some() || orders.iter().any(Order::is_demanded);
        let images = &self.shared.images;
        let step = match call {
            // Parsing it waits for the server too, so it takes no permit.
            Some(call) if is_url(call.path()) => {
                let file = guarded(|| call.path(), || images.file_for(&call.query));
                self.courier.answer(&call, file);
                return Left::Finished(run);
            }
            Some(call) => Step::Compute(Load::for_call(images, call)),
            None if orders.is_empty() => return Left::Finished(run),
            None if goes_away => Trip::begin(images, orders),
            None => Step::Compute(Load::for_tiles(images, orders, || _ = self.probe.enter(phase))),
        };
        let took = began.elapsed();
        let blocked = took > BLOCKED && machine::sleeps() > sleeps;
        if blocked {
            self.courier.counts.storage += took;
        } else {
            self.courier.counts.decoding += took;
        }
        let has_read = !matches!(&step, Step::Compute(load) if !load.has_read());
        self.blocked = has_read.then_some(blocked);
        let left = self.go_on(run, step, has_permit);
        if !matches!(left, Left::Finished(_)) {
            self.courier.add_counts();
            if is_demanded {
                // It may have been started by a listing of look-ahead.
                self.courier.submissions.push(Submission::Promotion(run));
            }
        }
        left
    }

    fn go_on(&mut self, run: RunId, step: Step, has_permit: bool) -> Left {
        match step {
            Step::Compute(load) if has_permit && self.probe.enter(Phase::Computing) => {
                self.compute(run, load)
            }
            Step::Compute(load) => Left::Fetched(run, Box::new(Cargo::Load(load))),
            Step::GoAway(trip, download) => Left::Away(run, Box::new((trip, download))),
            Step::Wait(orders) => {
                orders.into_iter().for_each(|order| self.courier.send_back(order));
                Left::Finished(run)
            }
        }
    }

    fn resume(&mut self, run: RunId, cargo: Cargo) -> Left {
        match cargo {
            Cargo::Load(load) => {
                self.probe.begin(run, Phase::Computing);
                self.compute(run, load)
            }
            Cargo::Arrived(trip, arrived) => {
                self.probe.begin(run, Phase::Mixed);
                self.go_on(run, trip.go_on(arrived), true)
            }
        }
    }

    fn compute(&mut self, run: RunId, load: Load) -> Left {
        let spare = || self.shared.spare_buffers.lock().pop().unwrap_or_default();
        let buffers = self.buffers.get_or_insert_with(spare);
        Computer { courier: &mut self.courier, probe: &self.probe, buffers }.compute(load);
        Left::Finished(run)
    }
}
