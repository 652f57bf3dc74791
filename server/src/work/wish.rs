//! What clients wait for, and what the scheduler is told of it.

use std::array::from_fn;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use tilecache_formats::{Access, Grid, Region};
use tilecache_protocol::arena::Arena;
use tilecache_protocol::mailbox::{Pattern, Purpose, Request};
use tilecache_protocol::message::{Query, Question};
use tilecache_protocol::url::Url;
use tilecache_protocol::{ImageKind, TileKey, hash};

use crate::images::Image;
use crate::peers::Peer;
use crate::scheduler::{Class, Job, Needs, PeerId, Reach, RunId, Span, Wanted};
use crate::store::Stay;
use crate::units::Unit;

/// What is read to tell which file a path leads to.
const HEAD_BYTES: u32 = 4096;
/// About the memory that it takes to parse a file, and to decode a label or macro image.
const OPENING_BYTES: u32 = 256 << 10;
const ASSOCIATED_BYTES: u32 = 16 << 20;
/// A painted pixel is in OpenSlide's buffer, in the answer and in the outbox.
const PAINTED_PIXEL_BYTES: u32 = 12;

/// The most memory that a row of tiles may take which is fetched for one of them.
const ROW_BYTES: u64 = 8 << 20;

/// The longest side of a [`Stroke`].
const STROKE_SIDE: usize = 1024;

/// The device of all jobs for a URL.
fn host_of(path: &Path) -> Option<u64> {
    Url::of(path).map(|url| hash(url.origin))
}

/// What a job is for.
pub enum Wish {
    Tiles(Arc<Unit<Waiter>>),
    Call(Box<FileCall>),
}

impl Wanted for Wish {
    fn is_wanted(&self) -> bool {
        match self {
            Self::Tiles(unit) => unit.is_wanted(),
            Self::Call(_) => true,
        }
    }
}

/// An event on its way to the scheduler.
pub enum Submission {
    Job(PeerId, Class, Job<Wish>),
    Promotion(RunId),
}

pub struct Waiter {
    /// Weak, so that a job in stalled storage keeps no connection's memory.
    pub peer: Weak<Peer>,
    pub image: Arc<Image>,
    pub request: Request,
    /// The pixels of the request.
    pub region: Region,
    pub since: Instant,
    /// A job that it shared has failed, so it gets one for just its own pixels.
    pub is_alone: bool,
    /// Its bytes are on a server, and only a thread that waits can find them.
    pub must_wait: bool,
}

impl Wanted for Waiter {
    fn is_wanted(&self) -> bool {
        self.peer.strong_count() > 0
    }
}

impl Waiter {
    pub fn grid(&self) -> Grid {
        self.image.grid(&self.region)
    }

    /// How long its tile should stay.
    pub fn stay(&self) -> Stay {
        match (self.request.purpose, self.request.pattern) {
            (Purpose::Warm | Purpose::Prefetch, _) => Stay::Proven,
            (_, Pattern::Blocks) => Stay::OneRound,
            _ => Stay::Probation,
        }
    }

    /// What is decoded for it.
    pub fn widened(&self, arena: &Arena) -> Region {
        let grid = self.grid();
        let mut region = self.region;
        if self.is_alone {
            return region;
        }
        if let Some(row) = self.row() {
            region = self.without_cached_ends(row, arena);
        } else if self.request.pattern != Pattern::Random {
            region = region.aligned(grid.unit(), grid.size);
        } else if self.image.kind == ImageKind::Volume || arena.find(&self.request.key).is_some() {
            // A tile that is asked for again is likely to be asked for yet again.
            region = region.aligned(grid.tile(), grid.size);
        }
        grid.decoded_with(&region)
    }

    /// Its unit and those beside it that will be wanted soon, if they save requests to a server.
    fn row(&self) -> Option<Region> {
        if self.request.beside == [0; 2] || self.is_alone || !self.goes_away() {
            return None;
        }
        let grid = self.grid();
        let [left, right] = self.request.beside.map(|tiles| u32::from(tiles) * grid.tile()[0]);
        let mut row = self.region;
        row.start[0] = row.start[0].saturating_sub(left);
        row.end[0] = row.end[0].saturating_add(right).min(grid.size[0]);
        let row = row.aligned(grid.unit(), grid.size);
        let units = row.shape()[0].div_ceil(grid.unit()[0] as usize) as u64;
        (units * u64::from(grid.working_bytes) <= ROW_BYTES).then_some(row)
    }

    /// Rows of neighbouring blocks share their ends.
    fn without_cached_ends(&self, row: Region, arena: &Arena) -> Region {
        let grid = self.grid();
        let is_missing = |part: &Region| {
            let (key, rect) = self.image.tile_of(part);
            arena.covering(&key, &rect).is_none()
        };
        let parts = row.cells(grid.tile()).map(|position| row.within(position, grid.tile()));
        let missing = parts.filter(is_missing).fold(self.region, |all, part| all.union(&part));
        missing.aligned(grid.unit(), grid.size)
    }

    /// Whether its bytes can come from a server while it has no thread.
    pub fn goes_away(&self) -> bool {
        self.image.is_remote
            && !self.must_wait
            && matches!(self.grid().access, Access::Whole | Access::Cropped | Access::Direct)
    }

    pub fn class(&self) -> Class {
        if self.request.purpose.is_demand() { Class::Demand } else { Class::Prefetch }
    }

    /// The key of the unit that it may share with others.
    pub fn unit(&self) -> Option<TileKey> {
        let grid = self.grid();
        let shape = grid.unit();
        let plane = self.request.key.plane / grid.unit_planes() * grid.unit_planes();
        let start = self.row().unwrap_or(self.region).start;
        let position = from_fn(|axis| start[axis] / shape[axis]);
        (!self.is_alone).then_some(TileKey { position, plane, ..self.request.key })
    }

    pub fn needs(&self) -> Needs {
        let grid = self.grid();
        let host = self.image.is_remote.then(|| host_of(&self.image.path())).flatten();
        let mut reach = if host.is_some() { Reach::Waiting } else { Reach::Local };
        let mut units = 1;
        if self.goes_away() {
            let Region { level, is_halved, plane, start, end } = self.row().unwrap_or(self.region);
            let [width, height, depth] = grid.unit();
            let row = hash((level, is_halved, plane, start[1] / height, start[2] / depth));
            let span = Span { row, start: start[0] / width, end: end[0].div_ceil(width) };
            reach = Reach::Away(span);
            units = span.end - span.start;
        }
        Needs {
            file: self.image.id,
            device: host.unwrap_or(self.image.identity.device),
            reach,
            stored_bytes: grid.stored_bytes.saturating_mul(units),
            working_bytes: grid.working_bytes.saturating_mul(units),
            is_quick: grid.unit() == grid.tile()
                && matches!(grid.access, Access::Whole | Access::Cropped),
            goes_first: matches!(grid.access, Access::Streamed(_)),
        }
    }
}

/// Pieces of a patch that OpenSlide paints in one call, in the unit of the first. Its own tiles are
/// large and lie across ours, so a call for each piece would decode them several times.
pub struct Stroke {
    unit: TileKey,
    bounds: Region,
}

impl Stroke {
    /// The unit for a waiter. `last` is the stroke of the request before.
    pub fn unit_for(waiter: &Waiter, last: &mut Option<Self>) -> Option<TileKey> {
        let own = waiter.unit()?;
        if waiter.request.pattern != Pattern::Random || waiter.grid().access != Access::Painted {
            return Some(own);
        }
        let goes_on = |last: &Self| {
            last.unit.image == own.image
                && last.bounds.touches(&waiter.region)
                && last.bounds.union(&waiter.region).shape().iter().all(|&side| side <= STROKE_SIDE)
        };
        let Self { unit, bounds } =
            last.take().filter(goes_on).unwrap_or(Self { unit: own, bounds: waiter.region });
        *last = Some(Self { unit, bounds: bounds.union(&waiter.region) });
        Some(unit)
    }
}

/// A question about a file.
pub struct FileCall {
    pub peer: Weak<Peer>,
    pub ticket: u32,
    pub query: Query,
}

impl FileCall {
    pub fn path(&self) -> &Path {
        Path::new(&self.query.path)
    }

    pub fn needs(&self) -> Needs {
        let working_bytes = match self.query.question {
            Question::Associated(_) => ASSOCIATED_BYTES,
            Question::Paint { size: [width, height], .. } => {
                width.saturating_mul(height).saturating_mul(PAINTED_PIXEL_BYTES)
            }
            _ => OPENING_BYTES,
        };
        // Asking for the device could stall too, so the start of the path stands for it.
        let mount: PathBuf = self.path().components().take(3).collect();
        let host = host_of(self.path());
        Needs {
            file: hash(self.path()),
            device: host.unwrap_or_else(|| hash(mount)),
            reach: if host.is_some() { Reach::Waiting } else { Reach::Local },
            stored_bytes: HEAD_BYTES,
            working_bytes,
            is_quick: false,
            goes_first: false,
        }
    }
}
