//! An image put together from TIFF directories: levels, each with planes, each with channels.

use super::raster::Raster;
use crate::codec::{Chunk, Window};
use crate::error::unsupported;
use crate::reader::Piece;
use crate::{Fetched, Level, Pixels, Region, Result, SourceFile, Workspace, codec};

pub struct Pyramid {
    /// Each level's rasters: those of plane 0 in channel order, then those of plane 1, and so on.
    pub levels: Vec<Vec<Raster>>,
    pub planes: usize,
}

impl Pyramid {
    /// Checks that the rasters fit together. There is a level, and a raster for each plane.
    pub fn new(levels: Vec<Vec<Raster>>, planes: usize) -> Result<Self> {
        let base = &levels[0];
        for (number, level) in levels.iter().enumerate() {
            let shape = |raster: &Raster| (raster.size, raster.encoding.chunk);
            let alike = |raster: &Raster| {
                raster.has_pixels_like(&base[0]) && shape(raster) == shape(&level[0])
            };
            if level.len() != base.len() || !level.iter().all(alike) {
                return Err(unsupported!(
                    "the directories of level {number} differ in size, chunk shape, channels or sample type"
                ));
            }
        }
        Ok(Self { levels, planes })
    }

    /// A pyramid with one raster for each level.
    pub fn of(levels: Vec<Raster>) -> Result<Self> {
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
        for cell in region.cells(chunk_shape(&self.rasters(region)[0])) {
            let first = fetched.pieces.len();
            for (raster, layer) in self.streams(region) {
                let index = layer as u64 * raster.chunks()
                    + u64::from(cell[1]) * u64::from(raster.grid()[0])
                    + u64::from(cell[0]);
                raster
                    .fetch(file, index, fetched)
                    .map_err(|error| error.at(place(raster, region, cell)))?;
            }
            if fetched.pieces[first..].iter().all(|piece| piece.bytes.is_empty()) {
                fetched.missing.push(cell);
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

fn chunk_shape(raster: &Raster) -> [u32; 3] {
    [raster.encoding.chunk[0], raster.encoding.chunk[1], 1]
}

fn place(raster: &Raster, region: &Region, [column, row, _]: [u32; 3]) -> String {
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
fn paste(from: &Pixels, part: &Region, offset: usize, to: &mut Pixels) {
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
