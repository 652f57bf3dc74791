//! Chooses the stored pixels for a read by mpp.

use tilecache_protocol::{Error, Result};

use super::cutout::FAR;
use super::image::{Image, positive_mpp};
use super::patch::{ReadOptions, Resample};

/// The codec halves what is to be shrunk at least so much. Most 40x scans have a little over
/// 0.25 mpp, so their halves are a little short of 0.5.
const LEAST_HALVED_SHRINK: f64 = 1.9;
/// A tolerance is advised if this one decodes so many times fewer pixels.
const ADVISED_TOLERANCE: f64 = 0.05;
const ADVISED_SAVING: f64 = 3.0;

/// The pixels that a patch is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stored {
    /// Their level.
    pub level: u32,
    /// Whether the codec halves that level's resolution.
    pub is_halved: bool,
    /// Level-0 pixels across each of that level's.
    pub downsample: f64,
    /// How many of that level's pixels the patch covers, across and down.
    pub size: [usize; 2],
    /// Whether the tolerance chose them, so that they are not resized.
    pub is_tolerated: bool,
}

impl Stored {
    pub(super) fn at_level(image: &Image, level: usize, size: [usize; 2]) -> Self {
        let downsample = image.levels()[level].downsample;
        Self { level: level as u32, is_halved: false, downsample, size, is_tolerated: false }
    }

    /// The pixel of the level that a patch starts at. Halved pixels that are not resized cannot
    /// start at an odd one.
    pub(super) fn nearest(&self, location: i64) -> i64 {
        let unit = if self.is_halved && self.is_tolerated { 2.0 } else { 1.0 };
        ((location as f64 / (self.downsample * unit) + 0.5).floor().clamp(-FAR, FAR) * unit) as i64
    }

    fn pixels(&self) -> f64 {
        self.size[0] as f64 * self.size[1] as f64
    }
}

impl Image {
    /// The pixels that a read at `mpp` takes: those of a level within the tolerance, or else of the
    /// smallest that needs no enlarging.
    pub fn stored_at_mpp(&self, mpp: f64, options: &ReadOptions) -> Result<Stored> {
        let mpp = positive_mpp(mpp)?;
        let base = self.mpp().ok_or_else(|| self.invalid("the file gives no mpp (micrometres per pixel): supply it, as in `open(path, mpp=0.25)`"))?;
        let size = [0, 1].map(|axis| options.size[axis] as usize);
        let tolerance = check_tolerance(options.mpp_tolerance)?;
        let levels = (0..self.levels().len()).map(|at| Stored::at_level(self, at, size));
        let may_halve = |stored: &Stored| {
            options.resample == Resample::Fast && self.halving(stored.level as usize).is_some()
        };
        let own_mpp = |stored: &Stored| base.map(|side| side * stored.downsample);

        if tolerance > 0.0 {
            let error = |stored: &Stored| {
                let factor = if stored.is_halved { 2.0 } else { 1.0 };
                let [x, y] = own_mpp(stored).map(|own| (own * factor / mpp - 1.0).abs());
                x.max(y)
            };
            // A level of its own decodes fewer pixels than the half of a finer one.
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
            let side = |axis: usize| size[axis] as f64 * mpp / own_mpp(&stored)[axis];
            Stored {
                size: [0, 1].map(|axis| side(axis).round().clamp(1.0, FAR) as usize),
                ..stored
            }
        };
        // Rounding alone would let a tiny patch come from any level.
        let suits = |stored: &Stored| {
            (0..2)
                .all(|axis| stored.size[axis] >= size[axis] && own_mpp(stored)[axis] <= mpp * 1.01)
        };
        let found = levels.rev().map(resized).find(suits);
        let stored = found.unwrap_or_else(|| resized(Stored::at_level(self, 0, size)));
        let has_enough = own_mpp(&stored).iter().all(|own| own * LEAST_HALVED_SHRINK <= mpp);
        Ok(Stored { is_halved: has_enough && may_halve(&stored), ..stored })
    }

    /// A sentence for the user, if a tolerance of 5% would save most of the work of such a read.
    pub fn advice_at_mpp(&self, mpp: f64, size: [u32; 2]) -> Option<String> {
        // A mask must be read with its slide's options, and a drawn one decodes nothing.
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
            "mpp_tolerance is a share from 0 to below 1, such as 0.05 for 5%, not {tolerance}"
        ))
    })
}
