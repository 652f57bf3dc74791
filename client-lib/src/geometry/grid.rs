//! A grid of patch locations, stored as a compressed bitmap of the positions that were kept.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tilecache_protocol::{Error, Result};
use tilecache_transforms::mix;

use super::bitmap::Bitmap;

/// A patch's top left corner, as (x, y) in level-0 pixels.
pub type Corner = [i64; 2];

/// The most patches that a function lists in one array, which then takes 1.6 GB.
const MAX_LISTED: u64 = 100_000_000;

/// The positions at which a grid can have patches. Saved grids store these fields in this order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lattice {
    /// The number of columns and rows.
    pub counts: [u32; 2],
    /// The distance between positions, in patch pixels.
    pub stride: [u32; 2],
    /// Level-0 pixels per patch pixel.
    pub downsample: [f64; 2],
}

impl Lattice {
    /// The level-0 coordinate at which column or row `index` starts.
    pub fn start(&self, axis: usize, index: u32) -> i64 {
        let pixels = u64::from(index) * u64::from(self.stride[axis]);
        (pixels as f64 * self.downsample[axis]).round_ties_even() as i64
    }

    pub fn corner(&self, position: [u32; 2]) -> Corner {
        [0, 1].map(|axis| self.start(axis, position[axis]))
    }
}

/// The patches of a grid on one slide, numbered row by row from 0. A grid takes about four bytes
/// for each run of neighbouring patches, and its clones share them.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid(Arc<(Lattice, Bitmap)>);

impl Grid {
    pub(crate) fn new(lattice: Lattice, kept: Bitmap) -> Self {
        Self(Arc::new((lattice, kept)))
    }

    pub(crate) fn lattice(&self) -> &Lattice {
        &self.0.0
    }

    pub(crate) fn kept(&self) -> &Bitmap {
        &self.0.1
    }

    /// The number of patches.
    pub fn count(&self) -> u64 {
        self.kept().count()
    }

    /// The level-0 (x, y) of the patches from number `first` on. Finding the first takes longest.
    pub fn locations_from(&self, first: u64) -> impl Iterator<Item = [i64; 2]> {
        let start = self.kept().nth(first);
        let rest = start.into_iter().flat_map(|start| self.kept().pixels_from(start).skip(1));
        start.into_iter().chain(rest).map(|position| self.lattice().corner(position))
    }

    /// The level-0 (x, y) of all patches. Fails for more than 100 million, or if memory is short.
    pub fn locations(&self) -> Result<Vec<[i64; 2]>> {
        let mut locations = reserve_list(self.count())?;
        locations.extend(self.locations_from(0));
        Ok(locations)
    }

    /// A hash of the patches' locations, which is the same in every release.
    pub fn checksum(&self) -> u64 {
        let mut sum = 0;
        self.kept().for_each_run(|y, columns| {
            let [first, last] =
                [columns.start, columns.end - 1].map(|x| self.lattice().start(0, x));
            for number in [self.lattice().start(1, y), first, last, columns.len() as i64] {
                sum = mix(sum ^ number as u64).wrapping_add(1);
            }
        });
        sum
    }

    /// Serialises the grid, so that another process or release can use [`Self::from_bytes`].
    pub fn to_bytes(&self) -> Vec<u8> {
        self.kept().encode(self.lattice())
    }

    /// Restores a saved grid.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let message = "these bytes are not a saved grid, or a later release saved it";
        let (lattice, kept) = Bitmap::decode::<Lattice>(bytes)
            .filter(|(lattice, kept)| kept.fits(lattice.counts))
            .ok_or_else(|| Error::invalid(message))?;
        Ok(Self::new(lattice, kept))
    }
}

/// Makes room for `count` locations, or refuses before any memory is filled.
pub fn reserve_list(count: u64) -> Result<Vec<Corner>> {
    let mut locations = Vec::new();
    if count > MAX_LISTED || locations.try_reserve_exact(count as usize).is_err() {
        return Err(Error::invalid(format!(
            "a list of {count} locations is too large: it must fit in memory, and have at most \
             {MAX_LISTED}. Check the mpp and the stride"
        )));
    }
    Ok(locations)
}
