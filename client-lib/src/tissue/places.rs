//! The positions of patches: on a grid, or at random.

use tilecache_protocol::{Error, ImageKind, Result};

use super::mask::Tissue;
use crate::geometry::image::Image;
use crate::geometry::patch::{ReadOptions, Scale};
use crate::geometry::plan::check_level;
use crate::geometry::random::Random;

/// Shares that differ by less are the same, and a smaller one is none.
const ROUNDING: f64 = 1e-4;
/// The most positions that a grid tries, along a side and in all.
const MOST_ALONG: f64 = (1u64 << 24) as f64;
const MOST_POSITIONS: f64 = (1u64 << 32) as f64;
/// How often a slide's first random place is tried, and each later one.
const FIRST_TRIES: usize = 4096;
const TRIES: usize = 128;

/// Level-0 (x, y).
type Location = [i64; 2];

/// Places patches of one size and resolution on a slide.
pub struct Placing<'a> {
    slide: [f64; 2],
    /// The sizes of the slide and of a patch, in the patch's pixels.
    extent: [f64; 2],
    size: [f64; 2],
    /// Level-0 pixels per pixel of a patch, in x and y. They differ if the slide's are not square.
    downsample: [f64; 2],
    tissue: Option<&'a Tissue<'a>>,
    min_tissue: f64,
}

impl<'a> Placing<'a> {
    /// For patches that are read at `scale` with these options.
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
                    Some(own) if !stored.is_tolerated => own.map(|own| mpp / own),
                    _ if stored.is_halved => [2.0 * stored.downsample; 2],
                    _ => [stored.downsample; 2],
                };
                (downsample, [0, 1].map(|axis| sides(0)[axis] / downsample[axis]))
            }
        };
        let size = [0, 1].map(|axis| options.size[axis].into());
        Ok(Self { slide: sides(0), extent, size, downsample, tissue: None, min_tissue: 0.0 })
    }

    /// Keeps to the patches of which the share `min_tissue`, and more than nothing, is tissue.
    pub fn within(self, tissue: &'a Tissue<'a>, min_tissue: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&min_tissue) {
            let message = format!("min_tissue is a share from 0 to 1, not {min_tissue}");
            return Err(Error::invalid(message));
        }
        Ok(Self { tissue: Some(tissue), min_tissue, ..self })
    }

    /// A patch's width and height in level-0 pixels.
    pub fn span(&self) -> [f64; 2] {
        [0, 1].map(|axis| self.size[axis] * self.downsample[axis])
    }

    /// From level-0 pixels to those of the mask.
    fn in_mask(&self, tissue: &Tissue, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| point[axis] * f64::from(tissue.size()[axis]) / self.slide[axis])
    }

    fn has_tissue(&self, location: Location) -> bool {
        self.tissue.is_none_or(|tissue| {
            let corner = self.in_mask(tissue, location.map(|at| at as f64));
            self.is_enough(tissue.share(corner, self.in_mask(tissue, self.span())))
        })
    }

    fn is_enough(&self, share: f64) -> bool {
        share > ROUNDING.max(self.min_tissue - ROUNDING)
    }

    /// Row by row, `stride` of the patches' pixels apart. `edges` adds those that reach past the
    /// right and the bottom edge, whose share of tissue is that of their part on the slide.
    pub fn grid(&self, stride: [u32; 2], edges: bool) -> Result<Vec<Location>> {
        if stride.contains(&0) {
            return Err(Error::invalid("the stride must be positive"));
        }
        let counts = [0, 1].map(|axis| {
            let stride = f64::from(stride[axis]);
            let mut last = self.extent[axis].round_ties_even() - self.size[axis];
            if edges {
                // A fraction of a patch's pixel counts, if it is at least half a level-0 pixel.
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
        if counts[0].max(counts[1]) > MOST_ALONG || counts[0] * counts[1] > MOST_POSITIONS {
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
            let [across, down] = self.in_mask(tissue, [1.0; 2]);
            let share = tissue.shares(y as f64 * down, self.in_mask(tissue, self.span()));
            locations.extend(row.filter(|&[x, _]| self.is_enough(share(x as f64 * across))));
        }
        Ok(locations)
    }

    /// Places that are spread evenly over the tissue, each with its middle in it, and wholly on the
    /// slide. They come in `blocks`, each of `side` x `side` places within a square of so many
    /// patches. There are none, whatever the seed, if no patch has enough tissue.
    pub fn random(&self, seed: u64, blocks: usize, side: u32) -> Result<Vec<Location>> {
        let each = side as usize * side as usize;
        let mut locations = Vec::new();
        if side == 0 || locations.try_reserve(blocks.saturating_mul(each)).is_err() {
            return Err(Error::invalid(format!("cannot draw {blocks} blocks of {each} places")));
        }
        let mut sampler = Sampler::new(self);
        let Some(mut first) = sampler.start() else { return Ok(locations) };
        let mut random = Random(seed);
        let block = self.span().map(|span| span * f64::from(side));
        for _ in 0..blocks {
            // So a block is as likely as all the places in it, and each place is as likely as ever.
            first = sampler
                .anywhere(TRIES, &mut random)
                .unwrap_or_else(|| sampler.near(first, &mut random));
            let corner =
                [0, 1].map(|axis| (first[axis] as f64 / block[axis]).floor() * block[axis]);
            locations.push(first);
            for _ in 1..each {
                let inside = sampler.inside(corner, block, &mut random);
                locations.push(inside.unwrap_or_else(|| sampler.near(first, &mut random)));
            }
        }
        Ok(locations)
    }
}

struct Sampler<'a> {
    placing: &'a Placing<'a>,
    /// The last x and y at which a patch is wholly on the slide.
    last: [f64; 2],
    /// The pixels of tissue up to the end of each row of the mask.
    totals: Vec<u64>,
    /// Whether all tissue is too near an edge to be in the middle of a patch.
    is_at_edge: bool,
}

impl<'a> Sampler<'a> {
    fn new(placing: &'a Placing<'a>) -> Self {
        let last = [0, 1].map(|axis| (placing.slide[axis] - placing.span()[axis]).round());
        let mut totals = Vec::new();
        if let Some(tissue) = placing.tissue {
            let [width, height] = tissue.size().map(|side| side as usize);
            for y in 0..height {
                totals.push(totals.last().unwrap_or(&0) + u64::from(tissue.count(y, 0..width)));
            }
        }
        Self { placing, last, totals, is_at_edge: false }
    }

    /// A good place, if there is one. It depends on no seed.
    fn start(&mut self) -> Option<Location> {
        if self.last.iter().any(|&last| last < 0.0) {
            return None;
        }
        self.anywhere(FIRST_TRIES, &mut Random(0)).or_else(|| {
            self.is_at_edge = true;
            self.anywhere(FIRST_TRIES, &mut Random(0))
        })
    }

    fn anywhere(&self, tries: usize, random: &mut Random) -> Option<Location> {
        let Some(tissue) = self.placing.tissue else {
            return self.inside([0.0; 2], self.placing.slide, random);
        };
        // Each way alone is even. One suits little tissue, and the other a slide of a patch's size.
        for _ in 0..tries {
            let around = self.around_tissue(tissue, random)?;
            let uniform = self.uniform([0.0; 2], self.placing.slide, random);
            if let Some(location) = [around, uniform].into_iter().find(|&at| self.is_good(at)) {
                return Some(location);
            }
        }
        None
    }

    /// Where good places are rare, they lie beside each other.
    fn near(&self, good: Location, random: &mut Random) -> Location {
        let reach = self.placing.span().map(|span| span / 4.0);
        let corner = [0, 1].map(|axis| (good[axis] as f64 - reach[axis]).max(0.0));
        self.inside(corner, reach.map(|reach| 2.0 * reach), random).unwrap_or(good)
    }

    /// A place whose middle is a random point of the tissue, or at an edge one that covers it.
    fn around_tissue(&self, tissue: &Tissue, random: &mut Random) -> Option<Location> {
        let pixel = self.pixel_of_tissue(tissue, random)?;
        let scale = self.placing.in_mask(tissue, [1.0; 2]);
        let span = self.placing.span();
        Some([0, 1].map(|axis| {
            let before = span[axis] * if self.is_at_edge { random.share() } else { 0.5 };
            ((pixel[axis] as f64 + random.share()) / scale[axis] - before).floor() as i64
        }))
    }

    fn pixel_of_tissue(&self, tissue: &Tissue, random: &mut Random) -> Option<[usize; 2]> {
        let total = self.totals.last().filter(|&&total| total > 0)?;
        let number = ((random.share() * *total as f64) as u64).min(total - 1);
        let y = self.totals.partition_point(|&total| total <= number);
        let above = self.totals[..y].last().unwrap_or(&0);
        Some([tissue.column_of(y, (number - above) as u32)?, y])
    }

    fn uniform(&self, corner: [f64; 2], size: [f64; 2], random: &mut Random) -> Location {
        let room = [0, 1].map(|axis| size[axis].min(self.last[axis] + 1.0 - corner[axis]));
        [0, 1].map(|axis| (corner[axis] + room[axis] * random.share()) as i64)
    }

    fn inside(&self, corner: [f64; 2], size: [f64; 2], random: &mut Random) -> Option<Location> {
        (0..TRIES).map(|_| self.uniform(corner, size, random)).find(|&at| self.is_good(at))
    }

    fn is_good(&self, at: Location) -> bool {
        let fits = (0..2).all(|axis| (0..=self.last[axis] as i64).contains(&at[axis]));
        fits && (self.is_at_edge || self.has_middle_in_tissue(at)) && self.placing.has_tissue(at)
    }

    fn has_middle_in_tissue(&self, location: Location) -> bool {
        self.placing.tissue.is_none_or(|tissue| {
            let middle = [0, 1].map(|axis| location[axis] as f64 + self.placing.span()[axis] / 2.0);
            tissue.has(self.placing.in_mask(tissue, middle).map(|at| at as usize))
        })
    }
}
