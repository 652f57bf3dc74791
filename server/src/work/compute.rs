//! A run's second stage, under a permit: decode, store and answer.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tilecache_formats::{Access, Progress, Region, Target, Workspace};
use tilecache_protocol::arena::Draft;
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Result, TileKey};

use super::bricks::{Brick, Bricks, Room};
use super::courier::Courier;
use super::fetch::{self, Begun, Load, Order, guarded};
use super::probe::{Phase, Probe};
use super::shared::Buffers;
use super::wish::Waiter;
use crate::store::{Batch, Stay, Written};

const SLOT_POLL: Duration = Duration::from_micros(200);

pub struct Computer<'a> {
    pub courier: &'a mut Courier,
    pub probe: &'a Probe,
    pub buffers: &'a mut Buffers,
}

/// Whether a job's one decode fills one tile.
fn fits_a_slot(order: &Order, begun: &Begun) -> bool {
    let tile = order.image.grid(&order.region).tile();
    begun.recipe.is_complete() && order.region.cells(tile).nth(1).is_none()
}

/// The header for the slot that gets `part` of what was decoded.
fn contents(order: &Order, begun: &Begun, part: &Region) -> SlotContents {
    let (key, rect) = order.image.tile_of(part);
    let level = begun.source.description().level_of(part).expect("the region was decoded");
    let Progress { missing, translucent, .. } = &begun.progress;
    let mut contents = SlotContents { key, rect, missing: 0, translucent: false };
    for chunk in part.cells(level.chunk) {
        if missing.contains(&chunk) {
            let (_, inside) = order.image.tile_of(&part.within(chunk, level.chunk));
            contents.missing |= level.chunk_bit(inside.left.into(), inside.top.into());
        }
        contents.translucent |= translucent.contains(&chunk);
    }
    contents
}

impl Computer<'_> {
    pub fn compute(&mut self, load: Load) {
        match load {
            Load::Call(call, file) => {
                self.probe.enter(Phase::Mixed);
                self.courier.answer(&call, file);
            }
            Load::Tiles(jobs) => self.compute_tiles(jobs),
        }
        let kept = self.courier.shared.kept_bytes();
        if self.buffers.pixels.len() > kept {
            self.buffers.pixels = Vec::new();
        }
        self.buffers.workspace.trim(kept - self.buffers.pixels.len());
    }

    /// Decodes straight into slots where it can. Those are published before anything waits for one.
    fn compute_tiles(&mut self, jobs: Vec<(Order, Option<Result<Begun>>)>) {
        let is_direct = |(order, begun): &&(Order, Option<Result<Begun>>)| matches!(begun, Some(Ok(begun)) if fits_a_slot(order, begun));
        let mut drafts = self.courier.shared.store.allocate(jobs.iter().filter(is_direct).count());
        let mut written = Batch::new();
        let mut served = Vec::with_capacity(jobs.len());
        let mut others = Vec::new();
        for (order, begun) in jobs {
            let begun = begun.unwrap_or_else(|| {
                self.probe.enter(Phase::Mixed);
                fetch::begin(&self.courier.shared.images, &order)
            });
            let mut begun = match begun {
                Ok(begun) => begun,
                Err(error) => {
                    self.courier.fail(order, &error);
                    continue;
                }
            };
            let Some(mut draft) = fits_a_slot(&order, &begun).then(|| drafts.pop()).flatten()
            else {
                others.push((order, begun));
                continue;
            };
            if let Err(error) = self.decode(&order, &mut begun, draft.pixels()) {
                self.courier.shared.store.discard(draft);
                self.courier.fail(order, &error);
                continue;
            }
            let stay = order.stay();
            written.push(Written {
                draft,
                contents: contents(&order, &begun, &order.region),
                stay,
            });
            served.push(order);
        }
        if !written.is_empty() {
            let waiters: Batch<_> = served.iter().map(|order| &order.waiters[..]).collect();
            self.courier.publish(written, &waiters);
        }
        for order in served {
            self.courier.end(&order.unit);
        }
        for (order, begun) in others {
            match order.image.grid(&order.region).access {
                Access::Streamed(_) => self.inflate(order, begun),
                _ => self.decode_and_cut(order, begun),
            }
        }
    }

    /// Takes a read through its remaining recipes. `step` follows one.
    fn follow(
        &mut self,
        order: &Order,
        begun: &mut Begun,
        mut step: impl FnMut(&mut Begun, &mut Workspace) -> Result<()>,
    ) -> Result<()> {
        let Order { image, region, .. } = order;
        let began = Instant::now();
        let follow = || {
            let is_complete = begun.recipe.is_complete();
            self.probe.enter(if is_complete { Phase::Computing } else { Phase::Mixed });
            loop {
                step(begun, &mut self.buffers.workspace)?;
                if begun.progress.is_done {
                    return Ok(());
                }
                self.probe.enter(Phase::Mixed);
                begun.recipe = begun.source.plan(region, &mut begun.progress)?;
                begun.fetched = begun.source.fetch(&begun.recipe)?;
            }
        };
        let result = guarded(|| image.path(), follow);
        self.courier.shared.images.open.weigh_again(image, &begun.source);
        self.courier.counts.decoding += began.elapsed();
        result
    }

    fn decode(&mut self, order: &Order, begun: &mut Begun, pixels: &mut [u8]) -> Result<()> {
        let Order { image, region, .. } = order;
        self.follow(order, begun, |Begun { source, progress, recipe, fetched }, workspace| {
            let mut target = Target::new(pixels, *region, image.pixel_bytes);
            source.decode(recipe, fetched, progress, workspace, &mut target)
        })?;
        let chunks = region.cells(image.grid(region).chunk).count();
        self.courier.counts.chunks += chunks.saturating_sub(begun.progress.missing.len()) as u64;
        Ok(())
    }

    /// Reads a stretch of a gzipped volume, or all of it if it is not checked yet.
    fn inflate(&mut self, mut order: Order, mut begun: Begun) {
        let shared = self.courier.shared.clone();
        let image = order.image.clone();
        let mut bricks = Bricks::new(&shared.store, &image, &order, &begun);
        let step = |Begun { source, progress, recipe, fetched }: &mut Begun, _: &mut Workspace| {
            source.inflate(recipe, fetched, progress, &mut |rows| bricks.write(rows))
        };
        if let Err(error) = self.follow(&order, &mut begun, step) {
            drop(bricks);
            return self.courier.fail(order, &error);
        }
        if let Some((own, others)) = begun.recipe.inflated(&begun.progress) {
            let chunks = |region: Region| region.cells(image.grid(&region).chunk).count() as u64;
            self.courier.counts.chunks += own.into_iter().chain(others).map(chunks).sum::<u64>();
        }
        for ask in order.unit.take_late_asks(|waiter| bricks.has(&waiter.request.key)) {
            order.waiters.push(ask.what);
        }
        // To miss one is to inflate all its stretch again, so they had better go together.
        let stay = order.stay().max(Stay::OneRound);
        let mut wanted = HashMap::<TileKey, Vec<Waiter>>::default();
        for waiter in order.waiters.drain(..) {
            wanted.entry(waiter.request.key).or_default().push(waiter);
        }
        for Brick { part, room } in bricks.take_all() {
            let contents = contents(&order, &begun, &part);
            let waiters = wanted.remove(&contents.key).unwrap_or_default();
            let draft = match room {
                Room::Slot(draft) => Some(draft),
                Room::Heap(pixels) => self.slot_for(&contents, &waiters).map(|mut draft| {
                    draft.pixels()[..pixels.len()].copy_from_slice(&pixels);
                    draft
                }),
            };
            if let Some(draft) = draft {
                let written = Batch::from_iter([Written { draft, contents, stay }]);
                self.courier.publish(written, &[&waiters]);
            }
        }
        self.courier.end(&order.unit);
        wanted.into_values().flatten().for_each(|waiter| self.courier.resubmit(waiter));
    }

    fn decode_and_cut(&mut self, order: Order, mut begun: Begun) {
        let mut pixels = std::mem::take(&mut self.buffers.pixels);
        let bytes = order.region.pixels() * order.image.pixel_bytes;
        if pixels.len() < bytes {
            drop(pixels);
            pixels = vec![0; bytes];
        }
        match self.decode(&order, &mut begun, &mut pixels) {
            Ok(()) => self.cut(order, &begun, &pixels),
            Err(error) => self.courier.fail(order, &error),
        }
        self.buffers.pixels = pixels;
    }

    /// Stores the tiles that somebody waits for, then those that came with them, but not so many
    /// that they push each other out.
    fn cut(&mut self, mut order: Order, begun: &Begun, pixels: &[u8]) {
        let region = order.region;
        let grid = order.image.grid(&region);
        let shape = grid.tile();
        // The tiles of those who came late may be pushed out again before the run ends.
        for ask in order.unit.take_late_asks(|waiter| region.covers(&waiter.region)) {
            order.waiters.push(ask.what);
        }
        let stay = order.stay();
        let mut wanted = BTreeMap::<[u32; 3], Vec<Waiter>>::new();
        for waiter in order.waiters.drain(..) {
            wanted.entry(waiter.request.key.position).or_default().push(waiter);
        }
        let most_spare = self.courier.shared.store.arena.slots() / 2;
        // Readers go on rather than back, so those before the first wanted one come last.
        let is_before = |at: &[u32; 3]| !wanted.contains_key(at);
        let spare = region
            .cells(shape)
            .skip_while(is_before)
            .chain(region.cells(shape).take_while(is_before));
        let spare = spare.take(most_spare).filter(|at| !wanted.contains_key(at));
        let spare: Vec<_> = spare.map(|position| (position, Vec::new())).collect();
        for (position, waiters) in wanted.into_iter().chain(spare) {
            let part = region.within(position, shape);
            let contents = contents(&order, begun, &part);
            if let Some(mut draft) = self.slot_for(&contents, &waiters) {
                // A painted patch fills a fifth of its slots, and has no faster decode to pay for
                // the rest.
                if grid.access == Access::Painted {
                    draft.take_pages_lazily();
                }
                region.copy_part(pixels, order.image.pixel_bytes, &part, draft.pixels());
                let written = Batch::from_iter([Written { draft, contents, stay }]);
                self.courier.publish(written, &[&waiters]);
            }
        }
        self.courier.end(&order.unit);
    }

    fn slot_for(&self, tile: &SlotContents, waiters: &[Waiter]) -> Option<Draft> {
        if waiters.is_empty() { self.slot_if_useful(tile) } else { self.wait_for_slot() }
    }

    /// A slot that is free to have, for a tile that has more than the arena has of it.
    fn slot_if_useful(&self, tile: &SlotContents) -> Option<Draft> {
        let store = &self.courier.shared.store;
        match store.arena.find(&tile.key) {
            Some((_, held)) if held == tile.rect || !tile.rect.covers(&held) => None,
            _ => store.allocate(1).pop(),
        }
    }

    /// Holds run out, so there will be one, unless the daemon stops.
    fn wait_for_slot(&self) -> Option<Draft> {
        let shared = &self.courier.shared;
        let mut has_swept = false;
        while !shared.is_stopping.load(Relaxed) {
            self.probe.enter(Phase::Computing);
            if let Some(draft) = shared.store.allocate(1).pop() {
                return Some(draft);
            }
            if has_swept {
                shared.peers().iter().for_each(|peer| peer.wake_if_holding());
                std::thread::sleep(SLOT_POLL);
            }
            shared.sweep_peers();
            has_swept = true;
        }
        None
    }
}
