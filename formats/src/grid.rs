//! All that a scheduler must know of a level, small enough to keep for every file of a cohort.

use std::array::from_fn;

use tilecache_protocol::halved_tile;

use crate::bytes::MERGED_GAP;
use crate::description::{Access, Cost, Description};
use crate::{Halving, Level, Region, gzipped};

/// Tiles side by side in a unit of [`Access::Direct`]. They share the rows that are read.
const DIRECT_TILES: u32 = 16;
/// The most of a stretch that a read of [`Access::Streamed`] may keep outside the arena.
pub const STRETCH_BYTES: u32 = 64 << 20;

/// How a level is cut, and what decoding it takes.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The level's size.
    pub size: [u32; 3],
    /// The shape of its chunks.
    pub chunk: [u32; 3],
    tile: [u16; 3],
    /// How much must be decoded to get some pixels.
    pub access: Access,
    halved: Option<Halving>,
    /// About the bytes that are fetched for one unit.
    pub stored_bytes: u32,
    /// About the memory that decoding one unit takes besides, its pixels included.
    pub working_bytes: u32,
}

impl Grid {
    /// One for each level.
    pub fn all(description: &Description) -> Box<[Self]> {
        let pixel_bytes = description.info.stored_pixel_bytes();
        let levels = description.info.levels.iter().zip(&description.costs);
        let grid = |(number, (level, cost)): (usize, (&Level, &Cost))| Self {
            halved: description.halving(number),
            ..Self::new(level, cost, pixel_bytes)
        };
        levels.enumerate().map(grid).collect()
    }

    /// That of the level at half the resolution, if it can be read so.
    pub fn halved(&self) -> Option<Self> {
        let halve = |[x, y, z]: [u32; 3]| [x / 2, y / 2, z];
        let mut grid = Self {
            size: halve(self.size),
            chunk: halve(self.chunk),
            tile: halved_tile(self.tile(), self.chunk).map(|side| side as u16),
            access: match self.halved? {
                Halving::Centred => self.access,
                // Without its finest wavelet, a chunk has so few blocks that any part needs most.
                Halving::Cosited => Access::Whole,
            },
            halved: None,
            ..*self
        };
        let area = |grid: &Self| grid.unit().iter().map(|&side| side as f32).product::<f32>();
        grid.stored_bytes = (self.stored_bytes as f32 * 4.0 * area(&grid) / area(self)) as u32;
        Some(grid)
    }

    fn new(level: &Level, cost: &Cost, pixel_bytes: usize) -> Self {
        let mut grid = Self {
            size: level.size,
            chunk: level.chunk,
            tile: level.tile.map(|side| side as u16),
            access: cost.access,
            halved: None,
            stored_bytes: 0,
            working_bytes: 0,
        };
        let [width, height, depth] = grid.unit().map(|side| side as f32);
        let row = width * pixel_bytes as f32;
        if let Access::Streamed(stretch) = cost.access {
            let bytes = row * height * depth * stretch.planes as f32;
            let loaded = (bytes * cost.working).min(gzipped::LOADED_BYTES as f32);
            grid.stored_bytes = gzipped::INPUT_BYTES as u32;
            grid.working_bytes = (bytes as u32).min(STRETCH_BYTES) + loaded as u32;
            return grid;
        }
        // What lies between the rows is read along with them.
        let between = match cost.access {
            Access::Direct => (level.chunk[0] as f32 * pixel_bytes as f32 - row).max(0.0),
            _ => 0.0,
        };
        let stored_row = row * cost.stored + between.min(MERGED_GAP as f32);
        grid.stored_bytes = (stored_row * height * depth) as u32;
        grid.working_bytes = (row * (1.0 + cost.working) * height * depth) as u32;
        grid
    }

    /// The shape of its tiles.
    pub fn tile(&self) -> [u32; 3] {
        self.tile.map(u32::from)
    }

    /// What is decoded together: as a rule, the smallest box of whole tiles and chunks.
    pub fn unit(&self) -> [u32; 3] {
        let tile = self.tile();
        match self.access {
            Access::Direct => {
                let across = (self.chunk[0].div_ceil(tile[0])).min(DIRECT_TILES);
                [across * tile[0], tile[1], tile[2]]
            }
            Access::Streamed(stretch) => [stretch.slices, self.size[1], self.size[2]],
            _ => from_fn(|axis| tile[axis].max(self.chunk[axis])),
        }
    }

    /// The planes that are decoded together.
    pub fn unit_planes(&self) -> u32 {
        match self.access {
            Access::Streamed(stretch) => stretch.planes,
            _ => 1,
        }
    }

    /// A region, and all that comes with it at no further cost.
    pub fn decoded_with(&self, region: &Region) -> Region {
        match self.access {
            Access::Cropped | Access::Direct | Access::Painted => *region,
            _ => region.aligned(self.chunk, self.size),
        }
    }
}
