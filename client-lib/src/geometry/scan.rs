//! Detects grid scans, so that their chunks are decoded whole at the first miss, and read ahead.
//!
//! Consecutive patches of a grid share a row or a column, even when several workers divide the grid
//! between them. Random patches almost never do.

use tilecache_protocol::mailbox::{AccessPattern, Purpose, TileRequest};
use tilecache_protocol::{ImageKind, Rect, TileKey};

use super::blocks::block_of;
use super::region::{Extent, SourceRegion};

/// A scan ends after this many patches out of step, so it survives a jump to the next row or batch.
const SCAN_CREDIT: u8 = 3;
/// The longest step that counts as a scan, in patch sizes.
const MAX_STRIDE: u64 = 32;
/// Readahead grows by one patch for every `PATCHES_PER_READAHEAD` patches in this row and the last.
/// At most a tenth of the decoding is then wasted past the ends of rows.
const PATCHES_PER_READAHEAD: i64 = 20;
const MAX_READAHEAD_PATCHES: i64 = 8;
/// In a scan of a remote file, one request to the server fetches this many tiles of a row.
const ROW_TILES: i64 = 8;

/// Tells the daemon which other pixels will be needed soon after a source region's tiles.
#[derive(Clone, Copy)]
pub struct ReadaheadHint {
    pattern: AccessPattern,
    span: FetchSpan,
}

/// The tiles of a row that are worth fetching from a remote server in one request.
#[derive(Clone, Copy)]
enum FetchSpan {
    Single,
    /// The tile columns from the first to the last, inclusive.
    Columns(i64, i64),
    /// The aligned group of `ROW_TILES` columns that contains the tile.
    Aligned,
}

impl ReadaheadHint {
    /// Decode whole chunks, and fetch no neighbours. For callers that request every tile they need.
    pub const WHOLE_CHUNKS: Self = Self { pattern: AccessPattern::Scan, span: FetchSpan::Single };
    /// Decode only what is requested.
    pub const NONE: Self = Self { pattern: AccessPattern::Random, span: FetchSpan::Single };

    #[inline]
    pub fn request(&self, key: TileKey, rect: Rect, ticket: u32, purpose: Purpose) -> TileRequest {
        let column = i64::from(key.position[0]);
        let (first, last) = match self.span {
            FetchSpan::Single => (column, column),
            FetchSpan::Columns(first, last) => (first, last),
            FetchSpan::Aligned => {
                let first = column - column % ROW_TILES;
                (first, first + ROW_TILES - 1)
            }
        };
        let neighbours = [column - first, last - column].map(|n| n.clamp(0, u8::MAX.into()) as u8);
        TileRequest { key, rect, ticket, purpose, pattern: self.pattern, neighbours }
    }
}

/// The tile columns that any patch in a source region's block may touch.
fn block_columns(region: &SourceRegion) -> FetchSpan {
    let (number, side) = block_of(region, 0);
    let Extent { origin: [x, ..], shape: [width, ..] } = region.extent;
    let width = width as i64;
    let tile = i64::from(region.level().tile[0]);
    let (start, end) = (number * side, (number + 1) * side);
    // Patches that align with the blocks are assumed to form a grid, which never crosses a block.
    let margin = if x % width == 0 && side % width == 0 { 0 } else { width / 2 };
    FetchSpan::Columns((start - margin).div_euclid(tile), (end + margin - 1).div_euclid(tile))
}

#[derive(Default)]
pub struct ScanDetector {
    /// The image id, level and origin of the last source region.
    last: Option<(u64, u32, [i64; 3])>,
    credit: u8,
    /// The last step between patches in pixels, and how many times in succession it has repeated.
    step: [i64; 2],
    streak: i64,
    previous_streak: i64,
    /// How many patches beyond the last observed one have already been read ahead.
    read_ahead: i64,
}

/// Returns the step from `last` to `region`, if it is short and along a row or a column.
fn step_to(region: &SourceRegion, last: Option<(u64, u32, [i64; 3])>) -> Option<[i64; 2]> {
    let Extent { origin, shape } = region.extent;
    let (image, level, from) = last?;
    let step = [0, 1].map(|axis| origin[axis] - from[axis]);
    let is_along = |axis: usize| {
        step[1 - axis] == 0
            && (1..=MAX_STRIDE * shape[axis] as u64).contains(&step[axis].unsigned_abs())
    };
    ((image, level) == (region.image.id(), region.level) && (is_along(0) || is_along(1)))
        .then_some(step)
}

impl ScanDetector {
    /// Records a read of `region`, and returns its hint. `next` is the following read, if known.
    pub fn observe(&mut self, region: &SourceRegion, next: Option<&SourceRegion>) -> ReadaheadHint {
        // Random crops would hide that their patches form a scan.
        let (region, next) = (region.whole(), next.map(SourceRegion::whole));
        let pattern = self.pattern(&region, next.as_ref());
        self.hint(pattern, &region, next.as_ref())
    }

    /// The hint for `region`, which must be the last one observed, given its access `pattern`.
    pub fn hint(
        &self,
        pattern: AccessPattern,
        region: &SourceRegion,
        next: Option<&SourceRegion>,
    ) -> ReadaheadHint {
        let is_gapless = |step: [i64; 2]| {
            let reach = region.extent.shape[0] as u64 + u64::from(region.level().tile[0]);
            step[1] == 0 && (1..=reach).contains(&step[0].unsigned_abs())
        };
        let step = || next.and_then(|next| step_to(next, self.last)).unwrap_or(self.step);
        let span = match pattern {
            AccessPattern::Random => FetchSpan::Single,
            _ if !region.image.location().is_url() => FetchSpan::Single,
            AccessPattern::Blocks => block_columns(region),
            AccessPattern::Scan if is_gapless(step()) => FetchSpan::Aligned,
            AccessPattern::Scan => FetchSpan::Single,
        };
        ReadaheadHint { pattern, span }
    }

    fn pattern(&mut self, region: &SourceRegion, next: Option<&SourceRegion>) -> AccessPattern {
        if region.in_blocks {
            return AccessPattern::Blocks;
        }
        if region.image.info().kind == ImageKind::Volume {
            return AccessPattern::Random;
        }
        let previous = self.last.replace((region.image.id(), region.level, region.extent.origin));
        let step = step_to(region, previous);
        if step == Some(self.step) {
            self.streak += 1;
            self.read_ahead = (self.read_ahead - 1).max(0);
        } else if self.streak > 0 {
            self.previous_streak = std::mem::take(&mut self.streak);
            self.read_ahead = 0;
        }
        self.step = step.unwrap_or_default();
        let in_step = step.is_some() || next.is_some_and(|next| step_to(next, self.last).is_some());
        self.credit = if in_step { SCAN_CREDIT } else { self.credit.saturating_sub(1) };
        if self.credit > 0 { AccessPattern::Scan } else { AccessPattern::Random }
    }

    /// Predicts the source regions that follow `last`, the last one observed. Each is returned only
    /// once, and they come in groups, so that the daemon is woken less often.
    pub fn readahead<'a>(
        &mut self,
        last: SourceRegion<'a>,
    ) -> impl Iterator<Item = SourceRegion<'a>> + use<'a> {
        // Read further ahead with OpenSlide: its chunks span many patches and serve later rows too.
        let divisor =
            if last.image.is_read_through_openslide() { 1 } else { PATCHES_PER_READAHEAD };
        let depth = ((self.streak + self.previous_streak) / divisor).min(MAX_READAHEAD_PATCHES);
        let already_sent = self.read_ahead;
        if self.streak > 0 && already_sent <= depth / 2 {
            self.read_ahead = depth;
        }
        let step = self.step;
        let mut region = last;
        (already_sent + 1..=self.read_ahead).map(move |ahead| {
            for (axis, step) in step.into_iter().enumerate() {
                region.extent.origin[axis] = last.extent.origin[axis] + ahead * step;
            }
            region
        })
    }
}
