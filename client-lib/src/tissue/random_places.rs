//! Draws random patch locations in a slide's tissue, by rejection sampling.

use tilecache_protocol::{Error, Result};
use tilecache_transforms::Rng;

use super::packed::PackedTissue;
use super::placing::Placing;
use crate::geometry::grid::{Corner, reserve_list};

/// How many random draws are tried for a slide's first location, and for each later one.
const FIRST_ATTEMPTS: usize = 4096;
const ATTEMPTS: usize = 128;

impl Placing<'_> {
    /// Returns the level-0 (x, y) of random patches, spread uniformly over the tissue. Each patch
    /// lies wholly on the slide, with its centre in tissue unless all tissue is too near an edge.
    ///
    /// The locations come in `blocks` groups of `side * side`, each within a square that is `side`
    /// patches wide. If no patch has enough tissue, the result is empty for every seed.
    pub fn random(&self, seed: u64, blocks: usize, side: u32) -> Result<Vec<[i64; 2]>> {
        let mut locations = reserve_blocks(blocks, side)?;
        let mut sampler = Sampler::new(self);
        let Some(mut valid) = sampler.find_first() else { return Ok(locations) };
        let mut random = Rng(seed);
        for _ in 0..blocks {
            valid = sampler.draw_block(valid, side, &mut random, &mut locations);
        }
        Ok(locations)
    }

    /// Like [`Self::random`], with one block for each of the `seeds`, which alone determines it.
    pub fn random_from_seeds(&self, seeds: &[u64], side: u32) -> Result<Vec<[i64; 2]>> {
        let mut locations = reserve_blocks(seeds.len(), side)?;
        let mut sampler = Sampler::new(self);
        let Some(valid) = sampler.find_first() else { return Ok(locations) };
        for &seed in seeds {
            sampler.draw_block(valid, side, &mut Rng(seed), &mut locations);
        }
        Ok(locations)
    }
}

fn reserve_blocks(blocks: usize, side: u32) -> Result<Vec<Corner>> {
    let count = u64::from(side).pow(2);
    let reserved = reserve_list(count.saturating_mul(blocks as u64)).ok().filter(|_| side > 0);
    reserved.ok_or_else(|| Error::invalid(format!("cannot draw {blocks} blocks of {count} places")))
}

struct Sampler<'a> {
    placing: &'a Placing<'a>,
    /// The largest x and y at which a patch still lies wholly on the slide.
    last: [f64; 2],
    /// Whether all tissue is too near the slide's edge to be at the centre of a patch.
    is_at_edge: bool,
}

impl<'a> Sampler<'a> {
    fn new(placing: &'a Placing<'a>) -> Self {
        let last = [0, 1].map(|axis| (placing.slide[axis] - placing.span()[axis]).round());
        Self { placing, last, is_at_edge: false }
    }

    /// Appends a block's locations, and returns the first. If no draw succeeds, the block lies near
    /// the location `valid`.
    fn draw_block(
        &self,
        valid: Corner,
        side: u32,
        random: &mut Rng,
        locations: &mut Vec<Corner>,
    ) -> Corner {
        // Choosing a block by a random location in it keeps all locations equally likely.
        let first =
            self.sample(ATTEMPTS, random).unwrap_or_else(|| self.sample_near(valid, random));
        let block = self.placing.span().map(|span| span * f64::from(side));
        let corner = [0, 1].map(|axis| (first[axis] as f64 / block[axis]).floor() * block[axis]);
        locations.push(first);
        for _ in 1..u64::from(side).pow(2) {
            let inside = self.sample_box(corner, block, random);
            locations.push(inside.unwrap_or_else(|| self.sample_near(first, random)));
        }
        first
    }

    /// Finds a valid location using a fixed seed, so that success is the same for every user seed.
    fn find_first(&mut self) -> Option<Corner> {
        if self.last.iter().any(|&last| last < 0.0) {
            return None;
        }
        let found = self.sample(FIRST_ATTEMPTS, &mut Rng(0));
        self.is_at_edge = found.is_none() && self.placing.centres.is_none();
        if self.is_at_edge { self.sample(FIRST_ATTEMPTS, &mut Rng(0)) } else { found }
    }

    fn sample(&self, attempts: usize, random: &mut Rng) -> Option<Corner> {
        let Some(tissue) = self.placing.centres.or(self.placing.tissue()) else {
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
    fn sample_near(&self, valid: Corner, random: &mut Rng) -> Corner {
        let reach = self.placing.span().map(|span| span / 4.0);
        let corner = [0, 1].map(|axis| (valid[axis] as f64 - reach[axis]).max(0.0));
        self.sample_box(corner, reach.map(|reach| 2.0 * reach), random).unwrap_or(valid)
    }

    /// Proposes a patch centred on a random tissue point, or just covering it if `is_at_edge`.
    fn propose_in_tissue(&self, tissue: &PackedTissue, random: &mut Rng) -> Option<Corner> {
        let last = tissue.area().checked_sub(1)?;
        let number = ((random.next_f64() * tissue.area() as f64) as u64).min(last);
        let pixel = tissue.bitmap().nth(number)?;
        let scale = self.placing.to_mask(tissue, [1.0; 2]);
        let span = self.placing.span();
        Some([0, 1].map(|axis| {
            let before = span[axis] * if self.is_at_edge { random.next_f64() } else { 0.5 };
            ((f64::from(pixel[axis]) + random.next_f64()) / scale[axis] - before).floor() as i64
        }))
    }

    fn propose_in_box(&self, corner: [f64; 2], size: [f64; 2], random: &mut Rng) -> Corner {
        let range = [0, 1].map(|axis| size[axis].min(self.last[axis] + 1.0 - corner[axis]));
        [0, 1].map(|axis| (corner[axis] + range[axis] * random.next_f64()) as i64)
    }

    fn sample_box(&self, corner: [f64; 2], size: [f64; 2], random: &mut Rng) -> Option<Corner> {
        let mut proposals = (0..ATTEMPTS).map(|_| self.propose_in_box(corner, size, random));
        proposals.find(|&at| self.is_valid(at))
    }

    fn is_valid(&self, at: Corner) -> bool {
        let fits = (0..2).all(|axis| (0..=self.last[axis] as i64).contains(&at[axis]));
        let mut regions = self.placing.centres.into_iter().chain(self.placing.tissue());
        fits && (self.is_at_edge || regions.all(|region| self.has_centre_in(region, at)))
            && self.placing.has_tissue(at)
    }

    fn has_centre_in(&self, region: &PackedTissue, location: Corner) -> bool {
        let centre = [0, 1].map(|axis| location[axis] as f64 + self.placing.span()[axis] / 2.0);
        region.bitmap().contains(self.placing.to_mask(region, centre).map(|at| at as u32))
    }
}
