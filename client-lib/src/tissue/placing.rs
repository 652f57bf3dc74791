//! Chooses patch locations on a slide: on a grid, or at random.

use tilecache_protocol::{Error, ImageKind, Result};

use super::mask::Tissue;
use crate::geometry::image::Image;
use crate::geometry::patch::{ReadOptions, Scale};
use crate::geometry::plan::check_level;
use crate::geometry::random::Rng;

/// The tolerance for rounding error when tissue fractions are compared.
const FRACTION_TOLERANCE: f64 = 1e-4;
/// The limits on the number of patches in a grid.
const MAX_GRID_SIDE: f64 = (1u64 << 24) as f64;
const MAX_GRID_POSITIONS: f64 = (1u64 << 32) as f64;
/// How many random draws are tried for a slide's first location, and for each later one.
const FIRST_ATTEMPTS: usize = 4096;
const ATTEMPTS: usize = 128;

/// A patch's top left corner, as (x, y) in level-0 pixels.
type Location = [i64; 2];

/// Chooses locations on a slide for patches of one size and resolution, optionally within tissue.
pub struct Placing<'a> {
    slide: [f64; 2],
    /// The slide's size in patch pixels, which is also the unit of the patch's `size`.
    extent: [f64; 2],
    size: [f64; 2],
    /// Level-0 pixels per patch pixel, in x and y, which differ if slide pixels are not square.
    downsample: [f64; 2],
    tissue: Option<&'a Tissue<'a>>,
    min_tissue: f64,
}

impl<'a> Placing<'a> {
    /// Prepares to place patches that will be read at `scale` with `options`.
    pub fn new(slide: &Image, scale: Scale, options: &ReadOptions) -> Result<Self> {
        slide.expect(ImageKind::Slide)?;
        slide.patch_bytes(options.size)?;
        let levels = slide.levels();
        let sides = |level: u32| [0, 1].map(|axis| f64::from(levels[level as usize].size[axis]));
        let (downsample, extent) = match scale {
            Scale::Level(level) => {
                let level = check_level(slide, levels, level)?;
                ([levels[level as usize].downsample; 2], sides(level))
            }
            Scale::Mpp(mpp) => {
                let stored = slide.stored_at_mpp(mpp, options)?;
                let downsample = match slide.mpp() {
                    Some(base) if !stored.is_tolerated => base.map(|base| mpp / base),
                    _ if stored.is_halved => [2.0 * stored.downsample; 2],
                    _ => [stored.downsample; 2],
                };
                (downsample, [0, 1].map(|axis| sides(0)[axis] / downsample[axis]))
            }
        };
        let size = [0, 1].map(|axis| options.size[axis].into());
        Ok(Self { slide: sides(0), extent, size, downsample, tissue: None, min_tissue: 0.0 })
    }

    /// Keeps only patches that contain tissue, in a fraction of at least `min_tissue` (0 to 1).
    pub fn within(self, tissue: &'a Tissue<'a>, min_tissue: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&min_tissue) {
            let message = format!("min_tissue is a fraction from 0 to 1, not {min_tissue}");
            return Err(Error::invalid(message));
        }
        Ok(Self { tissue: Some(tissue), min_tissue, ..self })
    }

    /// A patch's width and height in level-0 pixels.
    pub fn span(&self) -> [f64; 2] {
        [0, 1].map(|axis| self.size[axis] * self.downsample[axis])
    }

    /// Converts level-0 pixels to the tissue mask's pixels.
    fn to_mask(&self, tissue: &Tissue, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| point[axis] * f64::from(tissue.size()[axis]) / self.slide[axis])
    }

    fn has_tissue(&self, location: Location) -> bool {
        self.tissue.is_none_or(|tissue| {
            let corner = self.to_mask(tissue, location.map(|at| at as f64));
            self.is_enough(tissue.fraction(corner, self.to_mask(tissue, self.span())))
        })
    }

    fn is_enough(&self, fraction: f64) -> bool {
        fraction > FRACTION_TOLERANCE.max(self.min_tissue - FRACTION_TOLERANCE)
    }

    /// Returns the level-0 (x, y) of a grid of patches, row by row. `stride` is in patch pixels.
    ///
    /// With `edges`, the grid includes patches that extend past the right or bottom edge. Their
    /// tissue fraction is measured on the part that lies on the slide.
    pub fn grid(&self, stride: [u32; 2], edges: bool) -> Result<Vec<Location>> {
        if stride.contains(&0) {
            return Err(Error::invalid("the stride must be positive"));
        }
        let counts = [0, 1].map(|axis| {
            let stride = f64::from(stride[axis]);
            let mut last = self.extent[axis].round_ties_even() - self.size[axis];
            if edges {
                // A partial patch pixel counts if it covers at least half a level-0 pixel.
                let extent = (self.extent[axis] - 0.5 / self.downsample[axis].max(1.0)).ceil();
                last = ((extent - self.size[axis]).max(0.0) + stride).min(extent) - 1.0;
            }
            ((last / stride).floor() + 1.0).max(0.0)
        });
        let too_many = || {
            let [columns, rows] = counts;
            Error::invalid(format!(
                "a grid of {columns} x {rows} patches is too large: check the mpp and the stride"
            ))
        };
        if counts[0].max(counts[1]) > MAX_GRID_SIDE || counts[0] * counts[1] > MAX_GRID_POSITIONS {
            return Err(too_many());
        }
        let start = |axis: usize, number: u64| {
            let pixels = number * u64::from(stride[axis]);
            (pixels as f64 * self.downsample[axis]).round_ties_even() as i64
        };
        let columns: Vec<i64> = (0..counts[0] as u64).map(|column| start(0, column)).collect();
        let mut locations = Vec::new();
        for y in (0..counts[1] as u64).map(|row| start(1, row)) {
            locations.try_reserve(columns.len()).map_err(|_| too_many())?;
            let row = columns.iter().map(|&x| [x, y]);
            let Some(tissue) = self.tissue else {
                locations.extend(row);
                continue;
            };
            let [across, down] = self.to_mask(tissue, [1.0; 2]);
            let fraction = tissue.row_fractions(y as f64 * down, self.to_mask(tissue, self.span()));
            locations.extend(row.filter(|&[x, _]| self.is_enough(fraction(x as f64 * across))));
        }
        Ok(locations)
    }

    /// Returns the level-0 (x, y) of random patches, spread uniformly over the tissue. Each patch
    /// lies wholly on the slide, with its centre in tissue unless all tissue is too near an edge.
    ///
    /// The locations come in `blocks` groups of `side * side`, each within a square that is `side`
    /// patches wide. If no patch has enough tissue, the result is empty for every seed.
    pub fn random(&self, seed: u64, blocks: usize, side: u32) -> Result<Vec<Location>> {
        let count = side as usize * side as usize;
        let mut locations = Vec::new();
        if side == 0 || locations.try_reserve(blocks.saturating_mul(count)).is_err() {
            return Err(Error::invalid(format!("cannot draw {blocks} blocks of {count} places")));
        }
        let mut sampler = Sampler::new(self);
        let Some(mut first) = sampler.find_first() else { return Ok(locations) };
        let mut random = Rng(seed);
        let block = self.span().map(|span| span * f64::from(side));
        for _ in 0..blocks {
            // Choosing a block by a random location in it keeps all locations equally likely.
            let anywhere = sampler.sample(ATTEMPTS, &mut random);
            first = anywhere.unwrap_or_else(|| sampler.sample_near(first, &mut random));
            let corner =
                [0, 1].map(|axis| (first[axis] as f64 / block[axis]).floor() * block[axis]);
            locations.push(first);
            for _ in 1..count {
                let inside = sampler.sample_box(corner, block, &mut random);
                locations.push(inside.unwrap_or_else(|| sampler.sample_near(first, &mut random)));
            }
        }
        Ok(locations)
    }
}

struct Sampler<'a> {
    placing: &'a Placing<'a>,
    /// The largest x and y at which a patch still lies wholly on the slide.
    last: [f64; 2],
    /// The cumulative count of tissue pixels at the end of each row of the mask.
    cumulative: Vec<u64>,
    /// Whether all tissue is too near the slide's edge to be at the centre of a patch.
    is_at_edge: bool,
}

impl<'a> Sampler<'a> {
    fn new(placing: &'a Placing<'a>) -> Self {
        let last = [0, 1].map(|axis| (placing.slide[axis] - placing.span()[axis]).round());
        let mut cumulative = Vec::new();
        if let Some(tissue) = placing.tissue {
            let [width, height] = tissue.size().map(|side| side as usize);
            for y in 0..height {
                let in_row = u64::from(tissue.count(y, 0..width));
                cumulative.push(cumulative.last().unwrap_or(&0) + in_row);
            }
        }
        Self { placing, last, cumulative, is_at_edge: false }
    }

    /// Finds a valid location using a fixed seed, so that success is the same for every user seed.
    fn find_first(&mut self) -> Option<Location> {
        if self.last.iter().any(|&last| last < 0.0) {
            return None;
        }
        self.sample(FIRST_ATTEMPTS, &mut Rng(0)).or_else(|| {
            self.is_at_edge = true;
            self.sample(FIRST_ATTEMPTS, &mut Rng(0))
        })
    }

    fn sample(&self, attempts: usize, random: &mut Rng) -> Option<Location> {
        let Some(tissue) = self.placing.tissue else {
            return self.sample_box([0.0; 2], self.placing.slide, random);
        };
        // Both proposals are uniform: the first suits sparse tissue, the second a very small slide.
        for _ in 0..attempts {
            let around = self.propose_in_tissue(tissue, random)?;
            let uniform = self.propose_in_box([0.0; 2], self.placing.slide, random);
            if let Some(location) = [around, uniform].into_iter().find(|&at| self.is_valid(at)) {
                return Some(location);
            }
        }
        None
    }

    /// Samples a location near `valid`, since rare valid locations cluster. Falls back to `valid`.
    fn sample_near(&self, valid: Location, random: &mut Rng) -> Location {
        let reach = self.placing.span().map(|span| span / 4.0);
        let corner = [0, 1].map(|axis| (valid[axis] as f64 - reach[axis]).max(0.0));
        self.sample_box(corner, reach.map(|reach| 2.0 * reach), random).unwrap_or(valid)
    }

    /// Proposes a patch centred on a random tissue point, or just covering it if `is_at_edge`.
    fn propose_in_tissue(&self, tissue: &Tissue, random: &mut Rng) -> Option<Location> {
        let pixel = self.random_tissue_pixel(tissue, random)?;
        let scale = self.placing.to_mask(tissue, [1.0; 2]);
        let span = self.placing.span();
        Some([0, 1].map(|axis| {
            let before = span[axis] * if self.is_at_edge { random.next_f64() } else { 0.5 };
            ((pixel[axis] as f64 + random.next_f64()) / scale[axis] - before).floor() as i64
        }))
    }

    fn random_tissue_pixel(&self, tissue: &Tissue, random: &mut Rng) -> Option<[usize; 2]> {
        let total = self.cumulative.last().filter(|&&total| total > 0)?;
        let number = ((random.next_f64() * *total as f64) as u64).min(total - 1);
        let y = self.cumulative.partition_point(|&total| total <= number);
        let above = self.cumulative[..y].last().unwrap_or(&0);
        Some([tissue.column_of(y, (number - above) as u32)?, y])
    }

    fn propose_in_box(&self, corner: [f64; 2], size: [f64; 2], random: &mut Rng) -> Location {
        let range = [0, 1].map(|axis| size[axis].min(self.last[axis] + 1.0 - corner[axis]));
        [0, 1].map(|axis| (corner[axis] + range[axis] * random.next_f64()) as i64)
    }

    fn sample_box(&self, corner: [f64; 2], size: [f64; 2], random: &mut Rng) -> Option<Location> {
        let mut proposals = (0..ATTEMPTS).map(|_| self.propose_in_box(corner, size, random));
        proposals.find(|&at| self.is_valid(at))
    }

    fn is_valid(&self, at: Location) -> bool {
        let fits = (0..2).all(|axis| (0..=self.last[axis] as i64).contains(&at[axis]));
        fits && (self.is_at_edge || self.has_centre_in_tissue(at)) && self.placing.has_tissue(at)
    }

    fn has_centre_in_tissue(&self, location: Location) -> bool {
        self.placing.tissue.is_none_or(|tissue| {
            let centre = [0, 1].map(|axis| location[axis] as f64 + self.placing.span()[axis] / 2.0);
            tissue.contains(self.placing.to_mask(tissue, centre).map(|at| at as usize))
        })
    }
}
