//! The groups of grids, which follow from arithmetic, without a list of their patches.
//!
//! A grid's blocks are numbered row by row, including the empty ones. A *band* is one row of
//! blocks.

use std::ops::Range;

use tilecache_protocol::Result;

use super::groups::{GroupPart, Groups, blocks_per_group};
use crate::geometry::blocks::{Blocks, block_of};
use crate::geometry::grid::Grid;
use crate::geometry::patch::{Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;

/// Lengths are whole numbers of this many parts of a level-0 pixel, so that divisions are exact.
const SUBPIXELS: f64 = 256.0;
/// A limit on such lengths, of 8 million pixels, which rules out overflow.
const MAX_LENGTH: u64 = 1 << 31;

/// Divides a grid's columns, or its rows, among blocks. A patch is in the block of its centre.
struct Axis {
    positions: u32,
    step: u64,
    first_centre: u64,
    block_side: u64,
}

impl Axis {
    /// `plan` is that of a patch at the slide's origin.
    fn new(grid: &Grid, plan: &PatchPlan, axis: usize) -> Self {
        let (lattice, region) = (grid.lattice(), &plan.region);
        let length = |pixels: f64| ((pixels * SUBPIXELS).round() as u64).clamp(1, MAX_LENGTH);
        let halving = if region.is_halved { 2.0 } else { 1.0 };
        let downsample = region.image.info().levels[region.level as usize].downsample * halving;
        let step = length(f64::from(lattice.stride[axis]) * lattice.downsample[axis]);
        let block_side = length(block_of(region, axis).1 as f64 * downsample).max(step);
        let first_centre = length((region.extent.shape[axis] / 2) as f64 * downsample) % block_side;
        Self { positions: lattice.counts[axis], step, first_centre, block_side }
    }

    fn block_of(&self, position: u32) -> u64 {
        (u64::from(position) * self.step + self.first_centre) / self.block_side
    }

    fn block_count(&self) -> u64 {
        self.positions.checked_sub(1).map_or(0, |last| self.block_of(last) + 1)
    }

    fn positions_in(&self, blocks: Range<u64>) -> Range<u32> {
        let first = |block: u64| {
            let distance = block.saturating_mul(self.block_side).saturating_sub(self.first_centre);
            distance.div_ceil(self.step).min(self.positions.into()) as u32
        };
        first(blocks.start)..first(blocks.end)
    }
}

struct GridBlocks {
    grid: Grid,
    /// The image, scale and plane of the grid's patches.
    template: Patch,
    columns: Axis,
    rows: Axis,
    /// The numbers of the grid's first patch and first group, among those of all grids.
    first_patch: u64,
    first_group: usize,
    blocks_per_group: u64,
}

impl GridBlocks {
    fn block_count(&self) -> u64 {
        self.columns.block_count() * self.rows.block_count()
    }

    /// The columns and rows of those `blocks` that are in `band`.
    fn rectangle(&self, blocks: &Range<u64>, band: u64) -> (Range<u32>, Range<u32>) {
        let first = band * self.columns.block_count();
        let in_band = blocks.start.saturating_sub(first)..blocks.end - first;
        (self.columns.positions_in(in_band), self.rows.positions_in(band..band + 1))
    }

    /// Makes groups of about `blocks` blocks, and returns the number of patches in each.
    fn group(&mut self, blocks: u64) -> Vec<u64> {
        // Whole bands are much quicker to count.
        let across = self.columns.block_count().max(1);
        let bands = (blocks + across / 2) / across;
        if blocks == 1 || bands == 0 {
            self.blocks_per_group = blocks;
            return self.count_by_runs();
        }
        self.blocks_per_group = bands * across;
        let count = |first: u64| {
            let rows = self.rows.positions_in(first..first + bands);
            let [before, through] =
                [rows.start, rows.end].map(|y| self.grid.kept().count_before([0, y]));
            through - before
        };
        (0..self.rows.block_count()).step_by(bands as usize).map(count).collect()
    }

    fn count_by_runs(&self) -> Vec<u64> {
        let (across, per_group) = (self.columns.block_count(), self.blocks_per_group);
        let mut sizes = vec![0; self.block_count().div_ceil(per_group) as usize];
        let (mut group, mut columns, mut rows) = (0, 0..0, 0..0);
        self.grid.kept().for_each_run(|y, mut run| {
            while !run.is_empty() {
                // Most runs lie in the same rectangle as the run before.
                if !(columns.contains(&run.start) && rows.contains(&y)) {
                    let band = self.rows.block_of(y);
                    group = (band * across + self.columns.block_of(run.start)) / per_group;
                    (columns, rows) =
                        self.rectangle(&(group * per_group..(group + 1) * per_group), band);
                }
                let end = run.end.min(columns.end);
                sizes[group as usize] += u64::from(end - run.start);
                run.start = end;
            }
        });
        sizes
    }

    /// The number and the position of each patch in some consecutive `blocks`.
    fn patches_in(&self, blocks: Range<u64>) -> impl Iterator<Item = (u64, [u32; 2])> {
        let (kept, across) = (self.grid.kept(), self.columns.block_count());
        let bands = blocks.start / across..blocks.end.div_ceil(across);
        let rectangles = bands.map(move |band| self.rectangle(&blocks, band));
        let rows = rectangles.flat_map(|(columns, rows)| rows.map(move |y| (y, columns.clone())));
        rows.flat_map(move |(y, columns)| {
            let first = self.first_patch + kept.count_before([columns.start, y]);
            (first..).zip(kept.runs_in_row(y, columns).flatten().map(move |x| [x, y]))
        })
    }
}

pub struct GridGroups {
    grids: Vec<GridBlocks>,
    options: ReadOptions,
    sizes: Vec<u64>,
}

impl GridGroups {
    pub fn new(given: Vec<(Grid, Patch)>, options: ReadOptions) -> Result<Self> {
        let mut grids = Vec::with_capacity(given.len());
        for (grid, patch) in given {
            let template = Patch { location: [0; 3], ..patch };
            let plan = PatchPlan::new(&template, &options)?;
            let [columns, rows] = [0, 1].map(|axis| Axis::new(&grid, &plan, axis));
            grids.push(GridBlocks {
                grid,
                template,
                columns,
                rows,
                first_patch: 0,
                first_group: 0,
                blocks_per_group: 1,
            });
        }
        let blocks_per_group = blocks_per_group(grids.iter().map(GridBlocks::block_count).sum());
        let (mut sizes, mut patches) = (Vec::new(), 0);
        for own in &mut grids {
            (own.first_patch, own.first_group) = (patches, sizes.len());
            sizes.extend(own.group(blocks_per_group));
            patches += own.grid.count();
        }
        Ok(Self { grids, options, sizes })
    }
}

impl Groups for GridGroups {
    fn sizes(&self) -> &[u64] {
        &self.sizes
    }

    fn expand(&self, parts: &[GroupPart]) -> Result<(Vec<u64>, Blocks)> {
        let (mut numbers, mut blocks) = (Vec::new(), Blocks::default());
        for GroupPart { group, patches } in parts {
            let own = &self.grids[self.grids.partition_point(|it| it.first_group <= *group) - 1];
            let first = (group - own.first_group) as u64 * own.blocks_per_group;
            let all = own.patches_in(first..first + own.blocks_per_group);
            let mut patch = own.template.clone();
            for (number, position) in all.take(patches.end as usize).skip(patches.start as usize) {
                let [x, y] = own.grid.lattice().corner(position);
                patch.location = [x, y, 0];
                blocks.add_planned(&PatchPlan::new(&patch, &self.options)?);
                numbers.push(number);
            }
        }
        Ok((numbers, blocks))
    }
}
