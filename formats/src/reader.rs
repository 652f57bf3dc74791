//! What every format implements, and the buffers that a read passes through.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::sound::Stream;
use crate::{Description, Error, ErrorKind, Region, Result, Sample, SourceFile, codec};

/// Buffers larger than this are freed after use, so that one odd file does not cost for ever.
const KEPT_BYTES: usize = 4 << 20;

/// A parsed file. Regions that it gets are inside the image.
pub trait Reader: Send + Sync {
    fn description(&self) -> &Description;

    /// Does the waiting for storage.
    fn fetch(&self, file: &SourceFile, region: &Region, fetched: &mut Fetched) -> Result<()>;

    /// Leaves at least `region` in the workspace's pixels.
    fn decode(
        &self,
        file: &SourceFile,
        region: &Region,
        fetched: &Fetched,
        work: &mut Workspace,
    ) -> Result<()>;

    /// Fails for a chunk that reads pass over as missing, but that looks lost, not left out.
    fn check_missing(&self, _file: &SourceFile, _region: &Region) -> Result<()> {
        Ok(())
    }

    /// Has OpenSlide paint RGBA pixels, from a level-0 position.
    fn paint(&self, _: &SourceFile, _: [i64; 2], _level: usize, _: [usize; 2]) -> Result<Vec<u8>> {
        Err(Error::new(ErrorKind::InvalidArgument, "it is not read through OpenSlide"))
    }

    /// Whether [`Region::plane`] may name a plane's opacity.
    fn has_opacity_planes(&self) -> bool {
        false
    }

    /// Roughly the memory that it keeps.
    fn weight(&self) -> usize;

    fn metadata(&self, _file: &SourceFile) -> Result<Metadata> {
        Ok(Metadata::default())
    }

    fn icc_profile(&self, _file: &SourceFile) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn associated(&self, _file: &SourceFile, name: &str) -> Result<Associated> {
        Err(no_associated(name))
    }
}

pub fn no_associated(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no associated image named {name:?}"))
}

/// A file's descriptive text.
#[derive(Default)]
pub struct Metadata {
    /// Properties, under OpenSlide's names.
    pub properties: BTreeMap<String, String>,
    /// The names of the associated images.
    pub associated: Vec<String>,
}

/// A decoded label, macro or thumbnail image.
pub struct Associated {
    /// Width and height.
    pub size: [u32; 2],
    /// Samples per pixel.
    pub channels: u32,
    /// The type of a sample.
    pub sample: Sample,
    /// Rows of interleaved samples.
    pub pixels: Vec<u8>,
}

/// One stored stream in [`Fetched::bytes`].
pub struct Piece {
    pub tables: Range<usize>,
    pub bytes: Range<usize>,
    pub stream: Stream,
}

/// The stored bytes behind a region. Reuse it, and reads allocate nothing.
#[derive(Default)]
pub struct Fetched {
    pub(crate) bytes: Vec<u8>,
    pub(crate) pieces: Vec<Piece>,
    /// Whether the region has a chunk that must be redrawn. Decoding then reads what it needs.
    pub(crate) redraw: bool,
    /// The positions of the region's chunks that the file leaves out. Their pixels are zero.
    pub missing: Vec<[u32; 3]>,
}

impl Fetched {
    /// Empties it for the next read.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.pieces.clear();
        self.missing.clear();
        self.redraw = false;
        // Many threads have one each. Shrinking in place would leave holes in the heap.
        if self.bytes.capacity() > KEPT_BYTES / 32 {
            self.bytes = Vec::new();
        }
    }

    /// Appends `count` bytes that `read` fills.
    pub(crate) fn append(
        &mut self,
        count: usize,
        read: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Range<usize>> {
        let start = self.bytes.len();
        self.bytes.resize(start + count, 0);
        read(&mut self.bytes[start..])?;
        Ok(start..start + count)
    }
}

/// Decoded pixels: interleaved samples, x fastest.
#[derive(Default)]
pub struct Pixels {
    pub(crate) bytes: Vec<u8>,
    /// What `bytes` holds. It can exceed what was asked for, and only that is sure to be right.
    pub(crate) region: Region,
    pub(crate) pixel_bytes: usize,
}

impl Pixels {
    /// Makes room for `region`, keeping whatever the buffer holds.
    pub(crate) fn reshape(&mut self, region: &Region, pixel_bytes: usize) -> &mut [u8] {
        (self.region, self.pixel_bytes) = (*region, pixel_bytes);
        codec::sized(&mut self.bytes, region.shape().iter().product::<usize>() * pixel_bytes)
    }

    /// Where each row of `part` lies in the buffer.
    pub(crate) fn rows(&self, part: &Region) -> impl Iterator<Item = Range<usize>> + use<> {
        let ([width, height, _], [columns, rows, slices]) = (self.region.shape(), part.shape());
        let [x, y, z] = [0, 1, 2].map(|axis| (part.start[axis] - self.region.start[axis]) as usize);
        let pixel = self.pixel_bytes;
        (z..z + slices).flat_map(move |z| {
            (y..y + rows).map(move |y| {
                let start = ((z * height + y) * width + x) * pixel;
                start..start + columns * pixel
            })
        })
    }

    /// Packs `part` of the decoded region into the start of `out`.
    pub fn copy_to(&self, part: &Region, out: &mut [u8]) {
        let targets = out.chunks_exact_mut(part.shape()[0] * self.pixel_bytes);
        self.rows(part)
            .zip(targets)
            .for_each(|(row, target)| target.copy_from_slice(&self.bytes[row]));
    }
}

/// A decoder's state and buffers. Reuse it, and reads allocate nothing.
#[derive(Default)]
pub struct Workspace {
    /// The result of the last decode.
    pub pixels: Pixels,
    /// The positions of its chunks that are not wholly opaque. See [`Region::plane`].
    pub translucent: Vec<[u32; 3]>,
    /// A chunk on its way into `pixels`.
    pub(crate) part: Pixels,
    pub(crate) codecs: codec::State,
}

impl Workspace {
    /// Frees buffers that an unusually large chunk left behind.
    pub fn trim(&mut self) {
        for buffer in [&mut self.pixels.bytes, &mut self.part.bytes, &mut self.codecs.scratch] {
            if buffer.capacity() > KEPT_BYTES {
                *buffer = Vec::new();
            }
        }
        self.codecs.jpeg.trim(KEPT_BYTES);
    }
}
