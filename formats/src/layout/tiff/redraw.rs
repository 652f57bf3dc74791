//! Aperio scanners now and then leave out a chunk where there is tissue, and then write each coarser
//! chunk above it corrupt. Above level 0, both kinds are drawn again from the level below.
//!
//! There is no bound on how many chunks lie under one of a coarse level, so a recipe takes only some.

use std::ops::Range;

use super::pyramid::Pyramid;
use crate::error::unsupported;
use crate::recipe::{Area, Redraw, Step, Use};
use crate::{Blob, Level, Region, Result, SampleType};

/// A recipe ends once it has this many stored bytes, or steps.
const RECIPE_BYTES: u64 = 1 << 20;
const RECIPE_STEPS: usize = 1024;

/// Which chunks count as lying under a coarser one.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// Those whose pixels do.
    ByPixels,
    /// Those that OpenSlide was measured to take: as many as the ratio of the levels' chunk counts
    /// rounds to. That is off where a level has only a few chunks.
    ByCounts,
}

pub struct Redrawer<'a> {
    pub pyramid: &'a Pyramid,
    pub levels: &'a [Level],
    pub file: &'a Blob,
    pub spread: Spread,
}

impl Redrawer<'_> {
    /// Whether reading `region` takes more than decoding its own chunks.
    pub fn is_needed(&self, region: &Region) -> Result<bool> {
        let chunk = self.chunk(region);
        let cells = [0, 1]
            .map(|axis| region.start[axis] / chunk[axis]..region.end[axis].div_ceil(chunk[axis]));
        Ok(region.plane >= self.pyramid.planes
            || self.is_spoilt(region.level, region.plane, cells)?)
    }

    /// Whether any of these chunks must be redrawn.
    fn is_spoilt(&self, level: usize, plane: usize, mut cells: [Range<u32>; 2]) -> Result<bool> {
        if level == 0 {
            return Ok(false);
        }
        for level in (0..=level).rev() {
            let raster = self.pyramid.raster(level, plane)?;
            if raster.has_gap(self.file, &cells)? {
                // A level with no chunk at all has lost its table. The levels above it are sound.
                return Ok(!raster.is_empty(self.file)?);
            }
            if level > 0 {
                cells = [0, 1].map(|axis| self.under(level, axis, &cells[axis]));
            }
        }
        Ok(false)
    }

    /// The columns or rows of the next finer level that lie under these.
    fn under(&self, level: usize, axis: usize, cells: &Range<u32>) -> Range<u32> {
        let [below, own] = [level - 1, level].map(|level| &self.pyramid.levels[level][0]);
        let count = f64::from(below.grid()[axis]);
        let ratio = match self.spread {
            Spread::ByCounts => (count / f64::from(own.grid()[axis])).round().max(1.0),
            Spread::ByPixels => {
                let sides = [own, below].map(|raster| f64::from(raster.encoding.chunk[axis]));
                self.step(level) * sides[0] / sides[1]
            }
        };
        // Downsamples are a hair off whole numbers, and such a sliver is no overlap.
        let sliver = ratio.min(1.0) / 4.0;
        let start = (f64::from(cells.start) * ratio + sliver).floor().min(count);
        let end = (f64::from(cells.end) * ratio - sliver).ceil().clamp(start, count);
        start as u32..end as u32
    }

    /// Pixels of the next finer level for each of this one.
    fn step(&self, level: usize) -> f64 {
        self.levels[level].downsample / self.levels[level - 1].downsample
    }

    /// The next steps towards `region`. `areas` is empty before the first and after the last.
    pub fn plan(&self, region: &Region, areas: &mut Vec<Area>) -> Result<Redraw> {
        let wants_opacity = region.plane >= self.pyramid.planes;
        let region = Region { plane: region.plane % self.pyramid.planes, ..*region };
        let raster = self.pyramid.raster(region.level, region.plane)?;
        if !matches!(raster.encoding.sample, SampleType::U8 | SampleType::U16) {
            return Err(unsupported!("only unsigned samples of 8 and 16 bits can be redrawn"));
        }
        if areas.is_empty() {
            areas.push(self.area(region, 1.0, None));
        }
        let [width, height, _] = self.chunk(&region);
        let place =
            raster.place(region.level, [region.start[0] / width, region.start[1] / height, 0]);
        let steps = self.steps(areas).map_err(|error| error.at(place))?;
        Ok(Redraw { steps, channels: self.pyramid.channels() as usize, wants_opacity, place })
    }

    fn chunk(&self, region: &Region) -> [u32; 3] {
        region.scaled(self.levels[region.level].chunk)
    }

    fn area(&self, region: Region, step: f64, then: Option<Use>) -> Area {
        Area { region, step, cells: region.cells(self.chunk(&region)), then }
    }

    /// Goes depth first, down to the chunks that are sound.
    fn steps(&self, areas: &mut Vec<Area>) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        let mut bytes = 0;
        while bytes < RECIPE_BYTES
            && steps.len() < RECIPE_STEPS
            && let Some(area) = areas.last_mut()
        {
            let Some(cell) = area.cells.next() else {
                steps.extend(area.then.map(Step::Pop));
                areas.pop();
                continue;
            };
            let part = area.region.within(cell, self.chunk(&area.region));
            let then = match area.then {
                Some(_) => Use::Shrink(area.step),
                None => Use::Write(cell),
            };
            if self.is_needed(&part)? {
                steps.push(Step::Blank(part));
                match self.below(&part) {
                    Some((below, step)) => areas.push(self.area(below, step, Some(then))),
                    None => steps.push(Step::Pop(then)),
                }
                continue;
            }
            let stored = self.pyramid.plan(self.file, &part)?;
            bytes += stored.stored_bytes();
            let is_there = stored.missing.is_empty();
            steps.push(if is_there { Step::Stored(part, stored) } else { Step::Blank(part) });
            steps.push(Step::Pop(then));
        }
        Ok(steps)
    }

    /// What lies under `part` in the next finer level, if anything does, and the step to that.
    /// Under a halved level lies the level itself.
    fn below(&self, part: &Region) -> Option<(Region, f64)> {
        let (level, step) = match part.is_halved {
            true => (part.level, 2.0),
            false => (part.level - 1, self.step(part.level)),
        };
        let mut below = Region { level, is_halved: false, ..*part };
        for axis in 0..2 {
            let end = (f64::from(part.end[axis]) * step).ceil();
            below.start[axis] = (f64::from(part.start[axis]) * step) as u32;
            below.end[axis] = (end as u32).min(self.levels[below.level].size[axis]);
        }
        (below.pixels() > 0).then_some((below, step))
    }
}
