//! A pool thread: fetch, decode, copy into slots, and on to the next job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sched::CpuSet;
use nix::sys::resource::{UsageWho, getrusage};
use tilecache_formats::{Fetched, Pixels, Region, Workspace};
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Error, ErrorKind, Level, Result, TileKey};

use super::Shared;
use super::jobs::{Placement, Work};
use super::queue::{JobId, Lanes};
use crate::images::{Image, to_protocol_error};
use crate::{machine, tiling};

/// Threads beyond the permits end after this long without a job.
const IDLE: Duration = Duration::from_secs(10);
/// A read that sleeps for less is not worth a switch of threads.
const BLOCKED: Duration = Duration::from_micros(200);
const SLOT_POLL: Duration = Duration::from_micros(200);

struct Worker<'a> {
    shared: &'a Arc<Shared>,
    cpus: CpuSet,
    fetched: Fetched,
    /// Held from the start of a decode to the end of its job.
    workspace: Option<(Workspace, Instant)>,
}

pub fn run(shared: &Arc<Shared>) {
    let mut worker =
        Worker { shared, cpus: machine::own_cpus(), fetched: Fetched::default(), workspace: None };
    while let Some((id, lanes, work)) = worker.next_job() {
        let outcome = match &work {
            Work::Call(call) => guarded(
                || call.path.clone(),
                || shared.images.answer(&call.path, call.expected, &call.question),
            )
            .map(Some),
            Work::Decode(image, region) => {
                guarded(|| image.path(), || worker.decode(id, image, region)).map(|()| None)
            }
        };
        match (&outcome, &work) {
            (Err(error), Work::Decode(image, _)) if error.kind() == ErrorKind::Changed => {
                shared.images.close(image.id)
            }
            (Err(error), _) => tracing::warn!("{error}"),
            _ => {}
        }
        worker.fetched.clear();
        let (mut workspace, began) = worker.workspace.take().unzip();
        workspace.iter_mut().for_each(Workspace::trim);

        let mut scheduler = shared.lock();
        scheduler.counters.totals.decode_seconds +=
            began.map_or(0.0, |began| began.elapsed().as_secs_f64());
        scheduler.pool.finish(id, workspace);
        scheduler.finish(id, lanes, outcome);
    }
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

impl Worker<'_> {
    fn next_job(&mut self) -> Option<(JobId, Lanes, Work)> {
        let (mut scheduler, mut needed) = (self.shared.lock(), true);
        while !scheduler.stopping {
            if let Some(job) = scheduler.start_job() {
                if std::mem::replace(&mut self.cpus, scheduler.pool.cpus) != self.cpus {
                    machine::run_on(&self.cpus);
                }
                return Some(job);
            }
            if !needed && scheduler.pool.threads > scheduler.pool.permits {
                break;
            }
            scheduler.pool.fall_asleep();
            scheduler.wait(&self.shared.job_ready, IDLE);
            needed = scheduler.pool.wake_up();
        }
        scheduler.pool.threads -= 1;
        None
    }

    fn decode(&mut self, id: JobId, image: &Image, region: &Region) -> Result<()> {
        let (began, slept) = (Instant::now(), sleeps());
        let source = self.shared.images.source(image)?;
        source.fetch(region, &mut self.fetched).map_err(to_protocol_error)?;
        let took = began.elapsed();
        let blocked = took > BLOCKED && sleeps() > slept;

        let level = &image.info.levels[region.level];
        let mut scheduler = self.shared.lock();
        scheduler.pool.note_read(blocked);
        let totals = &mut scheduler.counters.totals;
        *if blocked { &mut totals.storage_seconds } else { &mut totals.decode_seconds } +=
            took.as_secs_f64();
        totals.chunks_decoded +=
            (region.cells(level.chunk).count() - self.fetched.missing.len()) as u64;
        scheduler.pool.fetched += 1;
        let mut workspace = scheduler.pool.begin_decode(id);
        while workspace.is_none() && !scheduler.stopping {
            scheduler.wait(&self.shared.permit_free, IDLE);
            workspace = scheduler.pool.begin_decode(id);
        }
        scheduler.pool.fetched -= 1;
        let spare = scheduler.store.arena.slots() / 2;
        drop(scheduler);

        let (workspace, _) = self.workspace.insert((workspace.unwrap_or_default(), Instant::now()));
        source.decode(region, &self.fetched, workspace).map_err(to_protocol_error)?;
        let decoded = Decoded {
            shared: self.shared,
            id,
            image,
            level,
            region,
            pixels: &workspace.pixels,
            missing: &self.fetched.missing,
        };
        // First the tiles that somebody waits for, then those that came with them, but not so many
        // that they push each other out.
        if region.cells(level.tile).nth(1).is_some() {
            region.cells(level.tile).for_each(|position| decoded.store(position, false));
        }
        region.cells(level.tile).take(spare).for_each(|position| decoded.store(position, true));
        Ok(())
    }
}

struct Decoded<'a> {
    shared: &'a Arc<Shared>,
    id: JobId,
    image: &'a Image,
    level: &'a Level,
    region: &'a Region,
    pixels: &'a Pixels,
    missing: &'a [[u32; 3]],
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
        let tile = SlotContents { key, rect: tiling::rect_of(level, position, &part), missing };
        loop {
            let placement = self.shared.lock().place(self.id, &tile, spare);
            match placement {
                Placement::Skip => return,
                Placement::Wait => std::thread::sleep(SLOT_POLL),
                Placement::Write(mut draft) => {
                    self.pixels.copy_to(&part, draft.pixels());
                    return self.shared.lock().publish(self.id, draft, &tile);
                }
            }
        }
    }
}
