//! An image assembled from IFDs: a list of levels, each with planes, each with channels.

use std::collections::BTreeMap;
use std::ops::Range;

use tilecache_storage::Extent;

use super::raster::Raster;
use crate::description::{ReadCost, downsample};
use crate::error::unsupported;
use crate::layout::streams::{self, MAX_HEADER_BYTES, max_stored_bytes};
use crate::read_plan::{ChunkPlan, ChunkStream, Framing};
use crate::{Error, Level, Region, Result, Target, Workspace, limits};

/// The limit on the decoded bytes of the chunks behind one [`Pyramid::sample_region`].
const MAX_SAMPLE_BYTES: usize = 4 << 20;

pub struct Pyramid {
    /// Each level's rasters: plane 0's in channel order, then plane 1's, and so on.
    pub levels: Vec<Vec<Raster>>,
    pub planes: usize,
    /// The error for each (level, plane) that cannot be read. In `levels`, the level's first raster
    /// is a placeholder for the unreadable ones.
    errors: BTreeMap<(usize, usize), Error>,
}

impl Pyramid {
    /// Checks that the rasters fit together. `found` needs at least one level, with a raster for
    /// each plane. A bad raster in plane 0 is an error. In any other plane it fails only reads of
    /// that plane, so planes keep their numbers.
    pub fn new(found: Vec<Vec<Result<Raster>>>, planes: usize) -> Result<Self> {
        let count = found[0].len();
        let base = found[0][0].clone()?;
        let mut pyramid = Self { levels: Vec::new(), planes, errors: BTreeMap::new() };
        for (level, rasters) in found.into_iter().enumerate() {
            let at_level = |error: Error| error.at(format_args!("level {level}"));
            let first = rasters[0].clone().map_err(at_level)?;
            if rasters.len() != count || !first.has_same_pixel_type(&base) {
                let error = unsupported!("its channels or sample type differ from level 0's");
                return Err(at_level(error));
            }
            let mut checked = Vec::with_capacity(count);
            for (number, raster) in rasters.into_iter().enumerate() {
                let plane = number / (count / planes);
                match raster.and_then(|raster| check_matches(raster, &first)) {
                    Ok(raster) => checked.push(raster),
                    Err(error) if plane == 0 => return Err(at_level(error)),
                    Err(error) => {
                        let error = at_level(error.at(format_args!("plane {plane}")));
                        pyramid.errors.insert((level, plane), error);
                        checked.push(first.clone());
                    }
                }
            }
            pyramid.levels.push(checked);
        }
        Ok(pyramid)
    }

    pub fn single_plane(levels: impl IntoIterator<Item = Result<Raster>>) -> Result<Self> {
        Self::new(levels.into_iter().map(|raster| vec![raster]).collect(), 1)
    }

    pub fn base(&self) -> &Raster {
        &self.levels[0][0]
    }

    pub fn channels(&self) -> u32 {
        (self.levels[0].len() / self.planes) as u32 * self.base().channels
    }

    /// The number of channels in each stream, if that is the same throughout.
    pub fn stream_channels(&self) -> Option<u32> {
        let samples = self.base().encoding.samples;
        let mut rasters = self.levels.iter().flatten();
        rasters.all(|raster| raster.encoding.samples == samples).then_some(samples as u32)
    }

    pub fn geometry(&self) -> Vec<Level> {
        let level = |raster: &Raster| Level {
            size: [raster.size[0], raster.size[1], 1],
            chunk: raster.chunk(),
            tile: [0; 3],
            seams: raster.encoding.chunk,
            downsample: downsample(self.base().size, raster.size),
        };
        self.levels.iter().map(|rasters| level(&rasters[0])).collect()
    }

    pub fn pixel_bytes(&self) -> usize {
        self.channels() as usize * self.base().encoding.sample.bytes()
    }

    /// Each level's read cost, taken from its first compressed raster if it has one.
    pub fn costs(&self) -> Vec<ReadCost> {
        let cost = |rasters: &Vec<Raster>| {
            let first = rasters.iter().find(|raster| !raster.is_direct()).unwrap_or(&rasters[0]);
            let cost = first.codec.cost;
            let all_halve = rasters.iter().all(|raster| raster.codec.cost.halving == cost.halving);
            ReadCost { halving: cost.halving.filter(|_| all_halve), ..cost }
        };
        self.levels.iter().map(cost).collect()
    }

    /// Whether two pyramids decode the same bytes of the file to the same pixels.
    pub fn has_same_source(&self, other: &Self) -> bool {
        let counts = |pyramid: &Self| (pyramid.levels.len(), pyramid.levels[0].len());
        let mut pairs = self.levels.iter().flatten().zip(other.levels.iter().flatten());
        counts(self) == counts(other) && pairs.all(|(ours, theirs)| ours.has_same_source(theirs))
    }

    /// The first raster of a plane at a level, or the error that makes the plane unreadable there.
    pub fn raster(&self, level: usize, plane: usize) -> Result<&Raster> {
        match self.errors.get(&(level, plane)) {
            Some(error) => Err(error.clone()),
            None => Ok(&self.rasters(&Region { level, plane, ..Region::default() })[0]),
        }
    }

    fn rasters(&self, region: &Region) -> &[Raster] {
        let level = &self.levels[region.level];
        let per_plane = level.len() / self.planes;
        &level[region.plane * per_plane..][..per_plane]
    }

    /// The raster and sample plane of each stream that one chunk has for `channels`, in order.
    fn streams(
        &self,
        region: &Region,
        channels: &Range<u32>,
    ) -> impl Iterator<Item = (&Raster, usize)> {
        let rasters = self.rasters(region);
        channels.clone().filter_map(move |channel| {
            let raster = &rasters[(channel / rasters[0].channels) as usize];
            let sample = (channel % raster.channels) as usize;
            let samples = raster.encoding.samples;
            sample.is_multiple_of(samples).then_some((raster, sample / samples))
        })
    }

    /// Plans all channels of a region.
    pub fn plan(&self, region: &Region) -> Result<ChunkPlan> {
        self.plan_channels(region, 0..self.channels())
    }

    /// Plans some channels of a region, which must be those of whole streams.
    pub fn plan_channels(&self, region: &Region, channels: Range<u32>) -> Result<ChunkPlan> {
        let shape = region.scale_shape(self.raster(region.level, region.plane)?.chunk());
        let mut chunks = ChunkPlan::default();
        let mut tables = Vec::new();
        let mut stored_limit = 2 * MAX_HEADER_BYTES;
        let mut stored = 0;
        for cell in region.cells(shape) {
            let part = region.clip_to_cell(cell, shape);
            let before = chunks.streams.len();
            let mut channel_offset = 0;
            for (number, (raster, sample_plane)) in self.streams(region, &channels).enumerate() {
                let location = raster.location(region.level, cell);
                let mut add = || {
                    if !raster.contains(cell) {
                        chunks.has_gaps = true;
                        return Ok(());
                    }
                    if number == tables.len() {
                        tables.push(raster.read_jpeg_tables(&mut chunks.tables)?);
                    }
                    let bytes = raster.locate(raster.index(sample_plane, cell))?;
                    stored_limit += max_stored_bytes(&raster.encoding);
                    stored += bytes.end - bytes.start;
                    limits::check("the stored size in bytes", stored, stored_limit)?;
                    let stream = ChunkStream {
                        extent: Extent::Range(raster.file.clone(), bytes),
                        framing: Framing::Bare,
                        codec: raster.codec,
                        encoding: raster.encoding,
                        tables: tables[number].clone(),
                        origin: [0, 1].map(|axis| cell[axis] * shape[axis]),
                        visible: raster.encoding.visible_size(raster.size, cell),
                        region: part,
                        channel_offset,
                        location,
                    };
                    streams::add(stream, &mut chunks)
                };
                add().map_err(|error| error.at(location))?;
                channel_offset += raster.encoding.pixel_bytes();
            }
            if chunks.streams.len() == before {
                chunks.missing.push(cell);
            }
        }
        Ok(chunks)
    }

    /// Runs [`Self::sample_region`] on `size` level pixels at a level's top left corner.
    pub fn sample(&self, level: usize, size: [u32; 2]) -> Option<Vec<u8>> {
        self.sample_region(Region { level, end: [size[0], size[1], 1], ..Region::default() })
    }

    /// Decodes a region on this thread. `None` if it is too large, or any pixel is missing or bad.
    pub fn sample_region(&self, region: Region) -> Option<Vec<u8>> {
        let chunks = region.aligned(self.levels[region.level][0].chunk(), [u32::MAX; 3]);
        if chunks.pixels().checked_mul(self.pixel_bytes())? > MAX_SAMPLE_BYTES {
            return None;
        }
        let mut pixels = vec![0; region.pixels() * self.pixel_bytes()];
        let mut target = Target::new(&mut pixels, region, self.pixel_bytes());
        let plan = |_: &_| self.plan(&region);
        let read = streams::read(plan, &mut Workspace::default(), &mut target).ok()?;
        read.missing.is_empty().then_some(pixels)
    }

    pub fn check_missing(&self, region: &Region, channels: Range<u32>) -> Result<()> {
        for cell in region.cells(self.raster(region.level, region.plane)?.chunk()) {
            let streams =
                self.streams(region, &channels).filter(|(raster, _)| raster.contains(cell));
            for (raster, sample_plane) in streams {
                let checked = raster.check_missing(raster.index(sample_plane, cell));
                checked.map_err(|error| error.at(raster.location(region.level, cell)))?;
            }
        }
        Ok(())
    }
}

fn check_matches(raster: Raster, first: &Raster) -> Result<Raster> {
    let shape = |raster: &Raster| (raster.size, raster.encoding.chunk);
    if !raster.has_same_pixel_type(first) || shape(&raster) != shape(first) {
        return Err(unsupported!(
            "its directories differ in size, chunk shape, channels or sample type"
        ));
    }
    Ok(raster)
}
