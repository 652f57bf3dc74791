//! Where a slide has tissue.

use std::borrow::Cow;
use std::ops::Range;

use tilecache_protocol::{Error, Result};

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
        let byte = |eight: &[u8]| eight.iter().rev().fold(0, |byte, flag| byte << 1 | flag);
        let mut bits = Vec::with_capacity(flags.len() / 8);
        for row in flags.chunks_exact(width) {
            bits.extend(row.chunks(8).map(byte));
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

    /// The share of a box that is tissue. It is given in the mask's pixels, and may reach outside.
    pub(super) fn share(&self, corner: [f64; 2], span: [f64; 2]) -> f64 {
        let clipped = |axis: usize| {
            [corner[axis], corner[axis] + span[axis]]
                .map(|at| at.clamp(0.0, self.size[axis] as f64))
        };
        let [left, right] = clipped(0);
        let [top, bottom] = clipped(1);
        let first = left as usize;
        let last = right as usize;
        let mut area = 0.0;
        for y in top as usize..bottom.ceil() as usize {
            let part = |x: usize, edge: f64| if self.has([x, y]) { edge - x as f64 } else { 0.0 };
            let length =
                f64::from(self.count(y, first..last)) - part(first, left) + part(last, right);
            area += length * (bottom.min(y as f64 + 1.0) - top.max(y as f64));
        }
        area / (span[0] * span[1])
    }
}
