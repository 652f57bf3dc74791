//! What the scheduler needs to know about a level, small enough to keep for every file of a cohort.

use std::array::from_fn;

use tilecache_protocol::half_resolution_tile;
use tilecache_storage::MAX_COALESCE_GAP;

use crate::description::{Access, Description, ReadCost};
use crate::{Halving, Level, Region, gzip_volume};

/// The maximum width in tiles of an [`Access::Direct`] decode unit. Its tiles share the rows read.
const MAX_DIRECT_UNIT_TILES: u32 = 16;
/// The width and height in tiles of an [`Access::Composite`] decode unit. A stored chunk that
/// crosses the edge of a unit is decoded for each unit.
const COMPOSITE_UNIT_TILES: [u32; 3] = [4, 2, 1];
/// The most bytes of a gzip segment that one read may keep on the heap, outside the arena.
pub const MAX_SEGMENT_HEAP_BYTES: u32 = 64 << 20;

/// A level's chunk and tile shapes, and the memory that decoding it needs.
#[derive(Clone, Copy, Debug)]
pub struct LevelGrid {
    /// The level's size in pixels.
    pub size: [u32; 3],
    /// The chunk shape in pixels.
    pub chunk: [u32; 3],
    tile: [u16; 3],
    /// How much of the level must be decoded to get a region's pixels.
    pub access: Access,
    halved: Option<Halving>,
    /// The estimated bytes fetched for one [`Self::decode_unit`].
    pub stored_bytes: u32,
    /// The estimated bytes that decoding one unit needs for its pixels and the decoder's buffers.
    pub working_bytes: u32,
}

impl LevelGrid {
    /// Builds the grid of each level.
    pub fn for_levels(description: &Description) -> Box<[Self]> {
        let pixel_bytes = description.info.stored_pixel_bytes();
        let levels = description.info.levels.iter().zip(&description.costs);
        let grid = |(number, (level, cost)): (usize, (&Level, &ReadCost))| Self {
            halved: description.halving(number),
            ..Self::new(level, cost, pixel_bytes)
        };
        levels.enumerate().map(grid).collect()
    }

    /// The grid of the half-resolution level, or `None` if the level has none.
    pub fn halved(&self) -> Option<Self> {
        let halve = |[x, y, z]: [u32; 3]| [x / 2, y / 2, z];
        let mut grid = Self {
            size: halve(self.size),
            chunk: halve(self.chunk),
            tile: half_resolution_tile(self.tile(), self.chunk).map(|side| side as u16),
            access: match self.halved? {
                Halving::Centred => self.access,
                // At half resolution JPEG 2000 has few code blocks, and any window needs most.
                Halving::Cosited => Access::Whole,
            },
            halved: None,
            ..*self
        };
        let area =
            |grid: &Self| grid.decode_unit().iter().map(|&side| side as f32).product::<f32>();
        grid.stored_bytes = (self.stored_bytes as f32 * 4.0 * area(&grid) / area(self)) as u32;
        Some(grid)
    }

    fn new(level: &Level, cost: &ReadCost, pixel_bytes: usize) -> Self {
        let mut grid = Self {
            size: level.size,
            chunk: level.chunk,
            tile: level.tile.map(|side| side as u16),
            access: cost.access,
            halved: None,
            stored_bytes: 0,
            working_bytes: 0,
        };
        let [width, height, depth] = grid.decode_unit().map(|side| side as f32);
        let row = width * pixel_bytes as f32;
        if let Access::Streamed(segment) = cost.access {
            let bytes = row * height * depth * segment.planes as f32;
            let staged = (bytes * cost.working_ratio).min(gzip_volume::MAX_STAGED_BYTES as f32);
            grid.stored_bytes = gzip_volume::MAX_INPUT_BYTES as u32;
            grid.working_bytes = (bytes as u32).min(MAX_SEGMENT_HEAP_BYTES) + staged as u32;
            return grid;
        }
        // Coalesced reads also fetch the gap between rows.
        let row_gap = match cost.access {
            Access::Direct => (level.chunk[0] as f32 * pixel_bytes as f32 - row).max(0.0),
            _ => 0.0,
        };
        let stored_row = row * cost.stored_ratio + row_gap.min(MAX_COALESCE_GAP as f32);
        grid.stored_bytes = (stored_row * height * depth) as u32;
        grid.working_bytes = (row * (1.0 + cost.working_ratio) * height * depth) as u32;
        grid
    }

    /// The tile shape in pixels.
    pub fn tile(&self) -> [u32; 3] {
        self.tile.map(u32::from)
    }

    /// The shape that is decoded together: usually the smallest box of whole tiles and chunks.
    pub fn decode_unit(&self) -> [u32; 3] {
        let tile = self.tile();
        match self.access {
            Access::Direct => {
                let across = (self.chunk[0].div_ceil(tile[0])).min(MAX_DIRECT_UNIT_TILES);
                [across * tile[0], tile[1], tile[2]]
            }
            Access::Composite => from_fn(|axis| tile[axis] * COMPOSITE_UNIT_TILES[axis]),
            Access::Streamed(segment) => [segment.slices, self.size[1], self.size[2]],
            _ => from_fn(|axis| tile[axis].max(self.chunk[axis])),
        }
    }

    /// The number of planes that are decoded together.
    pub fn decode_unit_planes(&self) -> u32 {
        match self.access {
            Access::Streamed(segment) => segment.planes,
            _ => 1,
        }
    }

    /// Expands `region` to all the pixels that decoding it produces anyway.
    pub fn decoded_region(&self, region: &Region) -> Region {
        match self.access {
            Access::Cropped | Access::Composite | Access::Direct | Access::OpenSlideRegion => {
                *region
            }
            _ => region.aligned(self.chunk, self.size),
        }
    }
}
