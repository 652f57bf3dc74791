//! Routes requests to the arena or the scheduler, and routes tiles and errors back to clients.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;

use tilecache_formats::{Access, ImageFiles, Region};
use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::mailbox::{Purpose, TileRequest};
use tilecache_protocol::message::Query;
use tilecache_protocol::message::QueryReply;
use tilecache_protocol::{Error, ErrorKind, Result, TileKey};

use super::fetch::{Misses, RegionRead};
use super::metrics::LocalMetrics;
use super::miss::{Miss, PaintGroup, priority_of};
use super::panics::catch_panic;
use super::patch::PatchTask;
use super::shared::Shared;
use super::task_kind::{FileQuery, Submission, TaskKind};
use crate::images::Image;
use crate::peers::Peer;
use crate::pending::{PendingDecode, SchedulerAction, Subscriber};
use crate::scheduler::{BatchId, PeerId, Priority, Task};
use crate::store::{InlineVec, MAX_PATCH_TILES, WrittenTile};

/// The session loop and each worker own one dispatcher. It buffers submissions and metrics, so that
/// one acquisition of a shared lock covers many.
pub struct Dispatcher {
    pub(super) shared: Arc<Shared>,
    pub(super) submissions: Vec<Submission>,
    pub(super) metrics: LocalMetrics,
}

impl Dispatcher {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, submissions: Vec::new(), metrics: LocalMetrics::default() }
    }

    /// Submits tasks for a peer's tile requests, except those that the arena can answer at once.
    pub fn dispatch_requests(
        &mut self,
        peer: &Arc<Peer>,
        requests: &mut Vec<TileRequest>,
        now: Instant,
    ) {
        // A client has just looked for the tiles that it reads, and their worker will look again.
        requests.retain(|request| {
            request.purpose == Purpose::Read || !self.deliver_if_cached(peer, request, now)
        });
        let kind = |request: &TileRequest| (request.key.image, request.key.level, request.purpose);
        for requests in requests.chunk_by(|a, b| kind(a) == kind(b)) {
            let Some(image) = self.shared.images.get(requests[0].key.image) else {
                let error = Error::new(ErrorKind::Changed, "unknown image");
                requests.iter().for_each(|request| peer.fail(request, &error, &self.shared.store));
                continue;
            };
            let Some(grid) =
                image.grid_of(&requests[0].key).filter(|grid| PatchTask::suits(&image, grid))
            else {
                self.subscribe_requests(peer, &image, requests, now);
                continue;
            };
            self.shared.tiles_in_patches.fetch_add(requests.len(), Relaxed);
            let patches = requests.len().div_ceil(MAX_PATCH_TILES);
            for requests in requests.chunks(requests.len().div_ceil(patches)) {
                let (image, priority) = (image.clone(), priority_of(&requests[0]));
                let patch = PatchTask {
                    peer: Arc::downgrade(peer),
                    image,
                    requests: requests.into(),
                    received: now,
                };
                let task = Task { cost: patch.cost(&grid), payload: TaskKind::Patch(patch) };
                self.submissions.push(Submission::Task(peer.id(), priority, task));
            }
        }
        requests.clear();
    }

    /// Subscribes a patch's requests to their decodes, and returns at most `limit` of those for the
    /// caller to claim. The others are submitted as its parts.
    pub(super) fn start_patch(
        &mut self,
        patch: PatchTask,
        limit: usize,
    ) -> Vec<Arc<PendingDecode<Miss>>> {
        if let Some(peer) = patch.peer.upgrade() {
            self.subscribe_requests(&peer, &patch.image, &patch.requests, patch.received);
        }
        self.shared.tiles_in_patches.fetch_sub(patch.requests.len(), Release);
        let mut own = Vec::with_capacity(patch.requests.len());
        self.submissions.retain_mut(|submission| {
            let Submission::Task(_, _, Task { cost, payload: TaskKind::Decode(decode) }) =
                submission
            else {
                return true;
            };
            cost.is_part = own.len() == limit;
            if !cost.is_part {
                own.push(decode.clone());
            }
            cost.is_part
        });
        own
    }

    fn subscribe_requests(
        &mut self,
        peer: &Arc<Peer>,
        image: &Arc<Image>,
        requests: &[TileRequest],
        now: Instant,
    ) {
        // The misses may then reuse the slots of the peer's last read.
        peer.release_holds(&self.shared.store, now);
        let mut paint_group = None;
        for &request in requests {
            let Some(region) = image.region_of(&request.key, request.rect) else {
                let error = Error::invalid("the request lies outside its image");
                peer.fail(&request, &error, &self.shared.store);
                continue;
            };
            if image.profile.is_async && request.purpose.is_demand() {
                peer.expect_retries();
            }
            let miss = Miss {
                peer: Arc::downgrade(peer),
                image: image.clone(),
                request,
                region,
                received: now,
                is_isolated: false,
                must_block: false,
            };
            self.subscribe(peer.id(), PaintGroup::decode_key(&miss, &mut paint_group), miss);
        }
    }

    pub fn dispatch_query(&mut self, peer: &Arc<Peer>, ticket: u32, query: Query) {
        let query = Box::new(FileQuery::new(peer, ticket, query));
        if query.profile.is_async {
            peer.expect_retries();
        }
        let task = Task { cost: query.cost(), payload: TaskKind::Query(query) };
        self.submissions.push(Submission::Task(peer.id(), Priority::Demand, task));
    }

    fn subscribe(&mut self, peer: PeerId, key: Option<TileKey>, miss: Miss) {
        let (priority, cost) = (miss.priority(), miss.cost());
        match self.shared.pending.subscribe(key, Subscriber { peer, priority, request: miss }) {
            SchedulerAction::Submit(decode) => {
                let task = Task { cost, payload: TaskKind::Decode(decode) };
                self.submissions.push(Submission::Task(peer, priority, task));
            }
            SchedulerAction::Promote(batch) => self.submissions.push(Submission::Promotion(batch)),
            SchedulerAction::Nothing => {}
        }
    }

    fn deliver_if_cached(&self, peer: &Peer, request: &TileRequest, now: Instant) -> bool {
        let Some(slot) = self.shared.store.hold(&request.key, &request.rect) else { return false };
        self.deliver(peer, request, slot, now);
        self.shared.store.usage.release(slot);
        true
    }

    fn deliver(&self, peer: &Peer, request: &TileRequest, slot: u32, now: Instant) {
        if request.purpose == Purpose::Pin && !self.shared.store.may_pin() {
            // Clients may have dropped views whose pins we have not released yet.
            self.shared.release_finished_slots();
        }
        peer.deliver(request, slot, &self.shared.store, now);
    }

    /// Settles a miss without a decode if its peer has gone, its prefetch is obsolete, or its tile
    /// has since been cached. Returns the peer if a decode is still needed.
    fn recheck(&self, miss: &Miss, now: Instant) -> Option<Arc<Peer>> {
        let peer = miss.peer.upgrade()?;
        let is_settled = peer.cancel_if_obsolete(&miss.request, &self.shared.store)
            || self.deliver_if_cached(&peer, &miss.request, now);
        (!is_settled).then_some(peer)
    }

    /// Claims a pending decode for `batch`. `None` if it is taken, or no subscriber still needs it.
    pub(super) fn claim(
        &mut self,
        pending: Arc<PendingDecode<Miss>>,
        batch: BatchId,
        now: Instant,
    ) -> Option<RegionRead> {
        let misses = pending.claim(batch)?.into_iter().map(|subscriber| subscriber.request);
        let misses: Misses = misses.filter(|miss| self.recheck(miss, now).is_some()).collect();
        let regions = misses.iter().map(|miss| miss.region_to_decode(&self.shared.store));
        let Some(region) = regions.reduce(|all, one| all.union(&one)) else {
            self.finish(&pending);
            return None;
        };
        Some(RegionRead { pending, image: misses[0].image.clone(), region, misses })
    }

    /// Ends a pending decode. Its late subscribers are answered from the arena, or resubmitted.
    pub(super) fn finish(&mut self, pending: &PendingDecode<Miss>) {
        for subscriber in self.shared.pending.finish(pending) {
            self.resubmit(subscriber.request);
        }
    }

    /// Resubmits a read's misses as blocking fetches, so that the limits on threads apply to them.
    pub(super) fn resubmit_as_blocking(&mut self, RegionRead { pending, misses, .. }: RegionRead) {
        let late = self.shared.pending.finish(&pending).into_iter().map(|late| late.request);
        for miss in misses.into_iter().chain(late) {
            self.resubmit(Miss { must_block: true, ..miss });
        }
    }

    pub(super) fn resubmit(&mut self, miss: Miss) {
        if let Some(peer) = self.recheck(&miss, Instant::now()) {
            self.subscribe(peer.id(), miss.decode_key(), miss);
        }
    }

    /// Call this before answering a client, so that the stats it reads next include its own work.
    pub(super) fn flush_metrics(&mut self) {
        self.shared.metrics.lock().add(std::mem::take(&mut self.metrics));
    }

    /// Publishes `tiles`, and delivers each to the misses at the same index of `misses`.
    pub(super) fn publish(&mut self, tiles: InlineVec<WrittenTile>, misses: &[&[Miss]]) {
        let slots = self.shared.store.publish(tiles);
        let now = Instant::now();
        self.metrics.tiles += slots.len() as u64;
        let demands =
            misses.iter().copied().flatten().filter(|miss| miss.priority() == Priority::Demand);
        self.metrics.miss_latencies.extend(demands.map(|miss| now - miss.received));
        self.flush_metrics();
        for (slot, misses) in slots.into_iter().zip(misses) {
            for miss in *misses {
                if let Some(peer) = miss.peer.upgrade() {
                    peer.warn_of_disk_failure(miss.image.disk_failure.as_ref());
                    self.deliver(&peer, &miss.request, slot, now);
                }
            }
            self.shared.store.usage.release(slot);
        }
    }

    fn record_error(&mut self, error: &Error) {
        if error.kind() != ErrorKind::Changed {
            tracing::warn!("{error}");
            self.metrics.errors += 1;
        }
    }

    /// Reports a failed read to its misses. A corrupt chunk must fail only the requests that touch
    /// it, so a miss that needs fewer chunks than the read covered is retried in isolation.
    pub(super) fn fail(&mut self, read: RegionRead, error: &Error) {
        let RegionRead { pending, image, region, misses } = read;
        let has_changed = error.kind() == ErrorKind::Changed;
        // The client's next read then reopens the image, with its current credentials.
        let is_unreachable = self.shared.images.is_unreachable(&image);
        if has_changed || is_unreachable {
            self.shared.invalidate(&image);
        }
        self.record_error(error);
        self.flush_metrics();
        self.finish(&pending);
        // The store has retried until its timeout, so an isolated retry would fail as well.
        let is_long_outage = image.profile.is_async && error.kind() == ErrorKind::Unavailable;
        let grid = image.grid(&region);
        let chunks = |region: &Region| region.aligned(grid.chunk, grid.size);
        let is_gzipped = matches!(grid.access, Access::Streamed(_));
        let fails_all = has_changed || is_unreachable || is_long_outage || is_gzipped;
        for miss in misses {
            if !fails_all && chunks(&miss.region) != chunks(&region) {
                self.resubmit(Miss { is_isolated: true, ..miss });
            } else if let Some(peer) = miss.peer.upgrade() {
                peer.fail(&miss.request, error, &self.shared.store);
            }
        }
    }

    pub(super) fn reply(&mut self, query: &FileQuery, files: Result<ImageFiles>) {
        let disk_failure = files.as_ref().ok().and_then(|files| files.main().disk_failure());
        let run = || {
            let files = files?;
            ensure_room(query.cost().bytes() as usize)?;
            self.shared.images.run_query(&query.query, files)
        };
        let result = catch_panic(|| query.path(), run);
        match &result {
            Ok(QueryReply::Opened(opened)) => self.shared.store.arena.expect_tiles_of(&opened.info),
            Ok(_) => {}
            Err(error) => self.record_error(error),
        }
        self.flush_metrics();
        if let Some(peer) = query.peer.upgrade() {
            peer.warn_of_disk_failure(disk_failure.as_ref());
            peer.reply(query.ticket, result);
        }
    }
}
