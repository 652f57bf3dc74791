//! The worker threads, which carry out the scheduler's decisions.
//!
//! A worker locks the scheduler once per assignment. Under that lock it reports its last
//! [`BatchOutcome`], submits the tasks that its dispatcher has buffered, takes its next assignment,
//! and learns how many other workers to wake. With no assignment it parks, and may later exit.
//!
//! A new batch is fetched first. A worker that holds a CPU permit then decodes the batch itself.
//! Otherwise it suspends the batch, and whichever worker next gets a permit resumes it. If the
//! fetch is pending, the worker hands its requests to the network threads and moves on.
//!
//! No thread manages the pool: any thread that changes the scheduler wakes or spawns the workers
//! that the change calls for. The session loop also calls [`tick_scheduler`] to detect stalls.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tilecache_formats::FetchedPlans;
use tilecache_protocol::cpus;
use tilecache_storage::Pending;

use super::decode::DecodeStage;
use super::dispatcher::Dispatcher;
use super::fetch::{FetchResult, FetchStep, RegionRead, ResumeData};
use super::shared::{DecodeBuffers, Shared, TaskScheduler};
use super::stall_detector::{Phase, StallDetector};
use super::task_kind::{Submission, TaskKind};
use crate::lock::Guard;
use crate::machine::time_blocking;
use crate::scheduler::{Assignment, BatchId, Tasks, Wakeups};

/// A surplus worker exits after it has been idle for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SUBMISSIONS_PER_LOCK: usize = 64;

/// Passes a dispatcher's submissions to the scheduler. Returns false if there were none.
pub fn submit_tasks(dispatcher: &mut Dispatcher) -> bool {
    let has_any = !dispatcher.submissions.is_empty();
    let mut submissions = dispatcher.submissions.drain(..);
    while submissions.len() > 0 {
        let mut scheduler = dispatcher.shared.scheduler.lock();
        apply(&mut scheduler, submissions.by_ref().take(MAX_SUBMISSIONS_PER_LOCK));
        wake_workers(&dispatcher.shared, unlock(scheduler));
    }
    has_any
}

fn apply(scheduler: &mut TaskScheduler, submissions: impl Iterator<Item = Submission>) {
    for submission in submissions {
        match submission {
            Submission::Task(peer, priority, task) => scheduler.submit(peer, priority, task),
            Submission::Promotion(batch) => scheduler.promote(batch),
        }
    }
}

/// Checks each worker for a stall, and advances the scheduler. Returns false if it has no tasks.
pub fn tick_scheduler(shared: &Arc<Shared>) -> bool {
    let detectors = shared.stall_detectors.lock().clone();
    let on_stall = |batch, phase| {
        let is_decoding = matches!(phase, Phase::Mixed | Phase::Computing);
        shared.scheduler.lock().stall(batch, is_decoding);
    };
    let asleep: Vec<_> = detectors.iter().filter_map(|detector| detector.check(on_stall)).collect();
    let mut scheduler = shared.scheduler.lock();
    for _ in asleep.iter().filter(|&&phase| phase == Phase::FetchingWithPermit) {
        scheduler.record_read(true);
    }
    scheduler.tick(asleep.len());
    let has_tasks = !scheduler.is_idle();
    wake_workers(shared, unlock(scheduler));
    has_tasks
}

/// Unlocks the scheduler, and returns the wake-ups that the changes made to it call for.
fn unlock(mut scheduler: Guard<TaskScheduler>) -> Wakeups {
    scheduler.plan_wakeups()
}

fn spawn_worker(shared: &Arc<Shared>) -> io::Result<()> {
    let for_worker = shared.clone();
    shared.spawn("tilecache-work", || Worker::new(for_worker).run())
}

/// Starts a worker before there is work, so that a daemon that can have none fails to start.
pub fn start_first_worker(shared: &Arc<Shared>) -> io::Result<()> {
    shared.scheduler.lock().add_worker();
    spawn_worker(shared)
}

fn wake_workers(shared: &Arc<Shared>, Wakeups { wake, spawn }: Wakeups) {
    shared.idle_workers.wake(wake);
    for _ in 0..spawn {
        if let Err(error) = spawn_worker(shared) {
            if !shared.lacks_threads.swap(true, Relaxed) {
                tracing::warn!("cannot start another thread: {error}");
            }
            shared.scheduler.lock().record_failed_spawn();
        }
    }
}

/// Sends a parked batch's requests, and queues the batch for a permit when the responses are in.
fn send_requests(
    shared: &Arc<Shared>,
    batch: BatchId,
    reads: Vec<RegionRead>,
    pending: Pending<FetchedPlans>,
) {
    let (started, shared) = (Instant::now(), shared.clone());
    pending.spawn(move |continuation| {
        shared.metrics.lock().totals.storage_seconds += started.elapsed().as_secs_f64();
        let data = Box::new(ResumeData::Arrived(reads, continuation));
        let mut scheduler = shared.scheduler.lock();
        scheduler.enqueue_fetched(batch, data);
        wake_workers(&shared, unlock(scheduler));
    });
}

enum BatchOutcome {
    NeedsPermit(BatchId, Box<ResumeData>),
    Parked(BatchId, Box<(Vec<RegionRead>, Pending<FetchedPlans>)>),
    Finished(BatchId),
}

struct Worker {
    shared: Arc<Shared>,
    dispatcher: Dispatcher,
    detector: Arc<StallDetector>,
    buffers: Option<DecodeBuffers>,
    /// Whether the last fetch blocked. `None` once the scheduler has been told.
    fetch_blocked: Option<bool>,
    affinity_version: Option<u64>,
}

impl Worker {
    fn new(shared: Arc<Shared>) -> Self {
        Self {
            dispatcher: Dispatcher::new(shared.clone()),
            shared,
            detector: Arc::new(StallDetector::for_current_thread()),
            buffers: None,
            fetch_blocked: None,
            affinity_version: None,
        }
    }

    fn run(mut self) {
        self.shared.stall_detectors.lock().push(self.detector.clone());
        let mut outcome = None;
        while !self.shared.is_stopping.load(Relaxed) {
            let assignment = self.report_and_take_next(outcome.take());
            self.update_affinity();
            outcome = match assignment {
                Some(Assignment::Start { batch, tasks, has_permit, should_split }) => {
                    Some(self.start(batch, tasks, has_permit, should_split))
                }
                Some(Assignment::Resume { batch, fetched }) => Some(self.resume(batch, *fetched)),
                None if self.park() => None,
                None => break,
            };
            self.detector.end();
        }
        self.shared.stall_detectors.lock().retain(|other| !Arc::ptr_eq(other, &self.detector));
    }

    fn report_and_take_next(
        &mut self,
        outcome: Option<BatchOutcome>,
    ) -> Option<Assignment<TaskKind, Box<ResumeData>>> {
        let mut scheduler = self.shared.scheduler.lock();
        if let Some(blocked) = self.fetch_blocked.take() {
            scheduler.record_read(blocked);
        }
        let mut to_send = None;
        match outcome {
            Some(BatchOutcome::Parked(batch, parked)) => {
                scheduler.begin_async_fetch(batch);
                to_send = Some((batch, *parked));
            }
            Some(BatchOutcome::NeedsPermit(batch, data)) => scheduler.suspend(batch, data),
            Some(BatchOutcome::Finished(batch)) => scheduler.finish(batch),
            None => {}
        }
        apply(&mut scheduler, self.dispatcher.submissions.drain(..));
        let assignment = scheduler.next_assignment();
        let wakeups = unlock(scheduler);
        if let Some((batch, (reads, pending))) = to_send {
            send_requests(&self.shared, batch, reads, pending);
        }
        wake_workers(&self.shared, wakeups);
        assignment
    }

    /// Sleeps until there is work. Returns false if this worker is surplus and must exit.
    fn park(&mut self) -> bool {
        self.return_buffers();
        while !self.shared.idle_workers.park(IDLE_TIMEOUT) {
            if self.shared.scheduler.lock().try_retire_worker() {
                return false;
            }
        }
        true
    }

    fn return_buffers(&mut self) {
        if let Some(buffers) = self.buffers.take() {
            let mut spare = self.shared.spare_buffers.lock();
            if spare.len() < self.shared.permits() {
                spare.push(buffers);
            }
        }
    }

    fn update_affinity(&mut self) {
        let version = Some(self.shared.affinity_version.load(Relaxed));
        if std::mem::replace(&mut self.affinity_version, version) != version {
            let wider = self.shared.affinity.lock().clone();
            cpus::set_affinity(&wider);
        }
    }

    /// Fetches for a new batch, and goes on to decode it if this worker has a permit.
    fn start(
        &mut self,
        id: BatchId,
        tasks: Tasks<TaskKind>,
        has_permit: bool,
        should_split: bool,
    ) -> BatchOutcome {
        let phase = if has_permit { Phase::FetchingWithPermit } else { Phase::Fetching };
        if !has_permit {
            self.return_buffers();
        }
        self.detector.begin(id, phase);
        let now = Instant::now();
        let mut reads = Vec::with_capacity(tasks.len());
        let mut query = None;
        for task in tasks {
            match task {
                TaskKind::Query(task) => query = Some(task),
                TaskKind::Decode(task) => reads.extend(self.dispatcher.claim(task, id, now)),
                TaskKind::Patch(patch) => {
                    let limit = if should_split { 1 } else { usize::MAX };
                    for decode in self.dispatcher.start_patch(patch, limit) {
                        reads.extend(self.dispatcher.claim(decode, id, now));
                    }
                    submit_tasks(&mut self.dispatcher);
                }
            }
        }
        let is_demand = query.is_some() || reads.iter().any(RegionRead::is_demand);
        let images = &self.shared.images;
        let (step, elapsed, blocked) = match query {
            // Parsing a file that is slow to open mostly waits, so it needs no permit.
            Some(query) if query.profile.is_slow_to_open => {
                let files = query.find_files(images);
                self.dispatcher.reply(&query, files);
                return BatchOutcome::Finished(id);
            }
            Some(query) => time_blocking(|| {
                let files = query.find_files(images);
                FetchStep::Decode(FetchResult::Query(query, files))
            }),
            None if reads.is_empty() => return BatchOutcome::Finished(id),
            None => time_blocking(|| FetchStep::begin(images, reads)),
        };
        if blocked {
            self.dispatcher.metrics.storage_time += elapsed;
        } else {
            self.dispatcher.metrics.decode_time += elapsed;
        }
        self.fetch_blocked = step.has_read().then_some(blocked);
        let outcome = self.advance(id, step, has_permit);
        if !matches!(outcome, BatchOutcome::Finished(_)) {
            self.dispatcher.flush_metrics();
            if is_demand {
                // A prefetch task may have claimed a decode that also has demand subscribers.
                self.dispatcher.submissions.push(Submission::Promotion(id));
            }
        }
        outcome
    }

    fn advance(&mut self, id: BatchId, step: FetchStep, has_permit: bool) -> BatchOutcome {
        match step {
            // A batch that stalled during its fetch has lost its permit, and must queue for one.
            FetchStep::Decode(result) if has_permit && self.detector.enter(Phase::Computing) => {
                self.decode(id, result)
            }
            FetchStep::Decode(result) => {
                BatchOutcome::NeedsPermit(id, Box::new(ResumeData::Fetched(result)))
            }
            FetchStep::Park(parked) => BatchOutcome::Parked(id, parked),
            FetchStep::RetryBlocking(reads) => {
                reads.into_iter().for_each(|read| self.dispatcher.resubmit_as_blocking(read));
                BatchOutcome::Finished(id)
            }
        }
    }

    fn resume(&mut self, id: BatchId, data: ResumeData) -> BatchOutcome {
        match data {
            ResumeData::Fetched(result) => {
                self.detector.begin(id, Phase::Computing);
                self.decode(id, result)
            }
            ResumeData::Arrived(reads, continuation) => {
                self.detector.begin(id, Phase::Mixed);
                self.advance(id, FetchStep::after(reads, continuation), true)
            }
        }
    }

    fn decode(&mut self, id: BatchId, result: FetchResult) -> BatchOutcome {
        let spare = || self.shared.spare_buffers.lock().pop().unwrap_or_default();
        let buffers = self.buffers.get_or_insert_with(spare);
        let dispatcher = &mut self.dispatcher;
        DecodeStage { dispatcher, detector: &self.detector, buffers }.run(result);
        BatchOutcome::Finished(id)
    }
}
