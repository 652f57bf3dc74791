//! The steps that change samples. Only `cast_labels` may be used on a mask.

use tilecache_protocol::{Error, Result, SampleType};

use super::{PassBuilder, check_per_channel, check_size};
use crate::image::{Content, Layout};
use crate::kernels::colour::{Levels, integer_scale};
use crate::kernels::pointwise::{Colour, Operation};
use crate::plan::passes::Work;
use crate::sample::{self, Sample, with_type};

const UNCHANGED: &[[f32; 2]] = &[[1.0, 0.0]];

impl<'a> PassBuilder<'a> {
    pub fn blur(&mut self, taps: [usize; 2], sigma: f64) -> Result<()> {
        let [width, height] = self.layout().size;
        if taps[0] / 2 >= width || taps[1] / 2 >= height {
            let [across, down] = taps;
            return Err(Error::invalid(format!(
                "a kernel of {across} x {down} is too large for an image of {width} x {height} pixels"
            )));
        }
        self.flush();
        self.push(Work::Blur { taps, sigma }, self.needed_layout());
        Ok(())
    }

    /// Appends an operation whose result has type `to`, to the last pass if that is possible.
    fn pointwise(&mut self, operation: Operation<'a>, to: SampleType) {
        self.flush();
        if self.stored.channels != 3 {
            self.set_order(true);
        }
        let layout = Layout { sample_type: to, channels_first: true, ..self.needed_layout() };
        let Some((operations, output)) = self.open_pointwise() else {
            return self.push(Work::Pointwise(vec![operation]), layout);
        };
        match (operations.last_mut(), operation) {
            (Some(Operation::Colour(Colour::MeasureGrey, _)), _) => {
                return self.push(Work::Pointwise(vec![operation]), layout);
            }
            (Some(Operation::Linear(_, own @ UNCHANGED)), Operation::Linear(1.0, maps)) => {
                *own = maps
            }
            _ => operations.push(operation),
        }
        (*output, self.stored) = (layout, layout);
    }

    /// Fails unless the image is RGB. Otherwise returns the levels of its samples.
    pub fn expect_rgb(&self) -> Result<Levels> {
        let Layout { channels, sample_type, content, .. } = self.stored;
        (content == Content::Rgb).then(|| Levels::of(sample_type)).ok_or_else(|| {
            let (noun, name) =
                (if channels == 1 { "channel" } else { "channels" }, sample_type.name());
            Error::invalid(format!(
                "a colour step needs an RGB image, and this one has {channels} {noun} of {name}"
            ))
        })
    }

    pub fn recolour(&mut self, colour: Colour) -> Result<()> {
        let (levels, sample_type) = (self.expect_rgb()?, self.stored.sample_type);
        match colour {
            Colour::Contrast(_) => {
                self.pointwise(Operation::Colour(Colour::MeasureGrey, levels), sample_type)
            }
            Colour::Solarize(threshold) if threshold > levels.white => {
                let (white, name) = (levels.white, sample_type.name());
                return Err(Error::invalid(format!(
                    "the threshold is {threshold}, but white is {white} in an image of {name}"
                )));
            }
            _ => {}
        }
        self.pointwise(Operation::Colour(colour, levels), sample_type);
        Ok(())
    }

    /// Converts to another sample type. With `scales`, white stays white.
    pub fn convert(&mut self, to: SampleType, scales: bool) -> Result<()> {
        let (old, new) = (Levels::of(self.stored.sample_type), Levels::of(to));
        if to == self.stored.sample_type {
            return Ok(());
        }
        check_size(Layout { sample_type: to, ..self.layout() })?;
        let factor = match (old.is_integer, new.is_integer) {
            _ if !scales => 1.0,
            (true, true) => (new.white + 1.0) / (old.white + 1.0),
            (false, true) => integer_scale(new.white),
            (_, false) => old.white.recip(),
        };
        self.pointwise(Operation::Linear(factor, UNCHANGED), to);
        if new.is_integer {
            let range = with_type!(to, T => [T::MIN.to_f32(), T::MAX.to_f32()]);
            self.pointwise(Operation::Truncate(range), to);
        }
        Ok(())
    }

    pub fn cast_labels(&mut self, to: SampleType) -> Result<()> {
        if to != self.stored.sample_type {
            check_size(Layout { sample_type: to, ..self.layout() })?;
            self.flush();
            self.push(Work::CastLabels, Layout { sample_type: to, ..self.needed_layout() });
        }
        Ok(())
    }

    /// `maps` has a (factor, offset) for all channels, or one for each.
    pub fn normalize(&mut self, maps: &'a [[f32; 2]]) -> Result<()> {
        let Layout { channels, sample_type, .. } = self.stored;
        if sample::is_integer(sample_type) {
            let name = sample_type.name();
            return Err(Error::invalid(format!(
                "the image is {name}: put ToDtype(float32, scale=True) before this step"
            )));
        }
        check_per_channel("mean and std have", maps.len(), channels)?;
        self.pointwise(Operation::Linear(1.0, maps), sample_type);
        Ok(())
    }
}
