//! Fetches many byte ranges with few requests, by range coalescing.
//!
//! A download has three steps, so that no worker waits for a server and the async runtime never
//! waits for a disk. [`Download::add`] reads the disk cache on the caller's thread,
//! [`Download::run`] makes the requests on the runtime, and [`Download::finish`] writes the disk
//! cache on the caller's thread.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use tilecache_protocol::Result;

use crate::disk::CachedObject;
use crate::object::{MetadataPiece, Object};

/// Ranges less than this many bytes apart share a request. With larger gaps, a patch would fetch
/// more unwanted bytes than chunk bytes.
const COALESCE_GAP: u64 = 4 << 10;
/// If `COALESCE_GAP` leaves more requests than this, as for rows of uncompressed pixels, requests
/// cost more than bytes, and `WIDE_COALESCE_GAP` is used instead.
const WIDE_GAP_THRESHOLD: usize = 8;
const WIDE_COALESCE_GAP: u64 = 64 << 10;

/// Sorts `ranges`, drops empty ones, and coalesces those less than `distance` bytes apart.
pub fn coalesce(ranges: &mut Vec<Range<u64>>, distance: u64) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let is_near = next.start < previous.end.saturating_add(distance);
        if is_near {
            previous.end = previous.end.max(next.end);
        }
        is_near
    });
}

struct RangeRequest {
    object: Arc<Object>,
    /// The offset at which the object starts in the download's result.
    base: u64,
    span: Range<u64>,
    ranges: Vec<Range<u64>>,
    bytes: Bytes,
}

/// A set of byte ranges and metadata pieces that are fetched concurrently.
#[derive(Default)]
pub struct Download {
    fetched: Vec<(u64, Bytes)>,
    requests: Vec<RangeRequest>,
    pieces: Vec<MetadataPiece>,
}

impl Download {
    /// Creates a download of metadata pieces. After [`Self::finish`], reads find them in the cache.
    pub fn from_pieces(pieces: Vec<MetadataPiece>) -> Self {
        Self { pieces, ..Self::default() }
    }

    /// Adds ranges that lie within `object`, and at once reads those that are in the disk cache.
    /// `base` is added to their offsets in the result.
    pub fn add(&mut self, object: &Arc<Object>, base: u64, mut ranges: Vec<Range<u64>>) {
        coalesce(&mut ranges, 0);
        if let Some(cached) = &object.cached {
            self.take_from_disk(cached, base, &mut ranges);
        }
        let mut spans = ranges.clone();
        coalesce(&mut spans, COALESCE_GAP);
        if spans.len() > WIDE_GAP_THRESHOLD {
            coalesce(&mut spans, WIDE_COALESCE_GAP);
        }
        let mut ranges = ranges.into_iter().peekable();
        for span in spans {
            let inside =
                std::iter::from_fn(|| ranges.next_if(|range| range.end <= span.end)).collect();
            let span =
                object.cached.as_ref().map_or(span.clone(), |cached| cached.align_to_blocks(span));
            let object = object.clone();
            let request = RangeRequest { object, base, span, ranges: inside, bytes: Bytes::new() };
            self.requests.push(request);
        }
    }

    /// Reads what the disk cache has of `ranges`, and leaves the missing ones there. The cache
    /// usually has all of a row of adjacent chunks or none, so whole rows are tried first.
    fn take_from_disk(&mut self, cached: &CachedObject, base: u64, ranges: &mut Vec<Range<u64>>) {
        let mut rows = ranges.clone();
        coalesce(&mut rows, 1);
        let mut missing = Vec::new();
        let mut remaining = ranges.drain(..).peekable();
        for row in rows {
            let inside: Vec<_> =
                std::iter::from_fn(|| remaining.next_if(|range| range.end <= row.end)).collect();
            if let Some(bytes) = cached.get(row.clone()) {
                self.fetched.push((base + row.start, bytes));
                continue;
            }
            for range in inside {
                match if range == row { None } else { cached.get(range.clone()) } {
                    Some(bytes) => self.fetched.push((base + range.start, bytes)),
                    None => missing.push(range),
                }
            }
        }
        drop(remaining);
        *ranges = missing;
    }

    /// Whether everything came from the disk cache, so that no request is needed.
    pub fn is_complete(&self) -> bool {
        self.requests.is_empty() && self.pieces.is_empty()
    }

    /// Makes all of the download's requests concurrently.
    pub async fn run(mut self) -> Result<Self> {
        let requests = self.requests.iter_mut().map(|request| async {
            request.bytes = request.object.fetch(request.span.clone()).await?;
            Ok(())
        });
        let pieces = self.pieces.iter().map(MetadataPiece::fetch);
        try_join(try_join_all(requests), try_join_all(pieces)).await?;
        Ok(self)
    }

    /// Runs the download on the async runtime, and blocks until it is done.
    pub fn wait(self) -> Result<Self> {
        let first = self.requests.first().map(|request| &request.object);
        match first.or(self.pieces.first().map(MetadataPiece::object)) {
            Some(object) => object.network.clone().wait(self.run(), || Ok(())),
            None => Ok(self),
        }
    }

    /// Caches the fetched bytes, and returns each range's offset and bytes, sorted by offset.
    pub fn finish(mut self) -> Vec<(u64, Bytes)> {
        self.pieces.iter().for_each(MetadataPiece::add_to_caches);
        for RangeRequest { object, base, span, ranges, bytes } in self.requests {
            if let Some(cached) = &object.cached {
                cached.put(span.start, &bytes);
            }
            for range in ranges {
                let inside = (range.start - span.start) as usize..(range.end - span.start) as usize;
                self.fetched.push((base + range.start, bytes.slice(inside)));
            }
        }
        self.fetched.sort_unstable_by_key(|(start, _)| *start);
        self.fetched
    }
}
