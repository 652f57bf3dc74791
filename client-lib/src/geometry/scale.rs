//! Chooses the level to read for a given mpp.

use tilecache_protocol::{Error, Result};

use super::image::{Image, positive_mpp};
use super::patch::{ReadOptions, Resample};
use super::region::MAX_COORD;

/// The smallest downscale factor at which half-resolution decoding is used. Below 2, because most
/// 40x scans have a little over 0.25 mpp, and should still qualify for a read at 0.5 mpp.
const MIN_HALVING_FACTOR: f64 = 1.9;
/// Users are advised to set this tolerance if it cuts the decoded pixels by `ADVISED_SAVING` times.
const ADVISED_TOLERANCE: f64 = 0.05;
const ADVISED_SAVING: f64 = 3.0;

/// The stored pixels from which a patch is read, as [`Image::stored_at_mpp`] chooses them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stored {
    /// The level that is read.
    pub level: u32,
    /// Whether the codec decodes the level at half resolution.
    pub is_halved: bool,
    /// The level's downsample: level-0 pixels per level pixel, at the level's full resolution.
    pub downsample: f64,
    /// The width and height that the patch covers, in the level's full-resolution pixels.
    pub size: [usize; 2],
    /// Whether the level is within [`ReadOptions::mpp_tolerance`], and so is read without resizing.
    pub is_tolerated: bool,
}

impl Stored {
    pub(super) fn at_level(image: &Image, level: usize, size: [usize; 2]) -> Self {
        let downsample = image.levels()[level].downsample;
        Self { level: level as u32, is_halved: false, downsample, size, is_tolerated: false }
    }

    /// Converts a level-0 coordinate to the nearest level pixel. A half-resolution read that is not
    /// resized can start only at an even pixel.
    pub(super) fn nearest(&self, location: i64) -> i64 {
        let unit = if self.is_halved && self.is_tolerated { 2.0 } else { 1.0 };
        let rounded = (location as f64 / (self.downsample * unit) + 0.5).floor();
        (rounded.clamp(-MAX_COORD, MAX_COORD) * unit) as i64
    }

    fn pixels(&self) -> f64 {
        self.size[0] as f64 * self.size[1] as f64
    }
}

impl Image {
    /// Chooses the stored pixels for a read at `mpp`: the closest level within the tolerance, or
    /// else the coarsest level that needs no upscaling, or else level 0.
    pub fn stored_at_mpp(&self, mpp: f64, options: &ReadOptions) -> Result<Stored> {
        let mpp = positive_mpp(mpp)?;
        let base = self.mpp().ok_or_else(|| self.invalid("the file gives no mpp (micrometres per pixel): supply it, as in `open(path, mpp=0.25)`"))?;
        let size = [0, 1].map(|axis| options.size[axis] as usize);
        let tolerance = check_tolerance(options.mpp_tolerance)?;
        let levels = (0..self.levels().len()).map(|at| Stored::at_level(self, at, size));
        let may_halve = |stored: &Stored| {
            options.resample == Resample::Fast && self.halving(stored.level as usize).is_some()
        };
        let level_mpp = |stored: &Stored| base.map(|side| side * stored.downsample);

        if tolerance > 0.0 {
            let error = |stored: &Stored| {
                let factor = if stored.is_halved { 2.0 } else { 1.0 };
                let [x, y] = level_mpp(stored).map(|side| (side * factor / mpp - 1.0).abs());
                x.max(y)
            };
            // Prefer a stored level: it decodes faster than a finer one at half resolution.
            let half =
                |stored| Stored { is_halved: true, size: size.map(|side| 2 * side), ..stored };
            let halves = levels.clone().filter(may_halve).map(half);
            let near = levels.clone().chain(halves).filter(|stored| error(stored) <= tolerance);
            let nearest = near
                .min_by(|a, b| a.is_halved.cmp(&b.is_halved).then(error(a).total_cmp(&error(b))));
            if let Some(stored) = nearest {
                return Ok(Stored { is_tolerated: true, ..stored });
            }
        }

        let resized = |stored: Stored| {
            let side = |axis: usize| size[axis] as f64 * mpp / level_mpp(&stored)[axis];
            let size = [0, 1].map(|axis| side(axis).round().clamp(1.0, MAX_COORD) as usize);
            Stored { size, ..stored }
        };
        // Check the mpp as well as the rounded size, which any level satisfies for a tiny patch.
        let is_fine_enough = |stored: &Stored| {
            (0..2).all(|axis| {
                stored.size[axis] >= size[axis] && level_mpp(stored)[axis] <= mpp * 1.01
            })
        };
        let found = levels.rev().map(resized).find(is_fine_enough);
        let stored = found.unwrap_or_else(|| resized(Stored::at_level(self, 0, size)));
        let has_enough = level_mpp(&stored).iter().all(|side| side * MIN_HALVING_FACTOR <= mpp);
        Ok(Stored { is_halved: has_enough && may_halve(&stored), ..stored })
    }

    /// Advises the user if a 5% `mpp_tolerance` would cut the pixels decoded at `mpp` to a third.
    pub fn advice_at_mpp(&self, mpp: f64, size: [u32; 2]) -> Option<String> {
        // A mask must be read with its slide's options, and an in-memory mask decodes nothing.
        if self.is_mask() {
            return None;
        }
        let mut options = ReadOptions::new(size);
        let exact = self.stored_at_mpp(mpp, &options).ok()?;
        options.mpp_tolerance = ADVISED_TOLERANCE;
        let near = self.stored_at_mpp(mpp, &options).ok()?;
        let saving = exact.pixels() / near.pixels();
        (saving >= ADVISED_SAVING).then(|| {
            format!(
                "{}: {mpp} mpp is read from level {}, because level {} falls just short of it. \
                 With mpp_tolerance={ADVISED_TOLERANCE} its pixels of {:.4} mpp are taken as they \
                 are, and {saving:.0} times fewer are decoded",
                self.location(),
                exact.level,
                near.level,
                self.mpp().map_or(mpp, |base| base[0] * near.downsample),
            )
        })
    }
}

pub(super) fn check_tolerance(tolerance: f64) -> Result<f64> {
    (0.0..1.0).contains(&tolerance).then_some(tolerance).ok_or_else(|| {
        Error::invalid(format!(
            "mpp_tolerance is a fraction from 0 to below 1, such as 0.05 for 5%, not {tolerance}"
        ))
    })
}
