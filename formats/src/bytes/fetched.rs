//! Ranges of a blob, in memory.

use std::ops::Range;

use ::bytes::Bytes;
use tilecache_remote::{Download, merge};

use super::blob::Blob;
use crate::Result;

/// Ranges with no more than this between them are read at once.
pub const MERGED_GAP: u64 = 64 << 10;

/// The bytes that a recipe asked for. Clones share them.
#[derive(Clone, Default)]
pub struct Fetched {
    /// Where each read began, and what it gave. They are in order.
    reads: Vec<(u64, Bytes)>,
}

/// Sets up the requests for ranges of a remote blob. It reads what the disk cache has of them.
pub fn download(blob: &Blob, mut ranges: Vec<Range<u64>>) -> Result<Download> {
    merge(&mut ranges, 0);
    for range in &ranges {
        blob.check_range(range.start, range.end - range.start)?;
    }
    let mut download = Download::default();
    let mut ranges = ranges.into_iter().peekable();
    let mut base = 0;
    for file in blob.parts() {
        let mut own = Vec::new();
        while let Some(range) = ranges.next_if(|range| range.start < base + file.len()) {
            file.check_range(range.start - base, range.end - range.start)?;
            own.push(range.start - base..range.end - base);
        }
        if let Some(object) = file.object() {
            download.add(object, base, own);
        }
        base += file.len();
    }
    Ok(download)
}

impl Fetched {
    /// Reads one range after the other.
    pub(crate) fn read(blob: &Blob, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        merge(&mut ranges, MERGED_GAP + 1);
        let mut reads = Vec::with_capacity(ranges.len());
        for range in ranges {
            reads.push((range.start, blob.read_range(range)?.into()));
        }
        Ok(Self { reads })
    }

    /// Finishes a download that has run, or needs no request.
    pub fn of(download: Download) -> Self {
        Self { reads: download.finish() }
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
