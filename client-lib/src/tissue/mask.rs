//! Where a slide has tissue.

use std::borrow::Cow;
use std::ops::Range;

use tilecache_protocol::{Error, Result};

const GATHER: u64 = 0x0102_0408_1020_4080;

/// A picture of one bit a pixel that spans a slide.
#[derive(Clone, Debug, PartialEq)]
pub struct Tissue<'a> {
    bits: Cow<'a, [u8]>,
    size: [usize; 2],
}

impl<'a> Tissue<'a> {
    /// Each row of `bits` is whole bytes, and starts at the lowest bit of its first.
    pub fn new(bits: impl Into<Cow<'a, [u8]>>, size: [u32; 2]) -> Result<Self> {
        let bits = bits.into();
        let [width, height] = size.map(|side| side as usize);
        if bits.is_empty() || bits.len() != width.div_ceil(8) * height {
            let found = bits.len();
            let message = format!("{found} bytes are no tissue mask of {width} x {height}");
            return Err(Error::invalid(message));
        }
        Ok(Self { bits, size: [width, height] })
    }

    /// `flags` is rows of 0 and 1.
    pub(super) fn pack(flags: &[u8], width: usize) -> Self {
        let mut bits = Vec::with_capacity(flags.len() / 8);
        for row in flags.chunks_exact(width) {
            let (eights, rest) = row.as_chunks();
            // The product has the lowest bit of each byte in its highest byte.
            let gather = |eight| (u64::from_le_bytes(eight).wrapping_mul(GATHER) >> 56) as u8;
            bits.extend(eights.iter().copied().map(gather));
            if !rest.is_empty() {
                bits.push(rest.iter().rev().fold(0, |byte, flag| byte << 1 | flag));
            }
        }
        Self { bits: bits.into(), size: [width, flags.len() / width] }
    }

    /// As [`Self::new`] takes them.
    pub fn bits(&self) -> &[u8] {
        &self.bits
    }

    /// Width and height.
    pub fn size(&self) -> [u32; 2] {
        self.size.map(|side| side as u32)
    }

    fn row(&self, y: usize) -> &[u8] {
        let bytes = self.size[0].div_ceil(8);
        &self.bits[y * bytes..][..bytes]
    }

    /// False outside.
    pub(super) fn has(&self, [x, y]: [usize; 2]) -> bool {
        x < self.size[0] && y < self.size[1] && self.row(y)[x / 8] >> (x % 8) & 1 == 1
    }

    /// The pixels of tissue among some of a row's.
    pub(super) fn count(&self, y: usize, columns: Range<usize>) -> u32 {
        let row = self.row(y);
        let before = |x: usize| row.get(x / 8).map_or(0, |byte| byte & ((1 << (x % 8)) - 1));
        let (words, bytes) = row[columns.start / 8..columns.end / 8].as_chunks();
        let whole = words.iter().map(|&word| u64::from_ne_bytes(word).count_ones()).sum::<u32>()
            + bytes.iter().map(|byte| byte.count_ones()).sum::<u32>();
        whole + before(columns.end).count_ones() - before(columns.start).count_ones()
    }

    /// The column of a row's pixel of tissue that has `before` others to its left.
    pub(super) fn column_of(&self, y: usize, mut before: u32) -> Option<usize> {
        for start in (0..self.size[0]).step_by(64) {
            let columns = start..self.size[0].min(start + 64);
            match before.checked_sub(self.count(y, columns.clone())) {
                Some(rest) => before = rest,
                None => return columns.filter(|&x| self.has([x, y])).nth(before as usize),
            }
        }
        None
    }

    /// A box's two edges along an axis, moved inside.
    fn clipped(&self, axis: usize, start: f64, span: f64) -> [f64; 2] {
        [start, start + span].map(|at| at.clamp(0.0, self.size[axis] as f64))
    }

    /// The rows under a box, each with the part of its height that is covered.
    fn rows(&self, top: f64, height: f64) -> impl Iterator<Item = (usize, f64)> + use<> {
        let [top, bottom] = self.clipped(1, top, height);
        let covered = move |y: usize| bottom.min(y as f64 + 1.0) - top.max(y as f64);
        (top as usize..bottom.ceil() as usize).map(move |y| (y, covered(y)))
    }

    /// The share of tissue in the part of a box that is on the slide. The box is in the mask's pixels.
    pub(super) fn share(&self, corner: [f64; 2], span: [f64; 2]) -> f64 {
        let [left, right] = self.clipped(0, corner[0], span[0]);
        let mut area = 0.0;
        for (y, height) in self.rows(corner[1], span[1]) {
            let part = |edge: f64| if self.has([edge as usize, y]) { edge.fract() } else { 0.0 };
            let whole = f64::from(self.count(y, left as usize..right as usize));
            area += height * (whole - part(left) + part(right));
        }
        let [top, bottom] = self.clipped(1, corner[1], span[1]);
        area / ((right - left) * (bottom - top))
    }

    /// The same for any box at this `top`, by its left edge. That is quicker for a row of many.
    pub(super) fn shares(&self, top: f64, span: [f64; 2]) -> impl Fn(f64) -> f64 {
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
