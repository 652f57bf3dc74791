//! Source regions, the stored pixels behind a patch, and how they split into pieces of tiles.
//!
//! Axes are (x, y, z), and coordinates are in the pixels of the region's own level.

use tilecache_protocol::{Level, Rect, TileKey};

use super::image::Image;

/// Coordinates are clamped to this magnitude: far outside any image, but safe from overflow.
pub const MAX_COORD: f64 = (1u64 << 48) as f64;

/// How a source region is resized to its patch.
#[derive(Clone, Copy, PartialEq)]
pub enum Resize {
    None,
    Bilinear(Sampling),
    Nearest(Sampling),
}

/// Maps a patch onto its source region: along x and y, pixel `n` starts at `start + n * step`.
#[derive(Clone, Copy, PartialEq)]
pub struct Sampling {
    pub start: [f64; 2],
    pub step: [f64; 2],
}

impl Sampling {
    /// The source pixel under the centre of patch pixel `n`, in a region `side` pixels long.
    #[inline]
    pub fn nearest(&self, axis: usize, n: usize, side: usize) -> usize {
        ((self.start[axis] + (n as f64 + 0.5) * self.step[axis]) as usize).min(side - 1)
    }
}

/// A box in a level's own pixels, which may extend outside the level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub origin: [i64; 3],
    pub shape: [usize; 3],
}

/// The part of one tile that a source region needs: the tile's grid position, and a box within it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TilePiece {
    pub position: [u32; 3],
    pub rect: Rect,
}

impl TilePiece {
    /// The piece's box in the pixels of a slide's level.
    pub fn extent(&self, level: &Level) -> Extent {
        let x = self.position[0] * level.tile[0] + u32::from(self.rect.left);
        let y = self.position[1] * level.tile[1] + u32::from(self.rect.top);
        let shape = [self.rect.width(), self.rect.height(), 1];
        Extent { origin: [x.into(), y.into(), 0], shape }
    }
}

impl Extent {
    /// The width and height.
    pub fn size(&self) -> [usize; 2] {
        [self.shape[0], self.shape[1]]
    }

    pub fn pixels(&self) -> usize {
        self.shape.iter().product()
    }

    /// The range of pixels inside the level along each axis, with the end exclusive.
    #[inline]
    pub fn clipped(&self, level: &Level) -> [(u32, u32); 3] {
        [0, 1, 2].map(|axis| {
            let clip = |at: i64| at.clamp(0, level.size[axis].into()) as u32;
            (clip(self.origin[axis]), clip(self.origin[axis] + self.shape[axis] as i64))
        })
    }

    pub fn is_inside(&self, level: &Level) -> bool {
        self.clipped(level).map(|(start, end)| (end - start) as usize) == self.shape
    }

    /// Splits the part inside the level into one piece per tile, in row-major order.
    pub fn pieces(&self, level: &Level) -> impl ExactSizeIterator<Item = TilePiece> + use<> {
        let spans = self.clipped(level);
        let tile = level.tile;
        let first = [0, 1, 2].map(|axis| spans[axis].0 / tile[axis]);
        let [across, down, deep] = [0, 1, 2].map(|axis| match spans[axis] {
            (start, end) if start < end => (end.div_ceil(tile[axis]) - first[axis]) as usize,
            _ => 0,
        });
        (0..across * down * deep).map(move |index| {
            let steps = [index % across, index / across % down, index / across / down];
            let position = [0, 1, 2].map(|axis| first[axis] + steps[axis] as u32);
            let local = |axis: usize, at: u32| {
                at.saturating_sub(position[axis] * tile[axis]).min(tile[axis]) as u16
            };
            let start = [0, 1, 2].map(|axis| local(axis, spans[axis].0));
            let end = [0, 1, 2].map(|axis| local(axis, spans[axis].1));
            TilePiece { position, rect: Rect::new(start, end) }
        })
    }
}

/// The stored pixels behind a patch: a box in one tile plane of one level.
#[derive(Clone, Copy)]
pub struct SourceRegion<'a> {
    pub image: &'a Image,
    pub level: u32,
    /// Whether the level is decoded at half resolution, in which case `extent` counts those pixels.
    pub is_halved: bool,
    pub plane: u32,
    pub extent: Extent,
    /// The box of the whole patch, if `extent` is only the part that a transform needs.
    pub uncropped: Option<Extent>,
    /// See [`ReadOptions::in_blocks`](crate::ReadOptions::in_blocks).
    pub in_blocks: bool,
}

impl<'a> SourceRegion<'a> {
    pub fn new(image: &'a Image, level: u32, plane: u32, extent: Extent) -> Self {
        Self { image, level, is_halved: false, plane, extent, uncropped: None, in_blocks: false }
    }

    /// The source region of the whole patch.
    #[inline]
    pub fn whole(&self) -> Self {
        Self { extent: self.uncropped.unwrap_or(self.extent), uncropped: None, ..*self }
    }

    #[inline]
    pub fn level(&self) -> Level {
        let level = &self.image.stored().levels[self.level as usize];
        if self.is_halved { level.halved() } else { level.clone() }
    }

    /// Whether the two regions are channels of one patch.
    #[inline]
    pub fn has_same_patch(&self, other: &Self) -> bool {
        std::ptr::eq(self.image, other.image) && self.extent == other.extent
    }

    pub fn is_of_alpha(&self) -> bool {
        self.plane >= self.image.stored().opacity_plane(0)
    }

    pub fn is_inside(&self) -> bool {
        self.extent.is_inside(&self.level())
    }

    pub fn bytes(&self) -> usize {
        self.extent.pixels() * self.image.stored().tile_pixel_bytes()
    }

    pub fn pieces(&self) -> impl ExactSizeIterator<Item = TilePiece> + use<> {
        self.extent.pieces(&self.level())
    }

    /// The value for [`TileKey::level`]: the level's number, plus a flag for half resolution.
    #[inline]
    pub fn level_key(&self) -> u32 {
        self.level + if self.is_halved { TileKey::HALF_RESOLUTION } else { 0 }
    }

    #[inline]
    pub fn key(&self, piece: &TilePiece) -> TileKey {
        let (image, level) = (self.image.id(), self.level_key());
        TileKey { image, level, plane: self.plane, position: piece.position }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn pieces_cover_each_pixel_inside_the_level_once(size in [1..20u32, 1..20, 1..6], tile in [1..9u32, 1..9, 1..4], origin in [-9..22i64, -9..22, -2..7], shape in [1..25usize, 1..25, 1..6]) {
            let level = Level { size, chunk: tile, tile, seams: [1; 2], downsample: 1.0 };
            let extent = Extent { origin, shape };
            let inside = |axis: usize, at: u32| (origin[axis]..origin[axis] + shape[axis] as i64).contains(&at.into());
            let mut covered = Vec::new();
            for TilePiece { position, rect } in extent.pieces(&level) {
                prop_assert!(rect.pixels() > 0 && level.tile_rect(position).covers(&rect));
                for z in (rect.front..rect.back).map(|z| position[2] * tile[2] + u32::from(z)) {
                    for y in rect.top..rect.bottom {
                        covered.extend((rect.left..rect.right).map(|x| [z, position[1] * tile[1] + u32::from(y), position[0] * tile[0] + u32::from(x)]));
                    }
                }
            }
            covered.sort();
            let all = (0..size[2]).flat_map(|z| (0..size[1]).flat_map(move |y| (0..size[0]).map(move |x| [z, y, x])));
            let expected: Vec<_> = all.filter(|&[z, y, x]| inside(0, x) && inside(1, y) && inside(2, z)).collect();
            prop_assert_eq!(extent.is_inside(&level), expected.len() == extent.pixels());
            prop_assert_eq!(covered, expected);
        }
    }
}
