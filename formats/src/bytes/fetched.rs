//! Fetches byte ranges of a blob into memory.

use std::ops::Range;

use ::bytes::Bytes;
use tilecache_remote::{Download, coalesce};

use super::blob::Blob;
use crate::Result;

/// Local reads that are at most this many bytes apart are coalesced into one.
pub const MAX_COALESCE_GAP: u64 = 64 << 10;

/// The bytes that were fetched for one or more read plans. Clones share the buffers.
#[derive(Clone, Default)]
pub struct FetchedBytes {
    /// The file offset and bytes of each read, sorted by offset.
    reads: Vec<(u64, Bytes)>,
}

/// Prepares the requests for ranges of a remote blob, and reads any that the disk cache holds.
pub fn download(blob: &Blob, mut ranges: Vec<Range<u64>>) -> Result<Download> {
    coalesce(&mut ranges, 0);
    for range in &ranges {
        blob.check_range(range.start, range.end - range.start)?;
    }
    let mut download = Download::default();
    let mut ranges = ranges.into_iter().peekable();
    let mut base = 0;
    for file in blob.members_or_self() {
        let mut file_ranges = Vec::new();
        while let Some(range) = ranges.next_if(|range| range.start < base + file.len()) {
            file.check_range(range.start - base, range.end - range.start)?;
            file_ranges.push(range.start - base..range.end - base);
        }
        if let Some(object) = file.object() {
            download.add(object, base, file_ranges);
        }
        base += file.len();
    }
    Ok(download)
}

impl FetchedBytes {
    pub(crate) fn read(blob: &Blob, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        coalesce(&mut ranges, MAX_COALESCE_GAP + 1);
        let mut reads = Vec::with_capacity(ranges.len());
        for range in ranges {
            reads.push((range.start, blob.read_range(range)?.into()));
        }
        Ok(Self { reads })
    }

    /// Takes the bytes of a download that has finished or needed no request.
    pub fn from_download(download: Download) -> Self {
        Self { reads: download.finish() }
    }

    /// The contiguous fetched bytes from `offset` onwards. Empty if `offset` was not fetched.
    pub(crate) fn starting_at(&self, offset: u64) -> &[u8] {
        let before = &self.reads[..self.reads.partition_point(|(start, _)| *start <= offset)];
        let rest = before.last().and_then(|(start, bytes)| bytes.get((offset - start) as usize..));
        rest.unwrap_or_default()
    }

    /// The bytes of `range`, which must have been fetched.
    pub(crate) fn get(&self, range: &Range<u64>) -> &[u8] {
        &self.starting_at(range.start)[..(range.end - range.start) as usize]
    }
}
