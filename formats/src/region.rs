//! Boxes of pixels. Shapes and positions are (x, y, z).

use std::array::from_fn;
use std::ops::Range;

/// A non-empty box of pixels inside one plane of one level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// The index of the pyramid level.
    pub level: usize,
    /// Whether the coordinates are those of the half-resolution level.
    pub is_halved: bool,
    /// The [tile plane](crate::ImageInfo::tile_plane), except that a layout is given the plane. If
    /// a decode reports translucent chunks, plane `planes + n` holds the alpha of plane `n`,
    /// repeated in every byte of a pixel.
    pub plane: usize,
    /// The coordinates of the first pixel.
    pub start: [u32; 3],
    /// The exclusive end along each axis.
    pub end: [u32; 3],
}

impl Region {
    /// The size in pixels.
    pub fn shape(&self) -> [usize; 3] {
        from_fn(|axis| self.end[axis].saturating_sub(self.start[axis]) as usize)
    }

    /// Converts a shape in level pixels to the region's resolution. Depth is never halved.
    pub(crate) fn scale_shape(&self, [width, height, depth]: [u32; 3]) -> [u32; 3] {
        let shift = u32::from(self.is_halved);
        [width >> shift, height >> shift, depth]
    }

    /// The number of pixels.
    pub fn pixels(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether every pixel of `other` is inside this region.
    pub fn covers(&self, other: &Self) -> bool {
        self.union(other) == *self
    }

    /// Whether the two regions overlap or are adjacent, in the same plane of the same level.
    pub fn touches(&self, other: &Self) -> bool {
        Self { start: other.start, end: other.end, ..*self } == *other
            && (0..3).all(|at| self.start[at] <= other.end[at] && other.start[at] <= self.end[at])
    }

    /// The smallest region that covers both `self` and `other`.
    pub fn union(&self, other: &Self) -> Self {
        let start = from_fn(|axis| self.start[axis].min(other.start[axis]));
        let end = from_fn(|axis| self.end[axis].max(other.end[axis]));
        Self { start, end, ..*self }
    }

    /// The intersection with `other`, ignoring its level and plane. The result may be empty.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let start = from_fn(|axis| self.start[axis].max(other.start[axis]));
        let end = from_fn(|axis| self.end[axis].min(other.end[axis]));
        Self { start, end, ..*self }
    }

    /// The positions of the cells that the region touches, in a grid of cells of `shape`.
    pub fn cells(&self, shape: [u32; 3]) -> Cells {
        let first: [u32; 3] = from_fn(|axis| self.start[axis] / shape[axis]);
        let counts: [u64; 3] =
            from_fn(|axis| self.end[axis].div_ceil(shape[axis]).saturating_sub(first[axis]).into());
        Cells { first, counts, remaining: 0..counts.iter().product() }
    }

    /// The part of the region inside one `cell`, in a grid of cells of `shape`.
    pub fn clip_to_cell(&self, cell: [u32; 3], shape: [u32; 3]) -> Self {
        let start = from_fn(|axis| self.start[axis].max(cell[axis] * shape[axis]));
        let end = from_fn(|axis| self.end[axis].min((cell[axis] + 1).saturating_mul(shape[axis])));
        Self { start, end, ..*self }
    }

    /// The region expanded to whole cells of `shape`, and clipped to `size`.
    pub fn aligned(&self, shape: [u32; 3], size: [u32; 3]) -> Self {
        let start = from_fn(|axis| self.start[axis] / shape[axis] * shape[axis]);
        let end = from_fn(|axis| {
            self.end[axis].div_ceil(shape[axis]).saturating_mul(shape[axis]).min(size[axis])
        });
        Self { start, end, ..*self }
    }

    /// The byte offset of `pixel` in a packed buffer of the region's pixels.
    pub(crate) fn offset_of(&self, pixel: [u32; 3], pixel_bytes: usize) -> usize {
        let [width, height, _] = self.shape();
        let [x, y, z] = from_fn(|axis| (pixel[axis] - self.start[axis]) as usize);
        ((z * height + y) * width + x) * pixel_bytes
    }

    /// Copies `part` from the region's packed `pixels` to the start of `out`, also packed.
    pub fn copy_part(&self, pixels: &[u8], pixel_bytes: usize, part: &Self, out: &mut [u8]) {
        let mut rows = out.chunks_exact_mut(part.shape()[0] * pixel_bytes);
        for z in part.start[2]..part.end[2] {
            for (y, row) in (part.start[1]..part.end[1]).zip(&mut rows) {
                let start = self.offset_of([part.start[0], y, z], pixel_bytes);
                row.copy_from_slice(&pixels[start..start + row.len()]);
            }
        }
    }
}

/// An iterator over grid positions, with x varying fastest.
pub struct Cells {
    first: [u32; 3],
    counts: [u64; 3],
    remaining: Range<u64>,
}

impl Iterator for Cells {
    type Item = [u32; 3];

    fn next(&mut self) -> Option<[u32; 3]> {
        let index = self.remaining.next()?;
        let [across, down, _] = self.counts;
        let steps = [index % across, index / across % down, index / across / down];
        Some(from_fn(|axis| self.first[axis] + steps[axis] as u32))
    }
}
