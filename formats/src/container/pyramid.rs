//! An image put together from TIFF directories: levels, each with planes, each with channels.

use std::collections::BTreeMap;

use super::raster::Raster;
use crate::codec::{Chunk, Window};
use crate::error::unsupported;
use crate::reader::Piece;
use crate::{Error, Fetched, Level, Pixels, Region, Result, SourceFile, Workspace, codec};

const SAMPLE_BYTES: usize = 4 << 20;

pub struct Pyramid {
    /// Each level's rasters: those of plane 0 in channel order, then those of plane 1, and so on.
    pub levels: Vec<Vec<Raster>>,
    pub planes: usize,
    /// Why a level of a plane cannot be read. The level's first raster stands in for its own.
    faults: BTreeMap<(usize, usize), Error>,
}

impl Pyramid {
    /// Checks that the rasters fit together. There is a level, and a raster for each plane. A bad
    /// raster fails only the reads of its plane, which keeps its number, unless that is plane 0.
    pub fn new(found: Vec<Vec<Result<Raster>>>, planes: usize) -> Result<Self> {
        let count = found[0].len();
        let base = found[0][0].clone()?;
        let mut pyramid = Self { levels: Vec::new(), planes, faults: BTreeMap::new() };
        for (level, rasters) in found.into_iter().enumerate() {
            let at_level = |error: Error| error.at(format_args!("level {level}"));
            let first = rasters[0].clone().map_err(at_level)?;
            if rasters.len() != count || !first.has_pixels_like(&base) {
                return Err(at_level(unsupported!(
                    "its channels or sample type are not level 0's"
                )));
            }
            let mut kept = Vec::with_capacity(count);
            for (number, raster) in rasters.into_iter().enumerate() {
                let plane = number / (count / planes);
                match raster.and_then(|raster| matching(raster, &first)) {
                    Ok(raster) => kept.push(raster),
                    Err(error) if plane == 0 => return Err(at_level(error)),
                    Err(error) => {
                        let error = at_level(error.at(format_args!("plane {plane}")));
                        pyramid.faults.insert((level, plane), error);
                        kept.push(first.clone());
                    }
                }
            }
            pyramid.levels.push(kept);
        }
        Ok(pyramid)
    }

    /// A pyramid with one raster for each level.
    pub fn of(levels: impl IntoIterator<Item = Result<Raster>>) -> Result<Self> {
        Self::new(levels.into_iter().map(|raster| vec![raster]).collect(), 1)
    }

    pub fn base(&self) -> &Raster {
        &self.levels[0][0]
    }

    pub fn channels(&self) -> u32 {
        (self.levels[0].len() / self.planes) as u32 * self.base().channels
    }

    pub fn geometry(&self) -> Vec<Level> {
        let level = |rasters: &Vec<Raster>| {
            let (raster, base) = (&rasters[0], self.base());
            let ratio = |axis: usize| f64::from(base.size[axis]) / f64::from(raster.size[axis]);
            Level {
                size: [raster.size[0], raster.size[1], 1],
                chunk: chunk_shape(raster),
                seams: raster.encoding.chunk,
                downsample: (ratio(1) + ratio(0)) / 2.0,
                crops: raster.codec.crops(),
            }
        };
        self.levels.iter().map(level).collect()
    }

    /// Whether both get the same pixels from the same bytes.
    pub fn is_same(&self, other: &Self) -> bool {
        let counts = |pyramid: &Self| (pyramid.levels.len(), pyramid.levels[0].len());
        let mut pairs = self.levels.iter().flatten().zip(other.levels.iter().flatten());
        counts(self) == counts(other) && pairs.all(|(ours, theirs)| ours.is_same(theirs))
    }

    /// The first raster of a level of a plane, unless that cannot be read.
    pub fn raster(&self, level: usize, plane: usize) -> Result<&Raster> {
        match self.faults.get(&(level, plane)) {
            Some(fault) => Err(fault.clone()),
            None => Ok(&self.rasters(&Region { level, plane, ..Region::default() })[0]),
        }
    }

    fn rasters(&self, region: &Region) -> &[Raster] {
        let level = &self.levels[region.level];
        let per_plane = level.len() / self.planes;
        &level[region.plane * per_plane..][..per_plane]
    }

    /// The streams of one chunk, in channel order: each one's raster and layer.
    fn streams(&self, region: &Region) -> impl Iterator<Item = (&Raster, usize)> {
        self.rasters(region)
            .iter()
            .flat_map(|raster| (0..raster.layers()).map(move |layer| (raster, layer)))
    }

    pub fn fetch(&self, file: &SourceFile, region: &Region, fetched: &mut Fetched) -> Result<()> {
        for cell in region.cells(chunk_shape(self.raster(region.level, region.plane)?)) {
            let first = fetched.pieces.len();
            for (raster, layer) in self.streams(region) {
                raster
                    .fetch(file, raster.index(layer, [cell[0], cell[1]]), fetched)
                    .map_err(|error| error.at(place(raster, region, cell)))?;
            }
            if fetched.pieces[first..].iter().all(|piece| piece.bytes.is_empty()) {
                fetched.missing.push(cell);
            }
        }
        Ok(())
    }

    /// The pixels of a region that starts at a level's corner, for a look at them while opening.
    /// `None` if that takes too much, or if any are missing or damaged.
    pub fn sample(&self, file: &SourceFile, level: usize, size: [u32; 2]) -> Option<Vec<u8>> {
        let region = Region { level, end: [size[0], size[1], 1], ..Region::default() };
        let pixel_bytes = self.channels() as usize * self.base().encoding.sample.bytes;
        let bytes =
            |region: Region| region.shape().into_iter().try_fold(pixel_bytes, usize::checked_mul);
        if bytes(region.aligned(chunk_shape(&self.levels[level][0]), [u32::MAX; 3]))? > SAMPLE_BYTES
        {
            return None;
        }
        let mut fetched = Fetched::default();
        self.fetch(file, &region, &mut fetched).ok().filter(|()| fetched.missing.is_empty())?;
        let mut work = Workspace::default();
        self.decode(&region, &fetched, &mut work).ok()?;
        let mut pixels = vec![0; bytes(region)?];
        work.pixels.copy_to(&region, &mut pixels);
        Some(pixels)
    }

    /// Fails if a chunk of the region has an offset and no bytes.
    pub fn check_missing(&self, file: &SourceFile, region: &Region) -> Result<()> {
        for cell in region.cells(chunk_shape(self.raster(region.level, region.plane)?)) {
            for (raster, layer) in self.streams(region) {
                raster
                    .check_missing(file, raster.index(layer, [cell[0], cell[1]]))
                    .map_err(|error| error.at(place(raster, region, cell)))?;
            }
        }
        Ok(())
    }

    pub fn decode(&self, region: &Region, fetched: &Fetched, work: &mut Workspace) -> Result<()> {
        let shape = chunk_shape(&self.rasters(region)[0]);
        let direct = matches!(&fetched.pieces[..], [piece] if !piece.bytes.is_empty());
        if !direct {
            let pixel_bytes = self.channels() as usize * self.base().encoding.sample.bytes;
            work.pixels.reshape(region, pixel_bytes).fill(0);
        }
        let mut pieces = fetched.pieces.iter();
        for cell in region.cells(shape) {
            let (part, mut channel_offset) = (region.within(cell, shape), 0);
            for ((raster, _), piece) in self.streams(region).zip(&mut pieces) {
                if !piece.bytes.is_empty() {
                    let target = if direct { &mut work.pixels } else { &mut work.part };
                    decode_piece(raster, &part, piece, fetched, &mut work.codecs, target)
                        .map_err(|error| error.at(place(raster, region, cell)))?;
                    if !direct {
                        paste(&work.part, &part, channel_offset, &mut work.pixels);
                    }
                }
                channel_offset += raster.encoding.pixel_bytes();
            }
        }
        Ok(())
    }
}

/// Refuses a raster that cannot share a level with `first`.
fn matching(raster: Raster, first: &Raster) -> Result<Raster> {
    let shape = |raster: &Raster| (raster.size, raster.encoding.chunk);
    if !raster.has_pixels_like(first) || shape(&raster) != shape(first) {
        return Err(unsupported!(
            "its directories differ in size, chunk shape, channels or sample type"
        ));
    }
    Ok(raster)
}

pub fn chunk_shape(raster: &Raster) -> [u32; 3] {
    [raster.encoding.chunk[0], raster.encoding.chunk[1], 1]
}

pub fn place(raster: &Raster, region: &Region, [column, row, _]: [u32; 3]) -> String {
    let kind = if raster.tiled { "tile" } else { "strip" };
    format!("level {}, {kind} ({column}, {row})", region.level)
}

/// Decodes at least `part`, which lies in one chunk, into `out`.
fn decode_piece(
    raster: &Raster,
    part: &Region,
    piece: &Piece,
    fetched: &Fetched,
    state: &mut codec::State,
    out: &mut Pixels,
) -> Result<()> {
    let [width, height] = raster.encoding.chunk;
    let [x, y] = [part.start[0] / width * width, part.start[1] / height * height];
    let chunk = Chunk {
        bytes: &fetched.bytes[piece.bytes.clone()],
        tables: &fetched.bytes[piece.tables.clone()],
        encoding: &raster.encoding,
        visible: [width.min(raster.size[0] - x), height.min(raster.size[1] - y)],
        want: Window {
            left: part.start[0] - x,
            top: part.start[1] - y,
            right: part.end[0] - x,
            bottom: part.end[1] - y,
        },
        sound: piece.stream.is_sound(),
    };
    let got = raster.codec.decode(&chunk, state, &mut out.bytes)?;
    piece.stream.mark_sound();
    out.region = Region {
        start: [x + got.left, y + got.top, 0],
        end: [x + got.right, y + got.bottom, 1],
        ..*part
    };
    out.pixel_bytes = raster.encoding.pixel_bytes();
    Ok(())
}

/// Copies `part` of `from` into the channels of `to` that start `offset` bytes into each pixel.
pub fn paste(from: &Pixels, part: &Region, offset: usize, to: &mut Pixels) {
    fn scatter<const N: usize>(source: &[u8], target: &mut [u8], stride: usize) {
        for (sample, pixel) in source.as_chunks::<N>().0.iter().zip(target.chunks_mut(stride)) {
            pixel[..N].copy_from_slice(sample);
        }
    }
    let (size, stride) = (from.pixel_bytes, to.pixel_bytes);
    for (source, target) in from.rows(part).zip(to.rows(part)) {
        let (source, target) = (&from.bytes[source], &mut to.bytes[target][offset..]);
        match size {
            _ if size == stride => target.copy_from_slice(source),
            1 => scatter::<1>(source, target, stride),
            2 => scatter::<2>(source, target, stride),
            _ => source
                .chunks(size)
                .zip(target.chunks_mut(stride))
                .for_each(|(s, t)| t[..size].copy_from_slice(s)),
        }
    }
}
