//! What a layout hands to a decoder: byte ranges, their codec, and where the pixels go.
//!
//! Most regions take one recipe. Those behind which there is no bound on the bytes take one after
//! the other, and [`Progress`] carries what each leaves for the next.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::codec::{Codec, Encoding};
use crate::gzipped::{Gzipped, Pass};
use crate::region::{Cells, Region};
use crate::sound::StreamId;
use crate::voxels::Storage;

/// How to get a region's pixels, or to get further with them.
pub struct Recipe(pub(crate) Method);

pub enum Method {
    Chunks(Chunks),
    Redraw(Redraw),
    Voxels(Voxels),
    /// The next bytes of a gzip file.
    Inflate(Arc<Gzipped>, Range<u64>),
    /// Writes the region's packed pixels, and reads what it likes.
    Opaque(Painter),
}

pub type Painter = Box<dyn Fn(&mut [u8]) -> Result<()> + Send>;

impl Recipe {
    /// The bytes that it needs.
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

    /// For a stream, all that its read inflates: the stretch that was asked for, and the rest.
    pub fn inflated(
        &self,
        progress: &Progress,
    ) -> Option<(Vec<Region>, impl Iterator<Item = Region> + use<'_>)> {
        let Method::Inflate(file, _) = &self.0 else { return None };
        let pass = progress.pass.as_ref()?;
        Some((file.own_regions(pass).collect(), file.other_regions(pass)))
    }

    /// Whether its decode never waits, and gives all of the region unless a hint was wrong.
    pub fn is_complete(&self) -> bool {
        matches!(self.0, Method::Chunks(_) | Method::Voxels(_))
    }
}

/// A chunk, as errors name it.
#[derive(Clone, Copy)]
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

/// What surrounds a stream in its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Bare,
    /// It is cut into DICOM items.
    Items,
    /// It is the restart interval of this number in a JPEG, with the two bytes before it and the
    /// marker after it. Its tables are a header that makes it a JPEG of its own.
    Interval {
        number: u64,
        is_last: bool,
    },
}

/// A rectangle of pixels that decodes by itself: as a rule, a chunk or one channel of it.
pub struct Stream {
    pub bytes: Range<u64>,
    pub framing: Framing,
    pub codec: &'static Codec,
    pub encoding: Encoding,
    /// Where in [`Chunks::tables`] its codec's tables are.
    pub tables: Range<usize>,
    /// Its first pixel, counted as those of `part` are.
    pub corner: [u32; 2],
    /// How many of its own pixels are inside the image, across and down.
    pub visible: [u32; 2],
    /// The pixels that are wanted.
    pub part: Region,
    /// How far into each pixel its samples go.
    pub channel_offset: usize,
    pub id: StreamId,
    pub place: Place,
}

/// Stored chunks.
#[derive(Default)]
pub struct Chunks {
    pub streams: Vec<Stream>,
    pub tables: Vec<u8>,
    /// The positions of the chunks that the file leaves out.
    pub missing: Vec<[u32; 3]>,
    /// Whether the streams leave any sample out.
    pub has_gaps: bool,
    /// A table gave the streams' places, and the layout has a slower way to find them.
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

/// Chunks that are drawn from finer ones: a program for a stack of pictures.
pub struct Redraw {
    pub steps: Vec<Step>,
    pub channels: usize,
    /// The target takes the opacity, not the colours.
    pub wants_opacity: bool,
    pub place: Place,
}

#[derive(Clone, Copy)]
pub enum Use {
    /// Adds it to the picture below, which is so many times coarser.
    Shrink(f64),
    /// Writes it to the target, as the chunk at this position.
    Write([u32; 3]),
}

pub enum Step {
    /// Pushes a transparent picture.
    Blank(Region),
    /// Pushes part of a stored chunk.
    Stored(Region, Chunks),
    Pop(Use),
}

/// Part of a plain array: from each of some slices, a run of whole rows.
#[derive(Clone)]
pub struct Voxels {
    /// The offset of the first run, the distance between them, and the size of each.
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

/// How far the read of one region has come. Each read starts with a new one.
#[derive(Default)]
pub struct Progress {
    /// Whether the target has all its pixels.
    pub is_done: bool,
    /// The positions of the region's chunks that the file leaves out. Their pixels are zero.
    pub missing: Vec<[u32; 3]>,
    /// The positions of its chunks that are not wholly opaque. See [`Region::plane`].
    pub translucent: Vec<[u32; 3]>,
    /// A stream was not where its hint said. See [`Chunks::has_hints`].
    pub(crate) doubts_hints: bool,
    /// A redraw's areas that are not yet planned to their end, and its stack.
    pub(crate) areas: Vec<Area>,
    pub(crate) pictures: Vec<Picture>,
    pub(crate) pass: Option<Box<Pass>>,
}

pub struct Area {
    pub region: Region,
    /// Its pixels across each of the picture that it is shrunk into.
    pub step: f64,
    /// Its chunks that are left.
    pub cells: Cells,
    /// What becomes of the picture that they make up. `None` for the region that is read.
    pub then: Option<Use>,
}

pub struct Picture {
    pub region: Region,
    /// For each pixel, its samples multiplied by its opacity, and then that, from 0 to 1. Empty
    /// while all is transparent.
    pub values: Vec<f32>,
}
