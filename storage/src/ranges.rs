//! Range coalescing: reads many byte ranges of one file with few requests.

use std::ops::Range;

use bytes::Bytes;
use tilecache_protocol::Result;

use crate::fetch::Fetch;

/// Ranges less than this many bytes apart share a request. With larger gaps, a patch would fetch
/// more unwanted bytes than chunk bytes.
const COALESCE_GAP: u64 = 4 << 10;
/// If [`COALESCE_GAP`] leaves more requests than this, as for rows of uncompressed pixels, requests
/// cost more than bytes, and [`MAX_COALESCE_GAP`] is used instead.
const WIDE_GAP_THRESHOLD: usize = 8;
/// The most unwanted bytes that a read fetches between two ranges.
pub const MAX_COALESCE_GAP: u64 = 64 << 10;

/// Sorts `ranges`, drops empty ones, and coalesces those less than `distance` bytes apart.
pub fn coalesce(mut ranges: Vec<Range<u64>>, distance: u64) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let is_near = next.start < previous.end.saturating_add(distance);
        if is_near {
            previous.end = previous.end.max(next.end);
        }
        is_near
    });
    ranges
}

/// The index of the span that contains `range`, among spans that [`coalesce`] made from it.
pub fn span_of(spans: &[Range<u64>], range: &Range<u64>) -> usize {
    spans.partition_point(|span| span.end < range.end)
}

/// The part of `bytes`, which were read from `span`, that belongs to `range`.
pub fn slice(bytes: &Bytes, span: &Range<u64>, range: &Range<u64>) -> Bytes {
    bytes.slice((range.start - span.start) as usize..(range.end - span.start) as usize)
}

/// Calls `read` for each span of nearby ranges, and gives each range its part of the result. Spans
/// that average `cheap_bytes` are each worth a request.
pub fn read_coalesced(
    ranges: Vec<Range<u64>>,
    cheap_bytes: u64,
    read: impl Fn(Range<u64>) -> Fetch<Bytes>,
) -> Fetch<Vec<Result<Bytes>>> {
    let mut spans = coalesce(ranges.clone(), COALESCE_GAP);
    let bytes: u64 = spans.iter().map(|span| span.end - span.start).sum();
    if spans.len() > WIDE_GAP_THRESHOLD && bytes / (spans.len() as u64) < cheap_bytes {
        spans = coalesce(spans, MAX_COALESCE_GAP);
    }
    Fetch::all(spans.iter().cloned().map(read)).map(move |results| {
        let part = |range: &Range<u64>| {
            if range.is_empty() {
                return Ok(Bytes::new());
            }
            let at = span_of(&spans, range);
            Ok(slice(results[at].as_ref().map_err(Clone::clone)?, &spans[at], range))
        };
        ranges.iter().map(part).collect()
    })
}
