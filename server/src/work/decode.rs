//! A batch's second stage, which runs under a permit: decode into slots, publish and deliver.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tilecache_formats::{Access, FetchedPlan, ReadProgress, Region, Target, Workspace};
use tilecache_protocol::arena::SlotWriter;
use tilecache_protocol::slot::SlotContents;
use tilecache_protocol::{Result, TileKey};

use super::bricks::{Brick, BrickBuffer, BrickWriter};
use super::dispatcher::Dispatcher;
use super::fetch::{FetchResult, RegionRead};
use super::miss::Miss;
use super::panics::catch_panic;
use super::shared::DecodeBuffers;
use super::stall_detector::{Phase, StallDetector};
use crate::store::{InlineVec, InsertPolicy, WrittenTile};

const SLOT_POLL_INTERVAL: Duration = Duration::from_micros(200);

pub struct DecodeStage<'a> {
    pub dispatcher: &'a mut Dispatcher,
    pub detector: &'a StallDetector,
    pub buffers: &'a mut DecodeBuffers,
}

/// Whether a read can be decoded straight into a slot: it has its bytes, and lies within one tile.
fn fits_one_slot(read: &RegionRead, fetched: &FetchedPlan) -> bool {
    let tile = read.image.grid(&read.region).tile();
    fetched.plan.is_single_step() && read.region.cells(tile).nth(1).is_none()
}

fn slot_contents(read: &RegionRead, fetched: &FetchedPlan, part: &Region) -> SlotContents {
    let (key, rect) = read.image.tile_of(part);
    let level = fetched.source.description().level_of(part).expect("the region was decoded");
    let ReadProgress { missing, translucent, .. } = &fetched.progress;
    let mut contents = SlotContents { key, rect, missing_chunks: 0, translucent: false };
    for chunk in part.cells(level.chunk) {
        if missing.contains(&chunk) {
            let (_, inside) = read.image.tile_of(&part.clip_to_cell(chunk, level.chunk));
            contents.missing_chunks |= level.chunk_bit(inside.left.into(), inside.top.into());
        }
        contents.translucent |= translucent.contains(&chunk);
    }
    contents
}

impl DecodeStage<'_> {
    pub fn run(&mut self, result: FetchResult) {
        match result {
            FetchResult::Query(query, file) => {
                self.detector.enter(Phase::Mixed);
                self.dispatcher.reply(&query, file);
            }
            FetchResult::Regions(reads) => self.decode_regions(reads),
        }
        let max_bytes = self.dispatcher.shared.max_retained_bytes();
        if self.buffers.pixels.len() > max_bytes {
            self.buffers.pixels = Vec::new();
        }
        self.buffers.workspace.trim(max_bytes - self.buffers.pixels.len());
    }

    /// Decodes straight into slots where possible, and then the other reads through a buffer. The
    /// direct slots are published first, so that no worker waits for a slot while it holds others.
    fn decode_regions(&mut self, reads: Vec<(RegionRead, Option<Result<FetchedPlan>>)>) {
        let direct = reads.iter().filter(
            |(read, fetched)| matches!(fetched, Some(Ok(fetched)) if fits_one_slot(read, fetched)),
        );
        let mut writers = self.dispatcher.shared.store.allocate(direct.count());
        let mut written = InlineVec::new();
        let mut decoded = Vec::with_capacity(reads.len());
        let mut buffered = Vec::new();
        for (read, fetched) in reads {
            let fetched = fetched.unwrap_or_else(|| {
                self.detector.enter(Phase::Mixed);
                read.fetch(&self.dispatcher.shared.images)
            });
            let mut fetched = match fetched {
                Ok(fetched) => fetched,
                Err(error) => {
                    self.dispatcher.fail(read, &error);
                    continue;
                }
            };
            let Some(mut writer) = fits_one_slot(&read, &fetched).then(|| writers.pop()).flatten()
            else {
                buffered.push((read, fetched));
                continue;
            };
            if let Err(error) = self.decode_into(&read, &mut fetched, writer.pixels()) {
                self.dispatcher.shared.store.discard(writer);
                self.dispatcher.fail(read, &error);
                continue;
            }
            let contents = slot_contents(&read, &fetched, &read.region);
            written.push(WrittenTile { writer, contents, policy: read.insert_policy() });
            decoded.push(read);
        }
        if !written.is_empty() {
            let misses: InlineVec<_> = decoded.iter().map(|read| &read.misses[..]).collect();
            self.dispatcher.publish(written, &misses);
        }
        for read in decoded {
            self.dispatcher.finish(&read.pending);
        }
        for (read, fetched) in buffered {
            match read.image.grid(&read.region).access {
                Access::Streamed(_) => self.inflate(read, fetched),
                _ if fetched.plan.is_divisible() => self.decode_by_tile(read, fetched),
                _ => self.decode_buffered(read, fetched),
            }
        }
    }

    /// Calls `execute` on the fetched read plan, and on further plans until the read is done.
    fn run_plans(
        &mut self,
        RegionRead { image, region, .. }: &RegionRead,
        fetched: &mut FetchedPlan,
        mut execute: impl FnMut(&mut FetchedPlan, &mut Workspace) -> Result<()>,
    ) -> Result<()> {
        let started = Instant::now();
        let run = || {
            let is_complete = fetched.plan.is_single_step();
            self.detector.enter(if is_complete { Phase::Computing } else { Phase::Mixed });
            loop {
                execute(fetched, &mut self.buffers.workspace)?;
                if fetched.progress.is_done {
                    return Ok(());
                }
                self.detector.enter(Phase::Mixed);
                fetched.plan = fetched.source.plan(region, &mut fetched.progress)?;
                fetched.bytes = fetched.source.fetch(&fetched.plan)?;
            }
        };
        let result = catch_panic(|| image.path(), run);
        self.dispatcher.shared.images.open_files.update_size(image, &fetched.source);
        self.dispatcher.metrics.decode_time += started.elapsed();
        result
    }

    fn decode_into(
        &mut self,
        read: &RegionRead,
        fetched: &mut FetchedPlan,
        pixels: &mut [u8],
    ) -> Result<()> {
        let RegionRead { image, region, .. } = read;
        self.run_plans(read, fetched, |fetched, workspace| {
            let FetchedPlan { source, progress, plan, bytes } = fetched;
            let mut target = Target::new(pixels, *region, image.pixel_bytes);
            source.decode(plan, bytes, progress, workspace, &mut target)
        })?;
        let chunks = region.cells(image.grid(region).chunk).count();
        let missing = fetched.progress.missing.len();
        self.dispatcher.metrics.chunks += chunks.saturating_sub(missing) as u64;
        Ok(())
    }

    /// Inflates one gzip segment of a volume, or the whole file if its checksum is unverified.
    fn inflate(&mut self, mut read: RegionRead, mut fetched: FetchedPlan) {
        let shared = self.dispatcher.shared.clone();
        let image = read.image.clone();
        let mut bricks = BrickWriter::new(&shared.store, &image, &read, &fetched);
        let result = self.run_plans(&read, &mut fetched, |fetched, _| {
            let FetchedPlan { source, progress, plan, bytes } = fetched;
            source.inflate(plan, bytes, progress, &mut |rows| bricks.write(rows))
        });
        if let Err(error) = result {
            drop(bricks);
            return self.dispatcher.fail(read, &error);
        }
        if let Some((segment, others)) = fetched.plan.inflated_regions(&fetched.progress) {
            let count = |region: Region| region.cells(image.grid(&region).chunk).count() as u64;
            let chunks: u64 = segment.into_iter().chain(others).map(count).sum();
            self.dispatcher.metrics.chunks += chunks;
        }
        read.misses.extend(read.pending.take_late(|miss| bricks.contains(&miss.request.key)));
        // A miss on one brick inflates its whole segment again, so the bricks should age together.
        let policy = read.insert_policy().max(InsertPolicy::MainOnce);
        let mut requested = HashMap::<TileKey, Vec<Miss>>::default();
        for miss in read.misses.drain(..) {
            requested.entry(miss.request.key).or_default().push(miss);
        }
        for Brick { part, buffer } in bricks.take_all() {
            let contents = slot_contents(&read, &fetched, &part);
            let misses = requested.remove(&contents.key).unwrap_or_default();
            let writer = match buffer {
                BrickBuffer::Slot(writer) => Some(writer),
                BrickBuffer::Heap(pixels) => self.slot_for(&contents, &misses).map(|mut writer| {
                    writer.pixels()[..pixels.len()].copy_from_slice(&pixels);
                    writer
                }),
            };
            if let Some(writer) = writer {
                let written = InlineVec::from_iter([WrittenTile { writer, contents, policy }]);
                self.dispatcher.publish(written, &[&misses]);
            }
        }
        self.dispatcher.finish(&read.pending);
        requested.into_values().flatten().for_each(|miss| self.dispatcher.resubmit(miss));
    }

    fn decode_buffered(&mut self, read: RegionRead, mut fetched: FetchedPlan) {
        let mut pixels = std::mem::take(&mut self.buffers.pixels);
        let bytes = read.region.pixels() * read.image.pixel_bytes;
        if pixels.len() < bytes {
            drop(pixels);
            pixels = vec![0; bytes];
        }
        match self.decode_into(&read, &mut fetched, &mut pixels) {
            Ok(()) => {
                let (region, pixel_bytes) = (read.region, read.image.pixel_bytes);
                let copy = |part: Region, out: &mut [u8]| {
                    region.copy_part(&pixels, pixel_bytes, &part, out)
                };
                self.store_tiles(read, &fetched, copy)
            }
            Err(error) => self.dispatcher.fail(read, &error),
        }
        self.buffers.pixels = pixels;
    }

    /// Decodes each tile of a divisible plan straight into its slot.
    fn decode_by_tile(&mut self, read: RegionRead, fetched: FetchedPlan) {
        let (started, image) = (Instant::now(), read.image.clone());
        let chunks = read.region.cells(image.grid(&read.region).chunk).count();
        self.dispatcher.metrics.chunks += chunks as u64;
        self.store_tiles(read, &fetched, |part, out| {
            fetched.plan.decode_part(&fetched.bytes, &mut Target::new(out, part, image.pixel_bytes))
        });
        self.dispatcher.metrics.decode_time += started.elapsed();
    }

    /// Has `write` fill a slot for each tile of a region, the requested tiles first. The other tiles
    /// get at most half of the arena, so that they do not evict each other.
    fn store_tiles(
        &mut self,
        mut read: RegionRead,
        fetched: &FetchedPlan,
        write: impl Fn(Region, &mut [u8]),
    ) {
        let region = read.region;
        let grid = read.image.grid(&region);
        let shape = grid.tile();
        // Serve late subscribers here too: their tiles could be evicted before this read ends.
        read.misses.extend(read.pending.take_late(|miss| region.covers(&miss.region)));
        let policy = read.insert_policy();
        let mut requested = BTreeMap::<[u32; 3], Vec<Miss>>::new();
        for miss in read.misses.drain(..) {
            requested.entry(miss.request.key.position).or_default().push(miss);
        }
        let max_extra = self.dispatcher.shared.store.arena.slots() / 2;
        // Clients tend to read forwards, so the tiles before the first requested one come last.
        let is_extra = |position: &[u32; 3]| !requested.contains_key(position);
        let tiles = || region.cells(shape);
        let tiles = tiles().skip_while(is_extra).chain(tiles().take_while(is_extra));
        let extra = tiles.take(max_extra).filter(is_extra);
        let extra: Vec<_> = extra.map(|position| (position, Vec::new())).collect();
        for (position, misses) in requested.into_iter().chain(extra) {
            let part = region.clip_to_cell(position, shape);
            let contents = slot_contents(&read, fetched, &part);
            if let Some(mut writer) = self.slot_for(&contents, &misses) {
                // A painted patch fills about a fifth of its slots, so faulting in
                // all their pages would only slow it down.
                if matches!(grid.access, Access::Composite | Access::OpenSlideRegion) {
                    writer.skip_prefault();
                }
                write(part, writer.pixels());
                let written = InlineVec::from_iter([WrittenTile { writer, contents, policy }]);
                self.dispatcher.publish(written, &[&misses]);
            }
        }
        self.dispatcher.finish(&read.pending);
    }

    /// A slot for a decoded tile. A tile that no miss waits for gets one only if a slot is
    /// available at once, and the tile extends what the arena already has of it.
    fn slot_for(&self, tile: &SlotContents, misses: &[Miss]) -> Option<SlotWriter> {
        if !misses.is_empty() {
            return self.wait_for_slot();
        }
        let store = &self.dispatcher.shared.store;
        match store.arena.find(&tile.key) {
            Some((_, cached)) if cached == tile.rect || !tile.rect.covers(&cached) => None,
            _ => store.allocate(1).pop(),
        }
    }

    /// Polls until a slot is available, which must happen because holds expire. `None` on shutdown.
    fn wait_for_slot(&self) -> Option<SlotWriter> {
        let shared = &self.dispatcher.shared;
        let mut is_retry = false;
        while !shared.is_stopping.load(Relaxed) {
            self.detector.enter(Phase::Computing);
            if let Some(writer) = shared.store.allocate(1).pop() {
                return Some(writer);
            }
            if is_retry {
                shared.peers().iter().for_each(|peer| peer.wake_if_holding());
                std::thread::sleep(SLOT_POLL_INTERVAL);
            }
            shared.release_finished_slots();
            is_retry = true;
        }
        None
    }
}
