//! A job's life: requests join it, a thread takes it, its tiles are published, its waiters answered.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tilecache_formats::{Access, Region};
use tilecache_protocol::arena::Draft;
use tilecache_protocol::mailbox::{Purpose, Request};
use tilecache_protocol::message::{Query, Reply};
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Error, ErrorKind, ImageKind, Result, TileKey};

use super::Scheduler;
use super::queue::{JobId, Lane, Lanes};
use crate::images::Image;
use crate::tiling;

/// About the most that the running jobs of a device may have fetched. A file gets half.
const DEVICE_BYTES: u64 = 48 << 20;
/// The least that JPEG and JPEG 2000 are taken to compress by.
const COMPRESSION: u64 = 4;

#[derive(Clone, Copy)]
pub struct Waiter {
    pub peer: u64,
    pub request: Request,
    pub since: Instant,
}

#[derive(Clone)]
pub struct FileCall {
    pub peer: u64,
    pub query: Query,
}

#[derive(Clone)]
pub enum Work {
    Call(Box<FileCall>),
    /// Decodes a region inside one unit.
    Decode(Arc<Image>, Region),
}

pub struct Job {
    work: Work,
    waiters: SmallVec<[Waiter; 4]>,
    /// Its key in [`Scheduler::joinable`].
    unit: Option<TileKey>,
}

/// What to do with a decoded tile.
pub enum Placement {
    Write(Draft),
    Skip,
    /// Every slot is locked. Holds run out, so ask again shortly.
    Wait,
}

impl Scheduler {
    fn add_job(&mut self, work: Work, unit: Option<TileKey>, [file, device]: Lanes) -> JobId {
        self.last_job += 1;
        let (threads, permits) = (self.pool.most_threads(), self.pool.permits);
        let lanes = [
            (file.0, file.1.min(threads / 2).max(permits)),
            (device.0, device.1.max(2 * permits).min(threads * 3 / 4)),
        ];
        self.queue.add(self.last_job, lanes);
        self.joinable.extend(unit.map(|unit| (unit, self.last_job)));
        self.jobs.insert(self.last_job, Job { work, waiters: SmallVec::new(), unit });
        self.last_job
    }

    fn remove_job(&mut self, id: JobId) -> Option<Job> {
        let job = self.jobs.remove(&id)?;
        if let Some(unit) = &job.unit {
            self.joinable.remove(unit);
        }
        Some(job)
    }

    /// Queues a question about a file: answering it waits for storage.
    pub fn call(&mut self, call: FileCall) {
        let Some(peer) = self.peers.get_mut(&call.peer) else { return };
        if std::mem::replace(&mut peer.in_call, true) {
            return peer.link.cut_off("it did not wait for a reply");
        }
        let (peer, mut path) = (call.peer, DefaultHasher::new());
        call.query.path.hash(&mut path);
        let id = self.add_job(
            Work::Call(Box::new(call)),
            None,
            [(Lane::Path(path.finish()), 8), (Lane::Opening, usize::MAX)],
        );
        self.queue.list(id, peer, true);
    }

    /// Joins the waiter to the job for its unit, so that concurrent misses decode once.
    pub(super) fn decode_for(&mut self, waiter: Waiter, image: Arc<Image>, alone: bool) {
        let Request { key, rect, scanning, purpose, .. } = waiter.request;
        let level = &image.info.levels[key.level as usize];
        let grid = image.grids[key.level as usize];
        let shape = grid.unit();
        let mut region = tiling::region_of(level, &key, rect);
        if !alone {
            // A tile that is asked for again is likely to be asked for yet again.
            if scanning
                || image.info.kind == ImageKind::Volume
                || self.store.arena.find(&key).is_some()
            {
                region = region.aligned(if scanning { shape } else { level.tile }, level.size);
            }
            region = grid.decoded_with(&region);
        }
        let unit = Some(TileKey {
            position: [0, 1, 2].map(|axis| region.start[axis] / shape[axis]),
            ..key
        })
        .filter(|_| !alone);
        let id = unit.and_then(|unit| self.joinable.get(&unit).copied()).unwrap_or_else(|| {
            let bytes =
                shape.iter().fold(image.info.stored_pixel_bytes() as u64, |bytes, &side| {
                    bytes * u64::from(side)
                });
            let compressed = image.info.kind == ImageKind::Slide && grid.access == Access::Cropped;
            let most = (DEVICE_BYTES * if compressed { COMPRESSION } else { 1 } / bytes) as usize;
            let lanes =
                [(Lane::Image(image.id), most / 2), (Lane::Device(image.identity.device), most)];
            self.add_job(Work::Decode(image.clone(), region), unit, lanes)
        });

        let Some(Job { work: Work::Decode(_, planned), waiters, .. }) = self.jobs.get_mut(&id)
        else {
            return;
        };
        if self.queue.is_waiting(id) {
            *planned = planned.union(&region);
            let listed = |other: &Waiter| {
                other.peer == waiter.peer
                    && other.request.purpose.is_demand() >= purpose.is_demand()
            };
            if !waiters.iter().any(listed) {
                self.queue.list(id, waiter.peer, purpose.is_demand());
            }
        }
        waiters.push(waiter);
    }

    pub(super) fn cancel_jobs_of(&mut self, peer: u64) {
        self.queue.remove_peer(peer);
        let mut unwanted = Vec::new();
        for (&id, job) in &mut self.jobs {
            let theirs = job.waiters.iter().filter(|waiter| waiter.peer == peer);
            self.prefetches -= theirs.filter(|waiter| !waiter.request.purpose.is_demand()).count();
            job.waiters.retain(|waiter| waiter.peer != peer);
            let wanted = !job.waiters.is_empty()
                || matches!(&job.work, Work::Call(call) if call.peer != peer);
            unwanted.extend((!wanted && self.queue.is_waiting(id)).then_some(id));
        }
        for id in unwanted {
            self.queue.cancel(id);
            self.remove_job(id);
        }
    }

    pub(super) fn start_job(&mut self) -> Option<(JobId, Lanes, Work)> {
        let (id, lanes) = (self.pool.room() > 0).then(|| self.queue.start())??;
        self.pool.begin_fetch(id);
        Some((id, lanes, self.jobs[&id].work.clone()))
    }

    pub(super) fn is_demand(&self, id: JobId) -> bool {
        self.jobs[&id].waiters.iter().any(|waiter| waiter.request.purpose.is_demand())
    }

    /// Finds a slot for a decoded tile. One that nobody waits for gets a slot only if it is
    /// `spare`, is free to have, and takes nothing from what the store has of that tile.
    pub(super) fn place(&mut self, id: JobId, tile: &SlotContents, spare: bool) -> Placement {
        let wanted = self.jobs[&id].waiters.iter().any(|waiter| is_served_by(waiter, tile));
        let held = self.store.arena.find(&tile.key).map(|(_, rect)| rect);
        let useful = wanted || (spare && held.is_none_or(|held| tile.rect.covers(&held)));
        if self.stopping || !useful || held.is_some_and(|held| held.covers(&tile.rect)) {
            return Placement::Skip;
        }
        if self.store.policy.free_slots() == 0 {
            self.catch_up(false);
        }
        match self.store.allocate() {
            Some(draft) => Placement::Write(draft),
            None if wanted => {
                self.catch_up(true);
                Placement::Wait
            }
            None => Placement::Skip,
        }
    }

    pub(super) fn publish(&mut self, id: JobId, draft: Draft, tile: &SlotContents) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let keep = job
            .waiters
            .iter()
            .any(|waiter| matches!(waiter.request.purpose, Purpose::Warm | Purpose::Prefetch));
        let served: SmallVec<[Waiter; 4]> =
            job.waiters.iter().filter(|waiter| is_served_by(waiter, tile)).copied().collect();
        job.waiters.retain(|waiter| !is_served_by(waiter, tile));
        let slot = self.store.publish(draft, tile, keep);
        self.counters.totals.tiles_decoded += 1;
        for waiter in served {
            if waiter.request.purpose.is_demand() {
                self.counters.note_miss(waiter.since.elapsed());
            }
            self.deliver(&waiter, slot);
        }
    }

    /// Ends a job. A call's `outcome` holds its reply.
    pub(super) fn finish(&mut self, id: JobId, lanes: Lanes, outcome: Result<Option<Reply>>) {
        self.queue.finish(lanes);
        let Some(job) = self.remove_job(id) else { return };
        self.counters.totals.errors +=
            u64::from(outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Changed));
        match (job.work, outcome) {
            (Work::Call(call), outcome) => {
                if let Some(peer) = self.peers.get_mut(&call.peer) {
                    peer.in_call = false;
                    let reply = outcome.unwrap_or_else(|error| Some(Reply::Failed(error)));
                    self.mail.push((peer.link.clone(), reply.map(Box::new)));
                }
            }
            // These joined after it had started, and need more than it decoded.
            (Work::Decode(..), Ok(_)) => {
                job.waiters.into_iter().for_each(|waiter| self.submit(waiter, false))
            }
            (Work::Decode(image, region), Err(error)) => {
                job.waiters
                    .into_iter()
                    .for_each(|waiter| self.blame(waiter, &image, &region, &error));
            }
        }
    }

    /// A bad chunk fails only the reads that touch it: a waiter that needs other chunks than the
    /// failed job did tries again with just its own.
    fn blame(&mut self, waiter: Waiter, image: &Image, failed: &Region, error: &Error) {
        let level = &image.info.levels[failed.level];
        let chunks = |region: &Region| region.aligned(level.chunk, level.size);
        match chunks(&tiling::region_of(level, &waiter.request.key, waiter.request.rect))
            == chunks(failed)
        {
            true => self.fail(&waiter, error),
            false => self.submit(waiter, true),
        }
    }
}

fn is_served_by(waiter: &Waiter, tile: &SlotContents) -> bool {
    waiter.request.key == tile.key && tile.rect.covers(&waiter.request.rect)
}
