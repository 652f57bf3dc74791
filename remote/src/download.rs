//! Gets many ranges with few requests.
//!
//! A download goes through three steps, so that no thread waits for a server, and the network's
//! threads never wait for a disk: it is set up, [`Download::run`] on those threads, and
//! [`Download::finish`]ed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use tilecache_protocol::Result;

use crate::object::{Object, Piece};

/// Ranges with no more than this between them share a request. Larger gaps would cost a patch more
/// bytes than its chunks have.
const SMALL_GAP: u64 = 4 << 10;
/// If that leaves more requests than a few, as for rows of plain pixels, they count for more than bytes.
const FEW_REQUESTS: usize = 8;
const LARGE_GAP: u64 = 64 << 10;

/// Sorts ranges, and joins those that are less than `distance` apart.
pub fn merge(ranges: &mut Vec<Range<u64>>, distance: u64) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, merged| {
        let is_near = next.start < merged.end.saturating_add(distance);
        if is_near {
            merged.end = merged.end.max(next.end);
        }
        is_near
    });
}

struct Request {
    object: Arc<Object>,
    /// What is added to the object's offsets in the result.
    base: u64,
    span: Range<u64>,
    wanted: Vec<Range<u64>>,
    bytes: Bytes,
}

/// Ranges and pieces that are wanted together.
#[derive(Default)]
pub struct Download {
    found: Vec<(u64, Bytes)>,
    requests: Vec<Request>,
    pieces: Vec<Piece>,
}

impl Download {
    /// One of pieces. Reads find them once it is finished.
    pub fn of_pieces(pieces: Vec<Piece>) -> Self {
        Self { pieces, ..Self::default() }
    }

    /// Adds ranges that lie inside an object, and reads those that the disk has. In the result, the
    /// object starts at `base`.
    pub fn add(&mut self, object: &Arc<Object>, base: u64, mut wanted: Vec<Range<u64>>) {
        merge(&mut wanted, 0);
        if let Some(kept) = &object.kept {
            self.take_from_disk(kept, base, &mut wanted);
        }
        let mut spans = wanted.clone();
        merge(&mut spans, SMALL_GAP);
        if spans.len() > FEW_REQUESTS {
            merge(&mut spans, LARGE_GAP);
        }
        let mut wanted = wanted.into_iter().peekable();
        for span in spans {
            let inside =
                std::iter::from_fn(|| wanted.next_if(|range| range.end <= span.end)).collect();
            let span = object.kept.as_ref().map_or(span.clone(), |kept| kept.in_blocks(span));
            let object = object.clone();
            self.requests.push(Request { object, base, span, wanted: inside, bytes: Bytes::new() });
        }
    }

    /// As a rule the disk has all of a row or none, so it is first asked for rows.
    fn take_from_disk(
        &mut self,
        kept: &crate::disk::Kept,
        base: u64,
        wanted: &mut Vec<Range<u64>>,
    ) {
        let mut rows = wanted.clone();
        merge(&mut rows, 1);
        let mut missing = Vec::new();
        let mut ranges = wanted.drain(..).peekable();
        for row in rows {
            let inside: Vec<_> =
                std::iter::from_fn(|| ranges.next_if(|range| range.end <= row.end)).collect();
            if let Some(bytes) = kept.get(row.clone()) {
                self.found.push((base + row.start, bytes));
                continue;
            }
            for range in inside {
                match if range == row { None } else { kept.get(range.clone()) } {
                    Some(bytes) => self.found.push((base + range.start, bytes)),
                    None => missing.push(range),
                }
            }
        }
        drop(ranges);
        *wanted = missing;
    }

    /// Whether it needs no request.
    pub fn is_complete(&self) -> bool {
        self.requests.is_empty() && self.pieces.is_empty()
    }

    /// Makes all its requests at once.
    pub async fn run(mut self) -> Result<Self> {
        let ranges = self.requests.iter_mut().map(|request| async {
            request.bytes = request.object.fetch(request.span.clone()).await?;
            Ok(())
        });
        try_join(try_join_all(ranges), try_join_all(self.pieces.iter().map(Piece::fetch))).await?;
        Ok(self)
    }

    /// Runs it, and waits for that.
    pub fn wait(self) -> Result<Self> {
        let first = self.requests.first().map(|request| &request.object);
        match first.or(self.pieces.first().map(Piece::object)) {
            Some(object) => object.network.clone().wait(self.run(), || Ok(())),
            None => Ok(self),
        }
    }

    /// Keeps what has come. Gives where each range starts and its bytes, in order.
    pub fn finish(mut self) -> Vec<(u64, Bytes)> {
        self.pieces.iter().for_each(Piece::keep);
        for Request { object, base, span, wanted, bytes } in self.requests {
            if let Some(kept) = &object.kept {
                kept.put(span.start, &bytes);
            }
            for range in wanted {
                let inside = (range.start - span.start) as usize..(range.end - span.start) as usize;
                self.found.push((base + range.start, bytes.slice(inside)));
            }
        }
        self.found.sort_unstable_by_key(|(start, _)| *start);
        self.found
    }
}
