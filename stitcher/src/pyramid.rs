//! Makes the tiles of all levels in one pass over the log, on several threads.
//!
//! Threads take the tiles of level 0 in Z-order, so the four tiles that halve into one parent are
//! made close together in time. The thread that makes the last of them goes on with the parent.
//! Only a few tiles of each level are therefore in memory at once.

use std::collections::HashMap;
use std::io;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ScopedJoinHandle;

use tilecache_protocol::allocation::{ensure_room, has_room};
use tilecache_protocol::cpus;
use tilecache_protocol::{Error, Result};

use crate::log::{Log, TileIndex};
use crate::options::{Format, Reduce};
use crate::tile::{Blender, TILE_PIXELS, Tile};

/// There are no more threads than can keep their tiles in this many bytes.
const MEMORY_BYTES: usize = 192 << 20;

/// A level above 0, and the index of a tile in it.
type ParentKey = (usize, TileIndex);

#[derive(Default)]
struct Parent {
    missing_children: u8,
    /// Allocated when the first child is done.
    tile: Option<Tile>,
}

pub struct Pyramid<'a> {
    log: &'a Log,
    levels: usize,
    input: Format,
    output: Format,
    reduce: Reduce,
    /// The tiles of level 0 that have pieces, and the position of the next one to be taken.
    leaves: Vec<TileIndex>,
    next_leaf: AtomicUsize,
    parents: HashMap<ParentKey, Mutex<Parent>>,
}

fn z_order([column, row]: TileIndex) -> u64 {
    let spread = |n: u32| (0..32).map(|bit| u64::from(n >> bit & 1) << (2 * bit)).sum::<u64>();
    spread(column) | spread(row) << 1
}

fn parent_of((level, index): ParentKey) -> ParentKey {
    (level + 1, index.map(|at| at / 2))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Pyramid<'a> {
    pub fn new(log: &'a Log, levels: usize, [input, output]: [Format; 2], reduce: Reduce) -> Self {
        let mut leaves = Vec::from_iter(log.tiles());
        leaves.sort_by_cached_key(|&index| z_order(index));
        let mut parents = HashMap::<ParentKey, Mutex<Parent>>::new();
        for &leaf in &leaves {
            let ancestors = std::iter::successors(Some((0, leaf)), |&key| Some(parent_of(key)));
            for key in ancestors.take(levels).skip(1) {
                let mut parent = lock(parents.entry(key).or_default());
                parent.missing_children += 1;
                if parent.missing_children > 1 {
                    break;
                }
            }
        }
        Self { log, levels, input, output, reduce, leaves, next_leaf: 0.into(), parents }
    }

    /// Calls `write` with the level, the index and the pixels of each tile that a patch covers.
    /// `check` runs on the calling thread between tiles, and an error from it ends the work.
    pub fn make(
        &self,
        write: impl Fn(usize, TileIndex, &Tile) -> io::Result<()> + Sync,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let planes = self.input.channels + (self.levels + 3) * self.output.channels;
        let thread_bytes = planes * TILE_PIXELS * size_of::<f32>();
        ensure_room(2 * thread_bytes)?;
        let affordable = if has_room(2 * MEMORY_BYTES) { MEMORY_BYTES / thread_bytes } else { 1 };
        std::thread::scope(|scope| {
            let spawn = |_| {
                let builder = std::thread::Builder::new().name("tilecache-stitch".into());
                builder.spawn_scoped(scope, || self.work(&write, || Ok(()))).ok()
            };
            let count = cpus::count().min(affordable).min(self.leaves.len());
            let helpers = cpus::unbound(|| Vec::from_iter((1..count).map_while(spawn)));
            let own = self.work(&write, check);
            let join =
                |helper: ScopedJoinHandle<_>| helper.join().unwrap_or_else(|it| resume_unwind(it));
            helpers.into_iter().map(join).fold(own, Result::and)
        })
    }

    fn work(
        &self,
        write: &impl Fn(usize, TileIndex, &Tile) -> io::Result<()>,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut blender = Blender::new(self.input, self.reduce);
        // The counter only deals out positions, so it orders no other memory.
        let mut leaves =
            std::iter::from_fn(|| self.leaves.get(self.next_leaf.fetch_add(1, Ordering::Relaxed)));
        let result = leaves.try_for_each(|&leaf| {
            check()?;
            let tile = blender.blend(self.log, leaf).map_err(|it| Error::io("read its log", it))?;
            self.write_upwards(leaf, tile, write).map_err(|it| Error::io("write it", it))
        });
        // After an error, the other threads find no more work.
        self.next_leaf.store(self.leaves.len(), Ordering::Relaxed);
        result
    }

    /// Writes a tile of level 0, and each ancestor that it completes.
    fn write_upwards(
        &self,
        leaf: TileIndex,
        tile: Tile,
        write: &impl Fn(usize, TileIndex, &Tile) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut key, mut next) = ((0, leaf), Some(tile));
        while let Some(tile) = next {
            let (level, index) = key;
            write(level, index, &tile)?;
            key = parent_of(key);
            let Some(mut parent) = self.parents.get(&key).map(lock) else { break };
            let halves = parent.tile.get_or_insert_with(|| Tile::uncovered(self.output.channels));
            tile.halve_into(halves, index, self.reduce);
            parent.missing_children -= 1;
            next = if parent.missing_children == 0 { parent.tile.take() } else { None };
        }
        Ok(())
    }
}
