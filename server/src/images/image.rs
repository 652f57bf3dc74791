//! The record of an image, which outlives its open file. It is small, as a cohort has many images.

use std::array::from_fn;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tilecache_formats::{LevelGrid, Region, Source};
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::single_flight::SingleFlight;
use tilecache_protocol::{ImageKind, Rect, Selection, TileKey};
use tilecache_storage::{DiskFailure, FileIdentity, Profile};

use crate::lock::{Lock, LockKind};

/// Estimated overheads of an image's registry entries, and of each environment variable in it.
const ENTRY_BYTES: usize = 256;
const VARIABLE_BYTES: usize = 128;

/// The daemon's record of one image in one version of a file.
pub struct Image {
    pub id: u64,
    pub identity: FileIdentity,
    pub selection: Selection,
    /// The environment of the job that opened the image, which is used to reopen it.
    pub environment: JobEnvironment,
    pub profile: &'static Profile,
    pub disk_failure: Option<DiskFailure>,
    pub kind: ImageKind,
    /// The number of tile planes, including the alpha planes.
    planes: u32,
    pub pixel_bytes: usize,
    grids: Box<[LevelGrid]>,
    /// The approximate size of this record in memory.
    pub bytes: usize,
    /// Whether the image has ever been in the pool of files that are slow to open.
    pub was_slow_to_open: AtomicBool,
    /// The path by which the image was last opened.
    pub path: Lock<Arc<Path>>,
    /// Single-flight, so that concurrent misses reopen the file only once.
    pub reopen_once: SingleFlight,
}

/// The level that `key` names, and whether it is at half resolution.
fn level_of(key: &TileKey) -> (usize, bool) {
    ((key.level & !TileKey::HALF_RESOLUTION) as usize, key.level & TileKey::HALF_RESOLUTION != 0)
}

impl Image {
    pub fn new(id: u64, source: &Source, environment: &JobEnvironment) -> Self {
        let info = &source.description().info;
        let grids = LevelGrid::for_levels(source.description());
        let path = source.files().path();
        let variables = environment.variables.iter();
        let variables = variables.map(|(name, value)| VARIABLE_BYTES + name.len() + value.len());
        let strings = path.as_os_str().len() + environment.query.len() + variables.sum::<usize>();
        Self {
            id,
            identity: source.files().identity(),
            selection: source.selection(),
            environment: environment.clone(),
            profile: source.files().profile(),
            disk_failure: source.files().main().disk_failure(),
            kind: info.kind,
            planes: info.opacity_plane(info.tile_planes()),
            pixel_bytes: info.stored_pixel_bytes(),
            bytes: ENTRY_BYTES + size_of::<Self>() + size_of_val(&*grids) + strings,
            grids,
            was_slow_to_open: AtomicBool::new(false),
            path: Lock::new(LockKind::Other, path.into()),
            reopen_once: SingleFlight::default(),
        }
    }

    pub fn path(&self) -> Arc<Path> {
        self.path.lock().clone()
    }

    fn find_grid(&self, level: usize, is_halved: bool) -> Option<LevelGrid> {
        let grid = self.grids.get(level)?;
        if is_halved { grid.halved() } else { Some(*grid) }
    }

    /// The grid of `region`'s level. The region must have come from [`Self::region_of`].
    pub fn grid(&self, region: &Region) -> LevelGrid {
        self.find_grid(region.level, region.is_halved).expect("the region was checked")
    }

    /// The grid of the level that a client's `key` names, if there is one.
    pub fn grid_of(&self, key: &TileKey) -> Option<LevelGrid> {
        let (level, is_halved) = level_of(key);
        self.find_grid(level, is_halved)
    }

    /// Validates a client's `key` and `rect`, and converts them to a region of the level.
    pub fn region_of(&self, key: &TileKey, rect: Rect) -> Option<Region> {
        let (level, is_halved) = level_of(key);
        let grid = self.find_grid(level, is_halved)?;
        let tile = grid.tile();
        let corner: [u32; 3] = from_fn(|axis| key.position[axis].saturating_mul(tile[axis]));
        let shape =
            from_fn(|axis| grid.size[axis].saturating_sub(corner[axis]).min(tile[axis]) as u16);
        if key.plane >= self.planes || rect.pixels() == 0 || !Rect::new([0; 3], shape).covers(&rect)
        {
            return None;
        }
        let in_level = |local: [u16; 3]| from_fn(|axis| corner[axis] + u32::from(local[axis]));
        Some(Region {
            level,
            is_halved,
            plane: key.plane as usize,
            start: in_level([rect.left, rect.top, rect.front]),
            end: in_level([rect.right, rect.bottom, rect.back]),
        })
    }

    /// The tile in which `part` starts, and the rectangle that `part` covers in that tile.
    pub fn tile_of(&self, part: &Region) -> (TileKey, Rect) {
        let tile = self.grid(part).tile();
        let position: [u32; 3] = from_fn(|axis| part.start[axis] / tile[axis]);
        let local =
            |pixel: [u32; 3]| from_fn(|axis| (pixel[axis] - position[axis] * tile[axis]) as u16);
        let key = TileKey {
            image: self.id,
            level: part.level as u32 + if part.is_halved { TileKey::HALF_RESOLUTION } else { 0 },
            plane: part.plane as u32,
            position,
        };
        (key, Rect::new(local(part.start), local(part.end)))
    }
}
