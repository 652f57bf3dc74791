//! Notices a grid scan, whose chunks should be decoded whole at their first miss, and a little early.
//!
//! Patches of a grid follow each other along a row or a column, even when workers take turns.
//! Random patches almost never do.

use tilecache_protocol::mailbox::Pattern;
use tilecache_protocol::{ImageKind, TileKey};

use super::blocks::block_of;
use super::cutout::{Cutout, Extent};

/// Patches that still count as a scan after a jump to the next row, or the worker's next batch.
const CREDIT: u8 = 3;
/// The longest step, in patches.
const STRIDE: u64 = 32;
/// A row may guess one patch ahead for every so many in it and the row before. What is wasted past
/// the ends of rows is then at most a tenth.
const PATCHES_PER_GUESS: i64 = 20;
const MOST_GUESSES: i64 = 8;
/// A server is asked for so many tiles of a scan's row at once.
const ROW_TILES: i64 = 8;

/// What else will be wanted with a cutout's tiles.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub pattern: Pattern,
    row: Row,
}

/// The tiles of a row that are worth a server's request together.
#[derive(Clone, Copy)]
enum Row {
    Alone,
    /// The first column, and the last.
    Between(i64, i64),
    Onwards,
}

impl Outlook {
    /// For a caller that asks for all that it wants.
    pub const WHOLE_CHUNKS: Self = Self { pattern: Pattern::Scan, row: Row::Alone };

    /// See [`Request::beside`](tilecache_protocol::mailbox::Request::beside).
    pub fn beside(&self, key: &TileKey) -> [u8; 2] {
        let own = i64::from(key.position[0]);
        let (first, last) = match self.row {
            Row::Alone => return [0; 2],
            Row::Between(first, last) => (first, last),
            Row::Onwards => (own - own % ROW_TILES, own - own % ROW_TILES + ROW_TILES - 1),
        };
        [own - first, last - own].map(|tiles| tiles.clamp(0, u8::MAX.into()) as u8)
    }
}

/// The columns of tiles that the patches of a cutout's block may touch.
fn row_of_block(cutout: &Cutout) -> Row {
    let (number, side) = block_of(cutout, 0);
    let Extent { origin: [x, ..], shape: [width, ..] } = cutout.extent;
    let width = width as i64;
    let tile = i64::from(cutout.level().tile[0]);
    let (start, end) = (number * side, (number + 1) * side);
    // Patches that fit the tiles are taken to be a grid's, and so never to lie across blocks.
    let margin = if x % width == 0 && side % width == 0 { 0 } else { width / 2 };
    Row::Between((start - margin).div_euclid(tile), (end + margin - 1).div_euclid(tile))
}

#[derive(Default)]
pub struct ScanDetector {
    last: Option<(u64, u32, [i64; 3])>,
    credit: u8,
    /// The last step, and how often in a row it was taken.
    step: [i64; 2],
    streak: i64,
    /// The length of the last streak that ended.
    earlier: i64,
    /// How many of the patches after the last were guessed already.
    guessed: i64,
}

/// The step that leads to `cutout`, if a scan would take it.
fn step_to(cutout: &Cutout, last: Option<(u64, u32, [i64; 3])>) -> Option<[i64; 2]> {
    let Extent { origin, shape } = cutout.extent;
    let (image, level, from) = last?;
    let step = [0, 1].map(|axis| origin[axis] - from[axis]);
    let is_along = |axis: usize| {
        step[1 - axis] == 0
            && (1..=STRIDE * shape[axis] as u64).contains(&step[axis].unsigned_abs())
    };
    ((image, level) == (cutout.image.id(), cutout.level) && (is_along(0) || is_along(1)))
        .then_some(step)
}

impl ScanDetector {
    /// What `cutout` is part of, given the one after it if that is known.
    pub fn observe(&mut self, cutout: &Cutout, next: Option<&Cutout>) -> Outlook {
        let pattern = self.pattern(cutout, next);
        self.outlook(pattern, cutout, next)
    }

    /// That of the last `cutout` observed, if it is part of a `pattern`.
    pub fn outlook(&self, pattern: Pattern, cutout: &Cutout, next: Option<&Cutout>) -> Outlook {
        let is_gapless = |step: [i64; 2]| {
            let reach = cutout.extent.shape[0] as u64 + u64::from(cutout.level().tile[0]);
            step[1] == 0 && (1..=reach).contains(&step[0].unsigned_abs())
        };
        let step = || next.and_then(|next| step_to(next, self.last)).unwrap_or(self.step);
        let row = match pattern {
            Pattern::Random => Row::Alone,
            _ if !cutout.image.location().is_url() => Row::Alone,
            Pattern::Blocks => row_of_block(cutout),
            Pattern::Scan if is_gapless(step()) => Row::Onwards,
            Pattern::Scan => Row::Alone,
        };
        Outlook { pattern, row }
    }

    fn pattern(&mut self, cutout: &Cutout, next: Option<&Cutout>) -> Pattern {
        if cutout.in_blocks {
            return Pattern::Blocks;
        }
        if cutout.image.info().kind == ImageKind::Volume {
            return Pattern::Random;
        }
        let step = step_to(
            cutout,
            self.last.replace((cutout.image.id(), cutout.level, cutout.extent.origin)),
        );
        if step == Some(self.step) {
            self.streak += 1;
            self.guessed = (self.guessed - 1).max(0);
        } else if self.streak > 0 {
            self.earlier = std::mem::take(&mut self.streak);
            self.guessed = 0;
        }
        self.step = step.unwrap_or_default();
        let in_step = step.is_some() || next.is_some_and(|next| step_to(next, self.last).is_some());
        self.credit = if in_step { CREDIT } else { self.credit.saturating_sub(1) };
        if self.credit > 0 { Pattern::Scan } else { Pattern::Random }
    }

    /// Cutouts that will probably follow `last`, the last one observed. Each is given once, and
    /// several at a time, to save wake-ups.
    pub fn guess<'a>(&mut self, last: Cutout<'a>) -> impl Iterator<Item = Cutout<'a>> + use<'a> {
        // What OpenSlide paints comes in chunks of many patches, which the next rows need too.
        let patches_per_guess = if last.image.info().opacity { 1 } else { PATCHES_PER_GUESS };
        let earned = ((self.streak + self.earlier) / patches_per_guess).min(MOST_GUESSES);
        let known = self.guessed;
        if self.streak > 0 && known <= earned / 2 {
            self.guessed = earned;
        }
        let step = self.step;
        let mut cutout = last;
        (known + 1..=self.guessed).map(move |ahead| {
            for (axis, step) in step.into_iter().enumerate() {
                cutout.extent.origin[axis] = last.extent.origin[axis] + ahead * step;
            }
            cutout
        })
    }
}
