//! Checks each drawn step against the image that it gets, and fuses the steps into passes.

use tilecache_protocol::{Error, Result, SampleType};

use super::index_map::IndexMap;
use super::passes::{Pass, Passes, Work};
use crate::image::{Content, Layout, Rect};
use crate::kernels::blur::reflect;
use crate::kernels::colour::{Levels, integer_scale};
use crate::kernels::gather::OUTSIDE;
use crate::kernels::pointwise::{Colour, Operation};
use crate::kernels::weights::{Filter, Kernel, Resize};
use crate::sample::{self, Sample, with_type};

/// The limits of any image that a step is given or makes.
pub const MAX_SIDE: usize = 1 << 20;
const MAX_IMAGE_BYTES: usize = 16 << 30;

const UNCHANGED: &[[f32; 2]] = &[[1.0, 0.0]];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// The source pixel under each output pixel's top left corner, as PyTorch's "nearest".
    Nearest,
    /// The source pixel under each output pixel's centre.
    NearestExact,
    Filtered(Kernel),
}

#[derive(Clone, Debug)]
pub enum Padding {
    /// The value for all channels, or one for each.
    Constant(Vec<f64>),
    Edge,
    /// Mirrors the image about its outermost pixels.
    Reflect,
    /// Mirrors the image about its edges, which repeats the outermost pixels.
    Symmetric,
}

/// Geometric steps that are not yet a pass: a resize, then a choice of pixels, then a transposition.
struct Geometry {
    filters: Option<[Filter; 2]>,
    maps: [IndexMap; 2],
    /// The pixel that the maps' `OUTSIDE` stands for, if they are padded with a constant.
    fill: Vec<u8>,
    is_transposed: bool,
}

impl Geometry {
    fn identity(size: [usize; 2]) -> Self {
        Self {
            filters: None,
            maps: size.map(IndexMap::identity),
            fill: Vec::new(),
            is_transposed: false,
        }
    }

    /// The map of an axis of the output.
    fn map(&mut self, axis: usize) -> &mut IndexMap {
        &mut self.maps[axis ^ usize::from(self.is_transposed)]
    }
}

pub struct PassBuilder<'a> {
    passes: Vec<Pass<'a>>,
    /// The output of the last pass, or else the input, and the part of it that is still needed.
    stored: Layout,
    needed: Rect,
    /// What is still to be done to that part.
    pending: Geometry,
}

fn check_size(layout: Layout) -> Result<()> {
    let Layout { size: [width, height], channels, .. } = layout;
    if (1..=MAX_IMAGE_BYTES).contains(&layout.bytes()) && width.max(height) <= MAX_SIDE {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "an image of {width} x {height} pixels and {channels} channels is empty or too large: the \
         limits are {MAX_SIDE} pixels a side and {MAX_IMAGE_BYTES} bytes"
    )))
}

impl<'a> PassBuilder<'a> {
    pub fn new(input: Layout) -> Result<Self> {
        check_size(input)?;
        if input.content == Content::Rgb && input.channels != 3 {
            return Err(Error::invalid(format!("RGB has 3 channels, not {}", input.channels)));
        }
        let (needed, pending) = (Rect::whole(input.size), Geometry::identity(input.size));
        Ok(Self { passes: Vec::with_capacity(4), stored: input, needed, pending })
    }

    /// The image after the steps so far. Its order of channels is not settled until the end.
    pub fn layout(&self) -> Layout {
        let [width, height] = self.pending.maps.each_ref().map(IndexMap::len);
        let size = if self.pending.is_transposed { [height, width] } else { [width, height] };
        Layout { size, ..self.stored }
    }

    pub fn is_mask(&self) -> bool {
        self.stored.content == Content::Mask
    }

    fn push(&mut self, work: Work<'a>, output: Layout) {
        self.passes.push(Pass { source: self.needed, work, output });
        (self.stored, self.needed) = (output, Rect::whole(output.size));
    }

    /// The layout of the part that is needed.
    fn needed_layout(&self) -> Layout {
        Layout { size: self.needed.size, ..self.stored }
    }

    /// Narrows the part that is needed to `rect`, whose coordinates are within that part.
    fn need_only(&mut self, rect: Rect) {
        let origin = [0, 1].map(|axis| self.needed.origin[axis] + rect.origin[axis]);
        self.needed = Rect { origin, size: rect.size };
    }

    /// The last pass, if it is pointwise and all of its output is needed.
    fn open_pointwise(&mut self) -> Option<(&mut Vec<Operation<'a>>, &mut Layout)> {
        match self.passes.last_mut()? {
            Pass { work: Work::Pointwise(operations), output, .. }
                if output.size == self.needed.size =>
            {
                Some((operations, output))
            }
            _ => None,
        }
    }

    fn set_order(&mut self, channels_first: bool) {
        let layout = Layout { channels_first, ..self.needed_layout() };
        if self.stored.channels_first == channels_first || layout.channels == 1 {
            return;
        }
        match self.open_pointwise() {
            Some((_, output)) if layout.channels == 3 => (*output, self.stored) = (layout, layout),
            _ => self.push(Work::Reorder, layout),
        }
    }

    /// Turns the pending geometry into passes. A crop alone needs none.
    fn flush(&mut self) {
        let next = Geometry::identity(self.layout().size);
        let Geometry { filters, mut maps, fill, is_transposed } =
            std::mem::replace(&mut self.pending, next);
        let window = Rect::from_ranges(maps.each_mut().map(IndexMap::trim));
        if let Some(filters) = filters {
            let resize =
                Resize { filters, window, flips: maps.each_mut().map(IndexMap::take_flip) };
            self.need_only(resize.source());
            let is_rgb = (self.stored.channels, self.stored.sample_type) == (3, SampleType::U8);
            self.set_order(!is_rgb);
            let work = if is_rgb { Work::ResizeRgb(resize) } else { Work::ResizePlanes(resize) };
            self.push(work, Layout { size: window.size, ..self.stored });
        } else {
            self.need_only(window);
        }
        if !maps.iter().all(IndexMap::is_identity) {
            let size = maps.each_ref().map(IndexMap::len);
            self.push(Work::Gather { maps, fill }, Layout { size, ..self.stored });
        }
        if is_transposed {
            // Planes of bytes are transposed a vector at a time, and whole pixels one at a time.
            self.set_order(self.stored.channels_first || self.stored.sample_type.bytes() == 1);
            let [width, height] = self.needed.size;
            self.push(Work::Transpose, Layout { size: [height, width], ..self.stored });
        }
    }

    pub fn finish(mut self, channels_first: bool) -> Passes<'a> {
        self.flush();
        self.set_order(channels_first);
        let layout = self.needed_layout();
        if self.passes.is_empty() || layout != self.stored {
            self.push(
                Work::Gather { maps: layout.size.map(IndexMap::identity), fill: Vec::new() },
                layout,
            );
        }
        Passes(self.passes)
    }

    // Geometry

    /// `rect` must lie inside the image.
    pub fn crop(&mut self, rect: Rect) {
        (0..2).for_each(|axis| self.pending.map(axis).crop(rect.range(axis)));
    }

    pub fn flip(&mut self, axis: usize) {
        self.pending.map(axis).flip();
    }

    pub fn transpose(&mut self) {
        self.pending.is_transposed ^= true;
    }

    /// `margins` has the number of pixels to add before and after the image, along x and along y.
    pub fn pad(&mut self, margins: [[usize; 2]; 2], padding: &Padding) -> Result<()> {
        let layout = self.layout();
        let size = [0, 1].map(|axis| layout.size[axis] + margins[axis][0] + margins[axis][1]);
        check_size(Layout { size, ..layout })?;
        if let (Padding::Constant(values), true) = (padding, size != layout.size) {
            let fill = fill_pixel(values, layout)?;
            if !self.pending.fill.is_empty() && self.pending.fill != fill {
                self.flush();
            }
            self.pending.fill = fill;
        }
        for axis in (0..2).filter(|&axis| margins[axis] != [0; 2]) {
            let ([before, after], len) = (margins[axis], layout.size[axis]);
            let limit = match padding {
                Padding::Reflect => len - 1,
                Padding::Symmetric => len,
                _ => MAX_SIDE,
            };
            if before.max(after) > limit {
                let margin = before.max(after);
                return Err(Error::invalid(format!(
                    "{len} pixels are too few to mirror into a padding of {margin}"
                )));
            }
            let end = len as isize;
            let index = |at: isize| match padding {
                _ if (0..end).contains(&at) => at as usize,
                Padding::Constant(_) => OUTSIDE,
                Padding::Edge => at.clamp(0, end - 1) as usize,
                Padding::Reflect => reflect(at, len),
                Padding::Symmetric => (if at < 0 { -1 - at } else { 2 * end - 1 - at }) as usize,
            };
            self.pending.map(axis).select((-(before as isize)..end + after as isize).map(index));
        }
        Ok(())
    }

    pub fn resize(&mut self, size: [usize; 2], interpolation: Interpolation) -> Result<()> {
        let layout = self.layout();
        check_size(Layout { size, ..layout })?;
        match interpolation {
            _ if size == layout.size => {}
            Interpolation::Filtered(kernel) if !self.is_mask() => {
                self.flush();
                let filters = [0, 1].map(|axis| Filter::new(kernel, layout.size[axis], size[axis]));
                self.pending = Geometry { filters: Some(filters), ..Geometry::identity(size) };
            }
            _ => {
                let offset = if interpolation == Interpolation::NearestExact { 0.5 } else { 0.0 };
                for (axis, (from, to)) in layout.size.into_iter().zip(size).enumerate() {
                    // PyTorch computes in single precision, which decides the ties.
                    let step = from as f32 / to as f32;
                    let index = |at: usize| (((at as f32 + offset) * step) as usize).min(from - 1);
                    self.pending.map(axis).select((0..to).map(index));
                }
            }
        }
        Ok(())
    }

    // Values. Only `cast_labels` may be used on a mask.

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

fn check_per_channel(subject: &str, count: usize, channels: usize) -> Result<()> {
    (count == 1 || count == channels).then_some(()).ok_or_else(|| {
        Error::invalid(format!(
            "{subject} {count} values: give one, or one for each of the {channels} channels"
        ))
    })
}

fn fill_pixel(values: &[f64], layout: Layout) -> Result<Vec<u8>> {
    check_per_channel("fill has", values.len(), layout.channels)?;
    let mut pixel = Vec::new();
    for &value in values.iter().cycle().take(layout.channels) {
        sample::push(layout.sample_type, value, &mut pixel).ok_or_else(|| {
            Error::invalid(format!("a fill of {value} does not fit {}", layout.sample_type.name()))
        })?;
    }
    Ok(pixel)
}
