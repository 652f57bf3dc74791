//! Takes requests to the arena or to the scheduler, and tiles and errors back to clients.

use std::sync::Arc;
use std::time::Instant;

use tilecache_formats::{Access, Blob, Region};
use tilecache_protocol::mailbox::{Purpose, Request};
use tilecache_protocol::message::Query;
use tilecache_protocol::url::is_url;
use tilecache_protocol::{Error, ErrorKind, Result, TileKey};

use super::fetch::{Order, Waiters, guarded};
use super::shared::Shared;
use super::tally::Counts;
use super::wish::{FileCall, Stroke, Submission, Waiter, Wish};
use crate::images::Image;
use crate::peers::Peer;
use crate::scheduler::{Class, Job, PeerId, RunId};
use crate::store::{Batch, Written};
use crate::units::{Ask, Joined, Unit};

/// Each thread has its own. It collects what needs a lock, so that one use of that serves many.
pub struct Courier {
    pub(super) shared: Arc<Shared>,
    pub(super) submissions: Vec<Submission>,
    pub(super) counts: Counts,
}

impl Courier {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, submissions: Vec::new(), counts: Counts::default() }
    }

    /// Answers a peer's requests from the arena, or else submits them.
    pub fn take_requests(&mut self, peer: &Arc<Peer>, requests: &[Request], now: Instant) {
        let mut image: Option<Arc<Image>> = None;
        let mut stroke = None;
        for &request in requests {
            if self.deliver_if_cached(peer, &request, now) {
                continue;
            }
            if image.as_ref().is_none_or(|last| last.id != request.key.image) {
                image = self.shared.images.get(request.key.image);
            }
            let Some(image) = image.clone() else {
                let error = Error::new(ErrorKind::Changed, "unknown image");
                peer.fail(&request, &error, &self.shared.store);
                continue;
            };
            let Some(region) = image.region_of(&request.key, request.rect) else {
                let error = Error::invalid("the request lies outside its image");
                peer.fail(&request, &error, &self.shared.store);
                continue;
            };
            if image.is_remote && request.purpose.is_demand() {
                peer.note_remote_demand();
            }
            let weak = Arc::downgrade(peer);
            let waiter = Waiter {
                peer: weak,
                image,
                request,
                region,
                since: now,
                is_alone: false,
                must_wait: false,
            };
            self.submit(peer.id(), Stroke::unit_for(&waiter, &mut stroke), waiter);
        }
    }

    pub fn take_question(&mut self, peer: &Arc<Peer>, ticket: u32, query: Query) {
        let call = Box::new(FileCall { peer: Arc::downgrade(peer), ticket, query });
        if is_url(call.path()) {
            peer.note_remote_demand();
        }
        let job = Job { needs: call.needs(), what: Wish::Call(call) };
        self.submissions.push(Submission::Job(peer.id(), Class::Demand, job));
    }

    fn submit(&mut self, peer: PeerId, unit: Option<TileKey>, waiter: Waiter) {
        let class = waiter.class();
        let needs = waiter.needs();
        match self.shared.units.join(unit, Ask { peer, class, what: waiter }) {
            Joined::List(unit) => {
                self.submissions.push(Submission::Job(
                    peer,
                    class,
                    Job { needs, what: Wish::Tiles(unit) },
                ));
            }
            Joined::Promote(run) => self.submissions.push(Submission::Promotion(run)),
            Joined::Nothing => {}
        }
    }

    fn deliver_if_cached(&self, peer: &Peer, request: &Request, now: Instant) -> bool {
        let Some(slot) = self.shared.store.hold(&request.key, &request.rect) else { return false };
        self.deliver(peer, request, slot, now);
        self.shared.store.usage.release(slot);
        true
    }

    fn deliver(&self, peer: &Peer, request: &Request, slot: u32, now: Instant) {
        if request.purpose == Purpose::Pin && !self.shared.store.may_pin() {
            // Views that were dropped may not have been noticed yet.
            self.shared.sweep_peers();
        }
        peer.deliver(request, slot, &self.shared.store, now);
    }

    /// The waiter's peer, unless it has gone, has got past the tile, or gets it from the arena now.
    fn still_waiting(&self, waiter: &Waiter, now: Instant) -> Option<Arc<Peer>> {
        let peer = waiter.peer.upgrade()?;
        let is_over = peer.drop_if_passed(&waiter.request, &self.shared.store)
            || self.deliver_if_cached(&peer, &waiter.request, now);
        (!is_over).then_some(peer)
    }

    /// Gives a unit to a run, if anything of it is left to decode.
    pub(super) fn start(
        &mut self,
        unit: Arc<Unit<Waiter>>,
        run: RunId,
        now: Instant,
    ) -> Option<Order> {
        let asks = unit.start(run)?.into_iter().map(|ask| ask.what);
        let waiters: Waiters =
            asks.filter(|waiter| self.still_waiting(waiter, now).is_some()).collect();
        let regions = waiters.iter().map(|waiter| waiter.widened(&self.shared.store.arena));
        let Some(region) = regions.reduce(|all, one| all.union(&one)) else {
            self.end(&unit);
            return None;
        };
        Some(Order { unit, image: waiters[0].image.clone(), region, waiters })
    }

    /// Ends a unit. Those who joined it after its start find their tiles, or try again.
    pub(super) fn end(&mut self, unit: &Unit<Waiter>) {
        for ask in self.shared.units.end(unit) {
            self.resubmit(ask.what);
        }
    }

    /// Lists an order again, as a job that takes a thread, so that the limits on those apply.
    pub(super) fn send_back(&mut self, Order { unit, waiters, .. }: Order) {
        let late = self.shared.units.end(&unit).into_iter().map(|ask| ask.what);
        for waiter in waiters.into_iter().chain(late) {
            self.resubmit(Waiter { must_wait: true, ..waiter });
        }
    }

    pub(super) fn resubmit(&mut self, waiter: Waiter) {
        if let Some(peer) = self.still_waiting(&waiter, Instant::now()) {
            self.submit(peer.id(), waiter.unit(), waiter);
        }
    }

    /// Counts go to the totals before the answers go out, so that a client finds its own there.
    pub(super) fn add_counts(&mut self) {
        self.shared.tally.lock().add(std::mem::take(&mut self.counts));
    }

    /// Publishes tiles, and gives each to those who wait for it.
    pub(super) fn publish(&mut self, tiles: Batch<Written>, waiters: &[&[Waiter]]) {
        let slots = self.shared.store.publish(tiles);
        let now = Instant::now();
        self.counts.tiles += slots.len() as u64;
        let demands =
            waiters.iter().copied().flatten().filter(|waiter| waiter.class() == Class::Demand);
        self.counts.misses.extend(demands.map(|waiter| now - waiter.since));
        self.add_counts();
        for (slot, waiters) in slots.into_iter().zip(waiters) {
            for waiter in *waiters {
                if let Some(peer) = waiter.peer.upgrade() {
                    peer.warn_if_off(waiter.image.disk.as_deref());
                    self.deliver(&peer, &waiter.request, slot, now);
                }
            }
            self.shared.store.usage.release(slot);
        }
    }

    fn note_error(&mut self, error: &Error) {
        if error.kind() != ErrorKind::Changed {
            tracing::warn!("{error}");
            self.counts.errors += 1;
        }
    }

    /// A bad chunk fails only the reads that touch it: a waiter that needs other chunks than the
    /// failed job did tries again with just its own.
    pub(super) fn fail(&mut self, Order { unit, image, region, waiters }: Order, error: &Error) {
        let has_changed = error.kind() == ErrorKind::Changed;
        // The job's next read opens it again, with the keys that it has then.
        if has_changed || self.shared.images.is_lost(&image) {
            self.shared.forget(&image);
        }
        self.note_error(error);
        self.add_counts();
        self.end(&unit);
        // A server that has failed all retries would only fail them again.
        let is_of_server = image.is_remote
            && (error.kind().is_storage_failure() || error.kind() == ErrorKind::NotFound);
        let grid = image.grid(&region);
        let chunks = |region: &Region| region.aligned(grid.chunk, grid.size);
        let fails_all = has_changed || is_of_server || matches!(grid.access, Access::Streamed(_));
        for mut waiter in waiters {
            if !fails_all && chunks(&waiter.region) != chunks(&region) {
                waiter.is_alone = true;
                self.resubmit(waiter);
            } else if let Some(peer) = waiter.peer.upgrade() {
                peer.fail(&waiter.request, error, &self.shared.store);
            }
        }
    }

    pub(super) fn answer(&mut self, call: &FileCall, file: Result<Blob>) {
        let disk = file.as_ref().ok().and_then(Blob::disk).cloned();
        let answer = guarded(|| call.path(), || self.shared.images.answer(&call.query, file?));
        if let Err(error) = &answer {
            self.note_error(error);
        }
        self.add_counts();
        if let Some(peer) = call.peer.upgrade() {
            peer.warn_if_off(disk.as_deref());
            peer.answer(call.ticket, answer);
        }
    }
}
