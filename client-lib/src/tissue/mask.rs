//! The binary tissue mask, and measurements of how much tissue a box contains.

use std::borrow::Cow;
use std::ops::Range;

use tilecache_protocol::{Error, Result};

const PACK_FACTOR: u64 = 0x0102_0408_1020_4080;

/// A binary tissue mask with one bit per pixel, which covers a whole slide at any resolution.
#[derive(Clone, Debug, PartialEq)]
pub struct Tissue<'a> {
    bits: Cow<'a, [u8]>,
    size: [usize; 2],
}

impl<'a> Tissue<'a> {
    /// Wraps a bitmap of `size` (width, height). Each row is padded to whole bytes, and its first
    /// pixel is the least significant bit of its first byte.
    pub fn new(bits: impl Into<Cow<'a, [u8]>>, size: [u32; 2]) -> Result<Self> {
        let bits = bits.into();
        let [width, height] = size.map(|side| side as usize);
        if bits.is_empty() || bits.len() != width.div_ceil(8) * height {
            let found = bits.len();
            let message = format!("a tissue mask of {width} x {height} cannot have {found} bytes");
            return Err(Error::invalid(message));
        }
        Ok(Self { bits, size: [width, height] })
    }

    /// Packs rows of `width` bytes, each 0 or 1, into bits.
    pub(super) fn pack(flags: &[u8], width: usize) -> Self {
        let mut bits = Vec::with_capacity(flags.len() / 8);
        for row in flags.chunks_exact(width) {
            let (eights, rest) = row.as_chunks();
            // The multiplication gathers the lowest bit of each byte into the highest byte.
            let gather = |eight| (u64::from_le_bytes(eight).wrapping_mul(PACK_FACTOR) >> 56) as u8;
            bits.extend(eights.iter().copied().map(gather));
            if !rest.is_empty() {
                bits.push(rest.iter().rev().fold(0, |byte, flag| byte << 1 | flag));
            }
        }
        Self { bits: bits.into(), size: [width, flags.len() / width] }
    }

    /// The bitmap, in the layout that [`Self::new`] describes.
    pub fn bits(&self) -> &[u8] {
        &self.bits
    }

    /// The mask's width and height, in its own pixels.
    pub fn size(&self) -> [u32; 2] {
        self.size.map(|side| side as u32)
    }

    fn row(&self, y: usize) -> &[u8] {
        let bytes = self.size[0].div_ceil(8);
        &self.bits[y * bytes..][..bytes]
    }

    /// Whether a pixel is tissue. False outside the mask.
    pub(super) fn contains(&self, [x, y]: [usize; 2]) -> bool {
        x < self.size[0] && y < self.size[1] && self.row(y)[x / 8] >> (x % 8) & 1 == 1
    }

    /// Counts the tissue pixels in some columns of row `y`.
    pub(super) fn count(&self, y: usize, columns: Range<usize>) -> u32 {
        let row = self.row(y);
        let before = |x: usize| row.get(x / 8).map_or(0, |byte| byte & ((1 << (x % 8)) - 1));
        let (words, bytes) = row[columns.start / 8..columns.end / 8].as_chunks();
        let whole = words.iter().map(|&word| u64::from_ne_bytes(word).count_ones()).sum::<u32>()
            + bytes.iter().map(|byte| byte.count_ones()).sum::<u32>();
        whole + before(columns.end).count_ones() - before(columns.start).count_ones()
    }

    /// The column of the tissue pixel in row `y` that has `before` tissue pixels to its left.
    pub(super) fn column_of(&self, y: usize, mut before: u32) -> Option<usize> {
        for start in (0..self.size[0]).step_by(64) {
            let columns = start..self.size[0].min(start + 64);
            match before.checked_sub(self.count(y, columns.clone())) {
                Some(rest) => before = rest,
                None => return columns.filter(|&x| self.contains([x, y])).nth(before as usize),
            }
        }
        None
    }

    /// A box's two edges along `axis`, clamped to the mask.
    fn clipped(&self, axis: usize, start: f64, span: f64) -> [f64; 2] {
        [start, start + span].map(|at| at.clamp(0.0, self.size[axis] as f64))
    }

    /// The rows that a box overlaps, each with the fraction of its height that the box covers.
    fn rows(&self, top: f64, height: f64) -> impl Iterator<Item = (usize, f64)> + use<> {
        let [top, bottom] = self.clipped(1, top, height);
        let covered = move |y: usize| bottom.min(y as f64 + 1.0) - top.max(y as f64);
        (top as usize..bottom.ceil() as usize).map(move |y| (y, covered(y)))
    }

    /// The tissue fraction of the part of a box that lies on the slide. The box is in mask pixels.
    pub(super) fn fraction(&self, corner: [f64; 2], span: [f64; 2]) -> f64 {
        let [left, right] = self.clipped(0, corner[0], span[0]);
        let mut area = 0.0;
        for (y, height) in self.rows(corner[1], span[1]) {
            let part =
                |edge: f64| if self.contains([edge as usize, y]) { edge.fract() } else { 0.0 };
            let whole = f64::from(self.count(y, left as usize..right as usize));
            area += height * (whole - part(left) + part(right));
        }
        let [top, bottom] = self.clipped(1, corner[1], span[1]);
        area / ((right - left) * (bottom - top))
    }

    /// Returns [`Self::fraction`] as a function of a box's left edge, using prefix sums for speed.
    pub(super) fn row_fractions(&self, top: f64, span: [f64; 2]) -> impl Fn(f64) -> f64 {
        let mut columns = vec![0.0f32; self.size[0].next_multiple_of(8) + 1];
        for (y, height) in self.rows(top, span[1]) {
            for (eight, byte) in columns.as_chunks_mut::<8>().0.iter_mut().zip(self.row(y)) {
                for (sum, bit) in eight.iter_mut().zip([1, 2, 4, 8, 16, 32, 64, 128]) {
                    *sum += if byte & bit != 0 { height as f32 } else { 0.0 };
                }
            }
        }
        let mut before = Vec::with_capacity(columns.len());
        let mut total = 0.0;
        for &column in &columns {
            before.push(total);
            total += f64::from(column);
        }
        let [top, bottom] = self.clipped(1, top, span[1]);
        move |left| {
            let edges = self.clipped(0, left, span[0]);
            let [left, right] = edges.map(|edge| {
                let x = edge as u32;
                before[x as usize] + f64::from(columns[x as usize]) * (edge - f64::from(x))
            });
            (right - left) / ((edges[1] - edges[0]) * (bottom - top))
        }
    }
}
