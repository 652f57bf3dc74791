//! Read plans, which a layout hands to the decoder: byte ranges, their codec, and where pixels go.
//!
//! Most regions need one plan. A region whose stored size is unbounded (a gzip stream or a redraw)
//! needs a sequence of plans, and [`ReadProgress`] carries the state from each to the next.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::codec::{Codec, Encoding};
use crate::gzipped::{Gzipped, InflatePass};
use crate::region::{Cells, Region};
use crate::sound::StreamId;
use crate::voxels::Storage;

/// The byte ranges to fetch and the way to decode them, for a region or the next step towards it.
// RENAME: ReadPlan
pub struct Recipe(pub(crate) Method);

// RENAME: PlanKind
pub enum Method {
    Chunks(Chunks),
    Redraw(Redraw),
    Voxels(Voxels),
    /// Inflates the next range of compressed bytes of a gzip file.
    Inflate(Arc<Gzipped>, Range<u64>),
    /// Calls a library (OpenSlide) that does its own I/O and writes the region's packed pixels.
    // RENAME: External
    Opaque(ExternalRead),
}

pub type ExternalRead = Box<dyn Fn(&mut [u8]) -> Result<()> + Send>;

impl Recipe {
    /// The byte ranges that must be fetched before the plan is decoded.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        match &self.0 {
            Method::Chunks(chunks) => chunks.ranges().collect(),
            Method::Redraw(redraw) => {
                let stored = redraw.steps.iter().filter_map(|step| match step {
                    Step::Stored(_, chunks) => Some(chunks),
                    _ => None,
                });
                stored.flat_map(Chunks::ranges).collect()
            }
            Method::Voxels(voxels) => (0..voxels.slices).map(|slice| voxels.range(slice)).collect(),
            Method::Inflate(_, input) => vec![input.clone()],
            Method::Opaque(_) => Vec::new(),
        }
    }

    /// For a gzip plan, the regions that the read inflates: those of the requested segment, and
    /// those of all other segments. `None` for other plans.
    // RENAME: inflated_regions
    pub fn inflated(
        &self,
        progress: &Progress,
    ) -> Option<(Vec<Region>, impl Iterator<Item = Region> + use<'_>)> {
        let Method::Inflate(file, _) = &self.0 else { return None };
        let pass = progress.pass.as_ref()?;
        Some((file.requested_regions(pass).collect(), file.other_regions(pass)))
    }

    /// Whether decoding the plan does no I/O and finishes the region, unless a hint proves wrong.
    // RENAME: is_single_step
    pub fn is_complete(&self) -> bool {
        matches!(self.0, Method::Chunks(_) | Method::Voxels(_))
    }
}

/// Identifies a chunk in error messages.
#[derive(Clone, Copy)]
// RENAME: ChunkLocation
pub struct Place {
    pub level: usize,
    pub cell: [u32; 3],
    pub is_strip: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_strip { "strip" } else { "tile" };
        write!(f, "level {}, {kind} ({}, {})", self.level, self.cell[0], self.cell[1])
    }
}

/// The container bytes that surround a codec's stream in its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Bare,
    /// The stream is split into fragments, each in a DICOM item.
    // RENAME: DicomItems
    Items,
    /// The stream is restart interval `number` of a JPEG, with the two bytes before it and the
    /// marker after it. The stream's tables hold a header that turns the interval into a complete
    /// JPEG.
    // RENAME: RestartInterval
    Interval {
        number: u64,
        is_last: bool,
    },
}

/// A rectangle of pixels that can be decoded on its own: usually a chunk, or one channel of one.
// RENAME: ChunkStream
pub struct Stream {
    pub bytes: Range<u64>,
    pub framing: Framing,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    /// The range of [`ChunkPlan::tables`] that holds this stream's JPEG tables.
    pub tables: Range<usize>,
    /// The position of the stream's first pixel, in the same coordinates as `region`.
    // RENAME: origin
    pub corner: [u32; 2],
    /// The width and height of the part of the stream that is inside the image, in stored pixels.
    pub visible: [u32; 2],
    /// The pixels to decode.
    // RENAME: region
    pub part: Region,
    /// The byte offset of the stream's samples within each target pixel.
    pub channel_offset: usize,
    pub id: StreamId,
    // RENAME: location
    pub place: Place,
}

/// A plan that decodes stored chunks.
#[derive(Default)]
// RENAME: ChunkPlan
pub struct Chunks {
    pub streams: Vec<Stream>,
    pub tables: Vec<u8>,
    /// The grid positions of chunks that the file omits.
    pub missing: Vec<[u32; 3]>,
    /// Whether the streams leave some samples unwritten, so that the target must be zeroed first.
    pub has_gaps: bool,
    /// Whether the streams' offsets are hints from an unverified table. If a hint is wrong, the
    /// layout falls back to searching the file.
    pub has_hints: bool,
}

impl Chunks {
    fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.streams.iter().map(|stream| stream.bytes.clone())
    }

    pub fn stored_bytes(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }
}

/// A plan that rebuilds chunks from a finer level, as a program for a stack of canvases.
// RENAME: RedrawPlan
pub struct Redraw {
    pub steps: Vec<Step>,
    pub channels: usize,
    /// Whether to write alpha to the target instead of colour.
    // RENAME: wants_alpha
    pub wants_opacity: bool,
    // RENAME: location
    pub place: Place,
}

/// What a redraw does with the canvas that it pops off the stack.
#[derive(Clone, Copy)]
// RENAME: PopAction
pub enum Use {
    /// Downscales the canvas by this factor, and adds it to the next canvas on the stack.
    Shrink(f64),
    /// Writes the canvas to the target, as the chunk at this grid position.
    Write([u32; 3]),
}

// RENAME: RedrawStep
pub enum Step {
    /// Pushes a transparent canvas.
    Blank(Region),
    /// Pushes a canvas decoded from part of a stored chunk.
    Stored(Region, Chunks),
    Pop(Use),
}

/// A plan that reads an uncompressed array: one run of whole rows from each of several slices.
#[derive(Clone)]
// RENAME: VoxelPlan
pub struct Voxels {
    /// The file offset of the first slice's run. Each later run is `slice_bytes` further on.
    pub start: u64,
    pub slice_bytes: u64,
    pub run_bytes: usize,
    pub slices: usize,
    pub storage: Storage,
}

impl Voxels {
    pub fn range(&self, slice: usize) -> Range<u64> {
        let start = self.start + slice as u64 * self.slice_bytes;
        start..start + self.run_bytes as u64
    }
}

/// The state of one region's read, carried from plan to plan. Each read starts from the default.
#[derive(Default)]
// RENAME: ReadProgress
pub struct Progress {
    /// Whether all of the region's pixels have been written to the target.
    pub is_done: bool,
    /// The grid positions of the region's chunks that the file omits. Their pixels are zero.
    pub missing: Vec<[u32; 3]>,
    /// The grid positions of chunks that are not fully opaque. [`Region::plane`] explains alpha.
    pub translucent: Vec<[u32; 3]>,
    /// Whether a stream was not at its hinted offset. See [`ChunkPlan::has_hints`].
    // RENAME: hints_failed
    pub(crate) doubts_hints: bool,
    /// The planner's stack of areas that a redraw has yet to finish.
    pub(crate) areas: Vec<Area>,
    pub(crate) canvases: Vec<Canvas>,
    pub(crate) pass: Option<Box<InflatePass>>,
}

/// A region whose chunks a redraw is still planning.
// RENAME: PendingArea
pub struct Area {
    pub region: Region,
    /// Downscale factor: pixels of this area per pixel of the canvas that it is added to.
    // RENAME: downscale
    pub step: f64,
    /// The grid positions of the chunks that remain to be planned.
    pub cells: Cells,
    /// What to do with the area's canvas once it is complete. `None` for the requested region.
    // RENAME: on_complete
    pub then: Option<Use>,
}

/// An image in which a redraw accumulates downscaled chunks.
pub struct Canvas {
    pub region: Region,
    /// For each pixel, its samples premultiplied by alpha, then alpha from 0 to 1. Empty while the
    /// whole canvas is transparent.
    pub values: Vec<f32>,
}
