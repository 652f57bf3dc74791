//! Aperio scanners sometimes omit a tile that has tissue, and then write corrupt tiles over the
//! same area in every coarser level. Above level 0, both omitted and corrupt chunks are redrawn by
//! downsampling the next finer level.
//!
//! A coarse chunk can cover any number of finer ones, so a redraw may take several read plans.

use std::ops::Range;

use super::pyramid::Pyramid;
use crate::error::unsupported;
use crate::read_plan::{PendingArea, PopAction, RedrawPlan, RedrawStep};
use crate::{Level, Region, Result, SampleType};

/// A read plan ends once it has this many stored bytes, or [`MAX_PLAN_STEPS`] steps.
const MAX_PLAN_BYTES: u64 = 1 << 20;
const MAX_PLAN_STEPS: usize = 1024;

/// How a chunk is mapped to the chunks that it covers in the next finer level.
#[derive(Clone, Copy, PartialEq)]
pub enum ChunkMapping {
    /// A chunk covers the finer chunks that its pixels overlap.
    ByPixels,
    /// OpenSlide's mapping, found by testing: the ratio of the two levels' chunk counts, rounded.
    /// The result is inexact when a level has only a few chunks.
    ByChunkCounts,
}

pub struct Redrawer<'a> {
    pub pyramid: &'a Pyramid,
    pub levels: &'a [Level],
    pub mapping: ChunkMapping,
}

impl Redrawer<'_> {
    /// Whether `region` must be redrawn: it names an alpha plane, or overlaps an invalid chunk.
    pub fn is_needed(&self, region: &Region) -> Result<bool> {
        let chunk = self.chunk(region);
        let cells = [0, 1]
            .map(|axis| region.start[axis] / chunk[axis]..region.end[axis].div_ceil(chunk[axis]));
        Ok(region.plane >= self.pyramid.planes
            || self.any_invalid(region.level, region.plane, cells)?)
    }

    /// Whether any chunk in `cells` (ranges of chunk columns and rows) is omitted, or covers an
    /// omitted chunk of a finer level. Always false for level 0.
    fn any_invalid(&self, level: usize, plane: usize, mut cells: [Range<u32>; 2]) -> Result<bool> {
        if level == 0 {
            return Ok(false);
        }
        for level in (0..=level).rev() {
            let raster = self.pyramid.raster(level, plane)?;
            if raster.has_gap(&cells)? {
                // A level with no chunks has only lost its table: the coarser levels are valid.
                return Ok(!raster.is_empty()?);
            }
            if level > 0 {
                cells = [0, 1].map(|axis| self.finer_cells(level, axis, &cells[axis]));
            }
        }
        Ok(false)
    }

    /// The chunk columns or rows of the next finer level that `cells` covers along `axis`.
    fn finer_cells(&self, level: usize, axis: usize, cells: &Range<u32>) -> Range<u32> {
        let [finer, coarser] = [level - 1, level].map(|level| &self.pyramid.levels[level][0]);
        let count = f64::from(finer.grid()[axis]);
        let ratio = match self.mapping {
            ChunkMapping::ByChunkCounts => {
                (count / f64::from(coarser.grid()[axis])).round().max(1.0)
            }
            ChunkMapping::ByPixels => {
                let sides = [coarser, finer].map(|raster| f64::from(raster.encoding.chunk[axis]));
                self.scale_factor(level) * sides[0] / sides[1]
            }
        };
        // Downsamples are slightly off whole numbers, so an overlap below this margin is ignored.
        let margin = ratio.min(1.0) / 4.0;
        let start = (f64::from(cells.start) * ratio + margin).floor().min(count);
        let end = (f64::from(cells.end) * ratio - margin).ceil().clamp(start, count);
        start as u32..end as u32
    }

    /// The number of pixels of the next finer level per pixel of `level`, along one axis.
    fn scale_factor(&self, level: usize) -> f64 {
        self.levels[level].downsample / self.levels[level - 1].downsample
    }

    /// Plans the next steps of redrawing `region`. `areas` is the stack of unfinished work, and is
    /// empty before the first plan and after the last.
    pub fn plan(&self, region: &Region, areas: &mut Vec<PendingArea>) -> Result<RedrawPlan> {
        let wants_alpha = region.plane >= self.pyramid.planes;
        let region = Region { plane: region.plane % self.pyramid.planes, ..*region };
        let raster = self.pyramid.raster(region.level, region.plane)?;
        if !matches!(raster.encoding.sample, SampleType::U8 | SampleType::U16) {
            return Err(unsupported!("only unsigned samples of 8 and 16 bits can be redrawn"));
        }
        if areas.is_empty() {
            areas.push(self.area(region, 1.0, None));
        }
        let [width, height, _] = self.chunk(&region);
        let cell = [region.start[0] / width, region.start[1] / height, 0];
        let location = raster.location(region.level, cell);
        let steps = self.steps(areas).map_err(|error| error.at(location))?;
        Ok(RedrawPlan { steps, channels: self.pyramid.channels() as usize, wants_alpha, location })
    }

    fn chunk(&self, region: &Region) -> [u32; 3] {
        region.scale_shape(self.levels[region.level].chunk)
    }

    fn area(&self, region: Region, downscale: f64, on_complete: Option<PopAction>) -> PendingArea {
        PendingArea { region, downscale, cells: region.cells(self.chunk(&region)), on_complete }
    }

    /// Descends depth first through the finer levels, until it reaches valid chunks.
    fn steps(&self, areas: &mut Vec<PendingArea>) -> Result<Vec<RedrawStep>> {
        let mut steps = Vec::new();
        let mut bytes = 0;
        while bytes < MAX_PLAN_BYTES
            && steps.len() < MAX_PLAN_STEPS
            && let Some(area) = areas.last_mut()
        {
            let Some(cell) = area.cells.next() else {
                steps.extend(area.on_complete.map(RedrawStep::Pop));
                areas.pop();
                continue;
            };
            let part = area.region.clip_to_cell(cell, self.chunk(&area.region));
            let then = match area.on_complete {
                Some(_) => PopAction::Shrink(area.downscale),
                None => PopAction::Write(cell),
            };
            if self.is_needed(&part)? {
                steps.push(RedrawStep::Blank(part));
                match self.finer_region(&part) {
                    Some((finer, step)) => areas.push(self.area(finer, step, Some(then))),
                    None => steps.push(RedrawStep::Pop(then)),
                }
                continue;
            }
            let stored = self.pyramid.plan(&part)?;
            bytes += stored.stored_bytes();
            steps.push(match stored.missing.is_empty() {
                true => RedrawStep::Stored(part, stored),
                false => RedrawStep::Blank(part),
            });
            steps.push(RedrawStep::Pop(then));
        }
        Ok(steps)
    }

    /// The region that `part` covers in the next finer level, unless empty, and the scale factor.
    /// For a half-resolution level, the finer level is the same level at full resolution.
    fn finer_region(&self, part: &Region) -> Option<(Region, f64)> {
        let (level, step) = match part.is_halved {
            true => (part.level, 2.0),
            false => (part.level - 1, self.scale_factor(part.level)),
        };
        let mut finer = Region { level, is_halved: false, ..*part };
        for axis in 0..2 {
            let end = (f64::from(part.end[axis]) * step).ceil();
            finer.start[axis] = (f64::from(part.start[axis]) * step) as u32;
            finer.end[axis] = (end as u32).min(self.levels[finer.level].size[axis]);
        }
        (finer.pixels() > 0).then_some((finer, step))
    }
}
