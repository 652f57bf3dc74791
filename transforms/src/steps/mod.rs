//! The steps of a transform, and the distributions of their parameters, which are torchvision's.

mod arguments;
mod crops;
pub mod parse;

use tilecache_protocol::{Error, Result, SampleType};

use self::crops::{RandomCrop, RandomResizedCrop, TargetSize};
use crate::image::Layout;
use crate::kernels::colour::StainMix;
use crate::kernels::pointwise::Colour;
use crate::plan::builder::{Interpolation, PassBuilder};
use crate::random::Rng;

/// The least and the greatest value of a uniformly distributed parameter.
type Interval = [f64; 2];

/// A transform's steps may lead to at most this many different sizes and types.
const MAX_OUTCOMES: usize = 256;

#[derive(Debug)]
pub struct Step {
    /// The name that the user gave, for errors.
    name: String,
    probability: f64,
    action: Action,
}

#[derive(Debug)]
enum Action {
    Sequence(Vec<Step>),
    Resize(TargetSize, Interpolation),
    CenterCrop([usize; 2]),
    RandomCrop(RandomCrop),
    RandomResizedCrop(RandomResizedCrop),
    Flip {
        axis: usize,
    },
    Rotate90,
    Colour(Colour),
    /// The intervals of brightness, contrast, saturation and hue.
    ColorJitter([Option<Interval>; 4]),
    HedJitter(f64),
    Blur {
        taps: [usize; 2],
        sigma: Interval,
    },
    Convert {
        image: Option<SampleType>,
        scales: bool,
        mask: Option<SampleType>,
    },
    /// Scales 8-bit samples to floats, and leaves other types alone.
    BytesToFloats,
    /// A (factor, offset) for all channels, or one for each.
    Normalize(Vec<[f32; 2]>),
}

/// Draws each step from a generator of its own. A mask, which skips some steps, then gets the same
/// geometry as its image.
pub fn draw<'a>(steps: &'a [Step], rng: &mut Rng, image: &mut PassBuilder<'a>) -> Result<()> {
    for step in steps {
        let mut rng = rng.split();
        if rng.next_f64() < step.probability {
            step.draw(&mut rng, image)?;
        }
    }
    Ok(())
}

/// Checks the steps against every image that they could get from `inputs`, and returns the layouts
/// that can result, with the channels last.
pub fn outcomes(steps: &[Step], mut inputs: Vec<Layout>) -> Result<Vec<Layout>> {
    for step in steps {
        let applied = step.outcomes(&inputs)?;
        let skipped = if step.probability < 1.0 { std::mem::take(&mut inputs) } else { Vec::new() };
        inputs.clear();
        for layout in applied.into_iter().filter(|_| step.probability > 0.0).chain(skipped) {
            let layout = Layout { channels_first: false, ..layout };
            if !inputs.contains(&layout) {
                inputs.push(layout);
            }
        }
        if inputs.len() > MAX_OUTCOMES {
            return Err(Error::invalid(format!(
                "the steps can give more than {MAX_OUTCOMES} different sizes"
            )));
        }
    }
    Ok(inputs)
}

impl Step {
    fn outcomes(&self, inputs: &[Layout]) -> Result<Vec<Layout>> {
        let turned = |input: &Layout| Layout { size: [input.size[1], input.size[0]], ..*input };
        // No other step's size or type depends on what it draws.
        let drawn = |input: &Layout| {
            let mut image = PassBuilder::new(*input)?;
            self.draw(&mut Rng(0), &mut image).map(|()| image.layout())
        };
        match &self.action {
            Action::Sequence(steps) => outcomes(steps, inputs.to_vec()),
            Action::Rotate90 => {
                Ok(inputs.iter().flat_map(|input| [*input, turned(input)]).collect())
            }
            _ => inputs.iter().map(drawn).collect(),
        }
    }

    fn draw<'a>(&'a self, rng: &mut Rng, image: &mut PassBuilder<'a>) -> Result<()> {
        let result = match &self.action {
            Action::Sequence(steps) => return draw(steps, rng, image),
            Action::Resize(size, interpolation) => {
                image.resize(size.of(image.layout().size), *interpolation)
            }
            Action::CenterCrop(size) => crops::center_crop(*size, image),
            Action::RandomCrop(crop) => crop.draw(rng, image),
            Action::RandomResizedCrop(crop) => crop.draw(rng, image),
            Action::Flip { axis } => {
                image.flip(*axis);
                Ok(())
            }
            Action::Rotate90 => {
                for _ in 0..rng.up_to(3) {
                    image.flip(0);
                    image.transpose();
                }
                Ok(())
            }
            Action::Convert { mask: Some(to), .. } if image.is_mask() => image.cast_labels(*to),
            _ if image.is_mask() => Ok(()),
            Action::Colour(colour) => image.recolour(*colour),
            Action::ColorJitter(intervals) => jitter_colour(intervals, rng, image),
            Action::HedJitter(theta) => {
                let scales = [(); 3].map(|()| rng.uniform([1.0 - theta, 1.0 + theta]));
                let shifts = [(); 3].map(|()| rng.uniform([-theta, *theta]));
                image.recolour(Colour::Stains(StainMix::new(scales, shifts)))
            }
            Action::Blur { taps, sigma } => image.blur(*taps, rng.uniform(*sigma)),
            Action::Convert { image: to, scales, .. } => {
                to.map_or(Ok(()), |to| image.convert(to, *scales))
            }
            Action::BytesToFloats => match image.layout().sample_type {
                SampleType::U8 => image.convert(SampleType::F32, true),
                _ => Ok(()),
            },
            Action::Normalize(maps) => image.normalize(maps),
        };
        result.map_err(|error| error.at(&self.name))
    }
}

/// Changes brightness, contrast, saturation and hue, in a random order.
fn jitter_colour(
    intervals: &[Option<Interval>; 4],
    rng: &mut Rng,
    image: &mut PassBuilder,
) -> Result<()> {
    const CHANGES: [fn(f64) -> Colour; 4] =
        [Colour::Brightness, Colour::Contrast, Colour::Saturation, Colour::Hue];
    image.expect_rgb()?;
    for at in rng.permutation(CHANGES.len()) {
        if let Some(interval) = intervals[at as usize] {
            // torchvision draws in single precision, which decides how exact results round.
            let drawn = rng.uniform(interval) as f32;
            image.recolour(CHANGES[at as usize](drawn.into()))?;
        }
    }
    Ok(())
}
