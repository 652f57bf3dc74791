//! Ranges of a blob, in memory.

use std::ops::Range;

use super::blob::Blob;
use crate::Result;

/// Ranges with no more than this between them are read at once.
pub const MERGED_GAP: u64 = 64 << 10;

/// The bytes that a recipe asked for.
#[derive(Default)]
pub struct Fetched {
    /// Where each read began, and what it gave. They are in order.
    reads: Vec<(u64, Vec<u8>)>,
}

impl Fetched {
    pub(crate) fn read(blob: &Blob, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let is_near = next.start <= merged.end.saturating_add(MERGED_GAP);
            if is_near {
                merged.end = merged.end.max(next.end);
            }
            is_near
        });
        let mut reads = Vec::with_capacity(ranges.len());
        for range in ranges {
            reads.push((range.start, blob.read_range(range)?));
        }
        Ok(Self { reads })
    }

    /// All that was fetched in one piece from `offset` on. It may be nothing.
    pub(crate) fn starting_at(&self, offset: u64) -> &[u8] {
        let before = &self.reads[..self.reads.partition_point(|(start, _)| *start <= offset)];
        let rest = before.last().and_then(|(start, bytes)| bytes.get((offset - start) as usize..));
        rest.unwrap_or_default()
    }

    /// One of the ranges that were asked for.
    pub(crate) fn get(&self, range: &Range<u64>) -> &[u8] {
        &self.starting_at(range.start)[..(range.end - range.start) as usize]
    }
}
