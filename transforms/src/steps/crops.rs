//! Where the cropping and resizing steps cut, and to what size. Sizes are (width, height).

use tilecache_protocol::{Error, Result};

use super::Interval;
use crate::image::Rect;
use crate::plan::builder::{Interpolation, Padding, PassBuilder};
use crate::random::Rng;

/// A random resized crop is drawn at most this many times before a central one is taken.
const MAX_ATTEMPTS: usize = 10;

#[derive(Debug)]
pub enum TargetSize {
    Exact([usize; 2]),
    /// The aspect ratio is kept. The shorter side is set, unless the longer would exceed its limit.
    Proportional {
        shorter: Option<usize>,
        max_longer: Option<usize>,
    },
}

impl TargetSize {
    pub fn of(&self, [width, height]: [usize; 2]) -> [usize; 2] {
        let (shorter, max_longer) = match *self {
            Self::Exact(size) => return size,
            Self::Proportional { shorter, max_longer } => (shorter, max_longer),
        };
        let (mut short, mut long) = (width.min(height), width.max(height));
        if let Some(side) = shorter {
            (short, long) = (side, side * long / short);
        }
        if let Some(limit) = max_longer.filter(|&limit| shorter.is_none() || long > limit) {
            (short, long) = (limit * short / long, limit);
        }
        if width <= height { [short, long] } else { [long, short] }
    }
}

/// Crops the middle. An image that is too small is padded with zeros.
pub fn center_crop(size: [usize; 2], image: &mut PassBuilder) -> Result<()> {
    let own = image.layout().size;
    let missing = [0, 1].map(|axis| size[axis].saturating_sub(own[axis]));
    image.pad(
        missing.map(|pixels| [pixels / 2, pixels.div_ceil(2)]),
        &Padding::Constant(vec![0.0]),
    )?;
    let spare = [0, 1].map(|axis| own[axis].saturating_sub(size[axis]));
    let origin = spare.map(|pixels| (pixels as f64 / 2.0).round_ties_even() as usize);
    image.crop(Rect { origin, size });
    Ok(())
}

fn place(size: [usize; 2], within: [usize; 2], rng: &mut Rng) -> Option<Rect> {
    let fits = (0..2).all(|axis| (1..=within[axis]).contains(&size[axis]));
    fits.then(|| Rect { origin: [0, 1].map(|axis| rng.up_to(within[axis] - size[axis])), size })
}

#[derive(Debug)]
pub struct RandomCrop {
    pub size: [usize; 2],
    /// The padding before and after the image, along x and along y.
    pub margins: [[usize; 2]; 2],
    pub pads_if_needed: bool,
    pub padding: Padding,
    pub mask_padding: Padding,
}

impl RandomCrop {
    pub fn draw(&self, rng: &mut Rng, image: &mut PassBuilder) -> Result<()> {
        let own = image.layout().size;
        let margins = [0, 1].map(|axis| {
            let [before, after] = self.margins[axis];
            let missing = self.size[axis].saturating_sub(before + own[axis] + after);
            [before, after].map(|margin| margin + if self.pads_if_needed { missing } else { 0 })
        });
        image.pad(margins, if image.is_mask() { &self.mask_padding } else { &self.padding })?;
        let ([width, height], padded) = (self.size, image.layout().size);
        let rect = place(self.size, padded, rng).ok_or_else(|| {
            Error::invalid(format!(
                "a crop of {width} x {height} pixels does not fit an image of {} x {}: read larger \
                 patches, or set pad_if_needed",
                padded[0], padded[1]
            ))
        })?;
        image.crop(rect);
        Ok(())
    }
}

#[derive(Debug)]
pub struct RandomResizedCrop {
    pub size: [usize; 2],
    /// The crop's share of the image's area.
    pub scale: Interval,
    /// The crop's width over its height, whose logarithm is uniformly distributed.
    pub ratio: Interval,
    pub interpolation: Interpolation,
}

impl RandomResizedCrop {
    pub fn draw(&self, rng: &mut Rng, image: &mut PassBuilder) -> Result<()> {
        let within = image.layout().size;
        let [width, height] = within.map(|side| side as f64);
        let round = |sides: [f64; 2]| sides.map(|side| side.round_ties_even() as usize);
        let attempt = |_| {
            let area = width * height * rng.uniform(self.scale);
            let ratio = rng.uniform(self.ratio.map(f64::ln)).exp();
            place(round([(area * ratio).sqrt(), (area / ratio).sqrt()]), within, rng)
        };
        let rect = (0..MAX_ATTEMPTS).find_map(attempt).unwrap_or_else(|| {
            let [narrowest, widest] = self.ratio;
            let size = round([width.min(height * widest), height.min(width / narrowest)]);
            let size = size.map(|side| side.max(1));
            Rect { origin: [0, 1].map(|axis| (within[axis] - size[axis]) / 2), size }
        });
        image.crop(rect);
        image.resize(self.size, self.interpolation)
    }
}
