//! Read plans, which a layout hands to the decoder: byte ranges, their codec, and where pixels go.
//!
//! Most regions need one plan. A region whose stored size is unbounded (a gzip stream or a redraw)
//! needs a sequence of plans, and [`ReadProgress`] carries the state from each to the next.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tilecache_storage::{Extent, FetchedExtent, read_extents};

use crate::byte_order::ByteOrder;
use crate::codec::chain::{Chain, Excerpt};
use crate::codec::{Codec, Encoding};
use crate::gzip_volume::{GzipVolume, InflatePass};
use crate::placement::Placement;
use crate::region::{Cells, Region};
use crate::voxels::ArrayStorage;
use crate::{Error, Result, SampleType, Target, VoxelRows};

/// The byte ranges to fetch and the way to decode them, for a region or the next step towards it.
pub struct ReadPlan(pub(crate) PlanKind);

pub enum PlanKind {
    Chunks(ChunkPlan),
    Redraw(RedrawPlan),
    Composite(CompositePlan),
    Blocks(BlockPlan),
    Voxels(VoxelPlan),
    /// Inflates the next range of compressed bytes of a gzip file.
    Inflate(Arc<GzipVolume>, Extent),
    /// Calls a library (OpenSlide) that does its own I/O and writes the region's packed pixels.
    External(ExternalRead),
}

pub type ExternalRead = Box<dyn Fn(&mut [u8]) -> Result<()> + Send>;

/// The stored bytes of each of a read plan's extents, in the plan's order.
pub struct FetchedBytes(pub(crate) Vec<FetchedExtent>);

impl ReadPlan {
    /// Each extent that the plan needs, with the chunk that it belongs to, in the order of decoding.
    fn located_extents(&self) -> Box<dyn Iterator<Item = (&Extent, Option<ChunkLocation>)> + '_> {
        fn located(stream: &ChunkStream) -> (&Extent, Option<ChunkLocation>) {
            (&stream.extent, Some(stream.location))
        }
        match &self.0 {
            PlanKind::Chunks(chunks) => Box::new(chunks.streams.iter().map(located)),
            PlanKind::Redraw(redraw) => {
                let stored = redraw.steps.iter().filter_map(|step| match step {
                    RedrawStep::Stored(_, chunks) => Some(&chunks.streams),
                    _ => None,
                });
                Box::new(stored.flatten().map(located))
            }
            PlanKind::Composite(composite) => {
                Box::new(composite.chunks.iter().filter(|_| !composite.wants_alpha).map(located))
            }
            PlanKind::Blocks(plan) => Box::new(
                plan.blocks
                    .iter()
                    .filter_map(|block| Some((block.extent.as_ref()?, Some(block.location)))),
            ),
            PlanKind::Voxels(voxels) => Box::new(voxels.runs.iter().map(|run| (run, None))),
            PlanKind::Inflate(_, input) => Box::new([(input, None)].into_iter()),
            PlanKind::External(_) => Box::new(std::iter::empty()),
        }
    }

    pub(crate) fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.located_extents().map(|(extent, _)| extent)
    }

    /// Collects the results of reading [`Self::extents`]. An error names its chunk.
    pub(crate) fn pair_with(&self, results: Vec<Result<FetchedExtent>>) -> Result<FetchedBytes> {
        let locate = |((_, location), result): ((_, Option<ChunkLocation>), Result<_>)| {
            result.map_err(|error| location.into_iter().fold(error, Error::at))
        };
        self.located_extents().zip(results).map(locate).collect::<Result<_>>().map(FetchedBytes)
    }

    /// Fetches the plan's bytes, and blocks until they arrive.
    pub(crate) fn fetch(&self) -> Result<FetchedBytes> {
        self.pair_with(read_extents(self.extents()).wait()?)
    }

    /// For a gzip plan, the regions that the read inflates: those of the requested segment, and
    /// those of all other segments. `None` for other plans.
    pub fn inflated_regions(
        &self,
        progress: &ReadProgress,
    ) -> Option<(Vec<Region>, impl Iterator<Item = Region> + use<'_>)> {
        let PlanKind::Inflate(file, _) = &self.0 else { return None };
        let pass = progress.pass.as_ref()?;
        Some((file.requested_regions(pass).collect(), file.other_regions(pass)))
    }

    /// Whether any part of the region can be decoded alone, at no more than its share of the cost.
    pub fn is_divisible(&self) -> bool {
        matches!(self.0, PlanKind::Voxels(_))
    }

    /// Decodes the part of a [divisible](Self::is_divisible) plan that `target` covers.
    pub fn decode_part(&self, fetched: &FetchedBytes, target: &mut Target) {
        if let PlanKind::Voxels(voxels) = &self.0 {
            voxels.copy_to(&fetched.0, target);
        }
    }

    /// Whether decoding the plan does no I/O and finishes the region, unless a hint proves wrong.
    pub fn is_single_step(&self) -> bool {
        !matches!(self.0, PlanKind::Redraw(_) | PlanKind::Inflate(..) | PlanKind::External(_))
    }
}

/// Identifies a chunk in error messages.
#[derive(Clone, Copy)]
pub struct ChunkLocation {
    pub level: usize,
    pub cell: [u32; 3],
    pub is_strip: bool,
}

impl fmt::Display for ChunkLocation {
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
    DicomItems,
    /// Restart interval `number` of a JPEG, with the two bytes before it and the marker after it.
    /// The stream's tables hold a header that turns the interval into a complete JPEG.
    RestartInterval {
        number: u64,
        is_last: bool,
    },
}

/// A rectangle of pixels that can be decoded on its own: usually a chunk, or one channel of one.
#[derive(Clone)]
pub struct ChunkStream {
    pub extent: Extent,
    pub framing: Framing,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    /// The range of [`ChunkPlan::tables`] that holds this stream's JPEG tables.
    pub tables: Range<usize>,
    /// The position of the stream's first pixel, in the same coordinates as `region`.
    pub origin: [u32; 2],
    /// The width and height of the part of the stream that is inside the image, in stored pixels.
    pub visible: [u32; 2],
    /// The pixels to decode.
    pub region: Region,
    /// The byte offset of the stream's samples within each target pixel.
    pub channel_offset: usize,
    pub location: ChunkLocation,
}

#[derive(Default)]
pub struct ChunkPlan {
    pub streams: Vec<ChunkStream>,
    pub tables: Vec<u8>,
    /// The grid positions of chunks that the file omits.
    pub missing: Vec<[u32; 3]>,
    /// Whether the streams leave some samples unwritten, so that the target must be zeroed first.
    pub has_gaps: bool,
    /// Whether the offsets come from an unverified table. If one is wrong, the file is searched.
    pub has_hints: bool,
}

impl ChunkPlan {
    pub fn stored_bytes(&self) -> u64 {
        self.streams.iter().map(|stream| stream.extent.max_bytes()).sum()
    }
}

/// A plan that rebuilds chunks from a finer level, as a program for a stack of canvases.
pub struct RedrawPlan {
    pub steps: Vec<RedrawStep>,
    pub channels: usize,
    /// Whether to write alpha to the target instead of colour.
    pub wants_alpha: bool,
    pub location: ChunkLocation,
}

/// What a redraw does with the canvas that it pops off the stack.
#[derive(Clone, Copy)]
pub enum PopAction {
    /// Downscales the canvas by this factor, and adds it to the next canvas on the stack.
    Shrink(f64),
    /// Writes the canvas to the target, as the chunk at this grid position.
    Write([u32; 3]),
}

pub enum RedrawStep {
    /// Pushes a transparent canvas.
    Blank(Region),
    /// Pushes a canvas decoded from part of a stored chunk.
    Stored(Region, ChunkPlan),
    Pop(PopAction),
}

/// A plan that blends parts of RGB chunks, which may overlap or lie between pixels.
pub struct CompositePlan {
    /// Each chunk's `region` is what its parts need, in the chunk's own pixels.
    pub chunks: Vec<ChunkStream>,
    /// The parts from the top down.
    pub parts: Vec<PlacedPart>,
    /// The shape of the level's regular chunks, for each of which transparency is reported.
    pub chunk: [u32; 3],
    /// Whether to write alpha to the target instead of colour. That needs no stored bytes.
    pub wants_alpha: bool,
}

pub struct PlacedPart {
    /// The index in [`CompositePlan::chunks`].
    pub chunk: usize,
    pub axes: [Placement; 2],
}

/// A plan that copies pixels out of the chunks of an n-dimensional array.
pub struct BlockPlan {
    pub format: BlockFormat,
    /// Together, the blocks have every sample of the region.
    pub blocks: Vec<Block>,
}

/// How an array's chunks are stored.
#[derive(Clone, Copy)]
pub struct BlockFormat {
    pub chain: Chain,
    /// The size of a decoded chunk.
    pub chunk_bytes: usize,
    pub sample: SampleType,
    pub order: ByteOrder,
    /// The distances in a chunk between neighbours along x, y and the channels, in samples.
    pub steps: [usize; 3],
    /// The stored bytes of each sample of an absent chunk.
    pub fill: [u8; 8],
}

/// What a region needs of one chunk of an array.
pub struct Block {
    /// `None` if the chunk is known to be absent.
    pub extent: Option<Extent>,
    /// What `extent` has of the chunk, unless it has all.
    pub excerpt: Option<Excerpt>,
    /// The bytes of the decoded chunk from the first sample of `region` to its last.
    pub needed: Range<usize>,
    /// The channels of the target that the block has.
    pub channels: Range<usize>,
    pub region: Region,
    pub location: ChunkLocation,
}

/// A plan that reads an uncompressed array: one run of whole rows from each of several slices.
pub struct VoxelPlan {
    pub region: Region,
    pub runs: Vec<Extent>,
    pub storage: ArrayStorage,
}

impl VoxelPlan {
    /// Copies the voxels that `target` covers from the fetched runs.
    pub fn copy_to(&self, fetched: &[FetchedExtent], target: &mut Target) {
        let slices = fetched.iter().map(FetchedExtent::as_slice).collect();
        VoxelRows::new(&self.storage, self.region, slices).copy_to(target);
    }
}

/// The state of one region's read, carried from plan to plan. Each read starts from the default.
#[derive(Default)]
pub struct ReadProgress {
    /// Whether all of the region's pixels have been written to the target.
    pub is_done: bool,
    /// The grid positions of the region's chunks that the file omits. Their pixels are zero.
    pub missing: Vec<[u32; 3]>,
    /// The grid positions of chunks that are not fully opaque. [`Region::plane`] explains alpha.
    pub translucent: Vec<[u32; 3]>,
    /// Whether a stream was not at its hinted offset. See [`ChunkPlan::has_hints`].
    pub(crate) hints_failed: bool,
    /// The planner's stack of areas that a redraw has yet to finish.
    pub(crate) areas: Vec<PendingArea>,
    pub(crate) canvases: Vec<Canvas>,
    pub(crate) pass: Option<Box<InflatePass>>,
}

/// A region whose chunks a redraw is still planning.
pub struct PendingArea {
    pub region: Region,
    /// Downscale factor: pixels of this area per pixel of the canvas that it is added to.
    pub downscale: f64,
    /// The grid positions of the chunks that remain to be planned.
    pub cells: Cells,
    /// What to do with the area's canvas once it is complete. `None` for the requested region.
    pub on_complete: Option<PopAction>,
}

/// An image in which a redraw accumulates downscaled chunks.
pub struct Canvas {
    pub region: Region,
    /// For each pixel, its samples premultiplied by alpha, then alpha from 0 to 1. Empty while the
    /// whole canvas is transparent.
    pub values: Vec<f32>,
}
