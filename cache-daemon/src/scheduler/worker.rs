//! A pool thread: fetch, decode, copy into slots, and on to the next job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sched::CpuSet;
use nix::sys::resource::{UsageWho, getrusage};
use tilecache_formats::{Fetched, Progress, Recipe, Region, Source, Target, Workspace};
use tilecache_protocol::message::Reply;
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Error, ErrorKind, Level, Result, TileKey};

use super::Shared;
use super::jobs::{FileCall, Placement, Work};
use super::queue::{JobId, Lanes};
use super::shared::Guard;
use crate::images::Image;
use crate::{machine, tiling};

/// Threads beyond the permits end after this long without a job.
const IDLE: Duration = Duration::from_secs(10);
/// A read that sleeps for less is not worth a switch of threads.
const BLOCKED: Duration = Duration::from_micros(200);
const KEPT_BYTES: usize = 4 << 20;
const SLOT_POLL: Duration = Duration::from_micros(200);

/// A job whose bytes are fetched. It waits for a permit without a thread, and any thread decodes it.
pub struct Ready {
    id: JobId,
    lanes: Lanes,
    image: Arc<Image>,
    region: Region,
    source: Arc<Source>,
    recipe: Recipe,
    fetched: Fetched,
    progress: Progress,
}

struct Worker<'a> {
    shared: &'a Arc<Shared>,
    cpus: CpuSet,
    /// The region that it last decoded.
    pixels: Vec<u8>,
}

/// Each step unlocks the scheduler for its work, and gives it back locked.
pub fn run(shared: &Arc<Shared>) {
    let mut worker = Worker { shared, cpus: machine::own_cpus(), pixels: Vec::new() };
    let (mut scheduler, mut needed) = (shared.lock(), true);
    while !scheduler.stopping {
        if std::mem::replace(&mut worker.cpus, scheduler.pool.cpus) != worker.cpus {
            machine::run_on(&worker.cpus);
        }
        if let Some((job, workspace)) = scheduler.pool.begin_decode() {
            let spare = scheduler.store.arena.slots() / 2;
            drop(scheduler);
            scheduler = worker.decode(job, workspace, spare);
        } else if let Some((id, lanes, work)) = scheduler.start_job() {
            drop(scheduler);
            scheduler = match work {
                Work::Call(call) => worker.answer(id, lanes, &call),
                Work::Decode(image, region) => worker.fetch(id, lanes, image, region),
            };
        } else if needed || scheduler.pool.threads <= scheduler.pool.permits {
            if scheduler.has_mail() {
                drop(scheduler);
                scheduler = shared.lock();
                continue;
            }
            scheduler.pool.fall_asleep();
            scheduler.wait(&shared.job_ready, IDLE);
            needed = scheduler.pool.wake_up();
        } else {
            break;
        }
    }
    scheduler.pool.threads -= 1;
}

/// Turns a bug in a parser or codec into an error for that file alone.
fn guarded<T>(
    path: impl Fn() -> std::path::PathBuf,
    read: impl FnOnce() -> Result<T>,
) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| {
        Err(Error::new(
            ErrorKind::Internal,
            format!(
                "{}: reading it hit a bug in tilecache: see the daemon's log",
                path().display()
            ),
        ))
    })
}

/// How often this thread has gone to sleep. Unlike the clock, it tells blocking from preemption.
fn sleeps() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches())
}

impl<'a> Worker<'a> {
    fn answer(&self, id: JobId, lanes: Lanes, call: &FileCall) -> Guard<'a> {
        let answer = || self.shared.images.answer(&call.query);
        self.finish(id, lanes, None, guarded(|| call.query.path.clone().into(), answer).map(Some))
    }

    fn fetch(&mut self, id: JobId, lanes: Lanes, image: Arc<Image>, region: Region) -> Guard<'a> {
        let began = Instant::now();
        let slept = sleeps();
        let mut progress = Progress::default();
        let fetch = || {
            let source = self.shared.images.source(&image)?;
            let recipe = source.plan(&region, &mut progress)?;
            Ok((source.fetch(&recipe)?, recipe, source))
        };
        let (fetched, recipe, source) = match guarded(|| image.path(), fetch) {
            Ok(read) => read,
            Err(error) => return self.finish(id, lanes, Some(&image), Err(error)),
        };
        let took = began.elapsed();
        let blocked = took > BLOCKED && sleeps() > slept;

        let mut scheduler = self.shared.lock();
        let totals = &mut scheduler.counters.totals;
        *if blocked { &mut totals.storage_seconds } else { &mut totals.decode_seconds } +=
            took.as_secs_f64();
        let demand = scheduler.is_demand(id);
        scheduler.pool.note_read(blocked);
        scheduler.pool.release(id);
        scheduler.pool.line_up(
            id,
            Ready { id, lanes, image, region, source, recipe, fetched, progress },
            demand,
        );
        scheduler
    }

    /// At most `spare` tiles that nobody waits for are stored.
    fn decode(&mut self, job: Ready, mut workspace: Workspace, spare: usize) -> Guard<'a> {
        let Ready { id, lanes, image, region, source, mut recipe, mut fetched, mut progress } = job;
        let began = Instant::now();
        let mut chunks = 0;
        let decode = || {
            let pixel_bytes = image.info.stored_pixel_bytes();
            self.pixels.resize(self.pixels.len().max(region.pixels() * pixel_bytes), 0);
            let mut target = Target::new(&mut self.pixels, region, pixel_bytes);
            source.decode(&recipe, &fetched, &mut progress, &mut workspace, &mut target)?;
            while !progress.is_done {
                recipe = source.plan(&region, &mut progress)?;
                fetched = source.fetch(&recipe)?;
                source.decode(&recipe, &fetched, &mut progress, &mut workspace, &mut target)?;
            }
            let level = &image.info.levels[region.level];
            chunks = region.cells(level.chunk).count() - progress.missing.len();
            let decoded = Decoded {
                shared: self.shared,
                id,
                image: &image,
                level,
                region: &region,
                pixels: &self.pixels,
                missing: &progress.missing,
                translucent: &progress.translucent,
            };
            // First the tiles that somebody waits for, then those that came with them, but not so
            // many that they push each other out.
            if region.cells(level.tile).nth(1).is_some() {
                region.cells(level.tile).for_each(|position| decoded.store(position, false));
            }
            region.cells(level.tile).take(spare).for_each(|position| decoded.store(position, true));
            Ok(None)
        };
        let outcome = guarded(|| image.path(), decode);
        // This may close the file, which must not happen under the lock.
        drop(source);
        drop(recipe);
        workspace.trim(KEPT_BYTES);
        if self.pixels.len() > KEPT_BYTES {
            self.pixels = Vec::new();
        }
        let mut scheduler = self.finish(id, lanes, Some(&image), outcome);
        scheduler.counters.totals.decode_seconds += began.elapsed().as_secs_f64();
        scheduler.counters.totals.chunks_decoded += chunks as u64;
        scheduler.pool.keep(workspace);
        scheduler
    }

    fn finish(
        &self,
        id: JobId,
        lanes: Lanes,
        image: Option<&Image>,
        outcome: Result<Option<Reply>>,
    ) -> Guard<'a> {
        match (&outcome, image) {
            (Err(error), Some(image)) if error.kind() == ErrorKind::Changed => {
                self.shared.images.close(image.id)
            }
            (Err(error), _) => tracing::warn!("{error}"),
            _ => {}
        }
        let mut scheduler = self.shared.lock();
        scheduler.pool.release(id);
        scheduler.finish(id, lanes, outcome);
        scheduler
    }
}

struct Decoded<'a> {
    shared: &'a Arc<Shared>,
    id: JobId,
    image: &'a Image,
    level: &'a Level,
    region: &'a Region,
    pixels: &'a [u8],
    missing: &'a [[u32; 3]],
    translucent: &'a [[u32; 3]],
}

impl Decoded<'_> {
    fn store(&self, position: [u32; 3], spare: bool) {
        let Self { level, region, .. } = *self;
        let part = region.within(position, level.tile);
        let missing = part.cells(level.chunk).filter(|chunk| self.missing.contains(chunk)).fold(
            0,
            |bits, chunk| {
                let rect = tiling::rect_of(level, position, &part.within(chunk, level.chunk));
                bits | level.chunk_bit(rect.left.into(), rect.top.into())
            },
        );
        let key = TileKey {
            image: self.image.id,
            level: region.level as u32,
            plane: region.plane as u32,
            position,
        };
        let translucent = part.cells(level.chunk).any(|chunk| self.translucent.contains(&chunk));
        let rect = tiling::rect_of(level, position, &part);
        let tile = SlotContents { key, rect, missing, translucent };
        loop {
            let placement = self.shared.lock().place(self.id, &tile, spare);
            match placement {
                Placement::Skip => return,
                Placement::Wait => std::thread::sleep(SLOT_POLL),
                Placement::Write(mut draft) => {
                    let pixel_bytes = self.image.info.stored_pixel_bytes();
                    region.copy_part(self.pixels, pixel_bytes, &part, draft.pixels());
                    return self.shared.lock().publish(self.id, draft, &tile);
                }
            }
        }
    }
}
