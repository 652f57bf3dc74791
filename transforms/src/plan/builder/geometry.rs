//! The steps that move pixels. They only change the pending geometry, and masks follow them.

use tilecache_protocol::{Error, Result};

use super::{Geometry, MAX_SIDE, PassBuilder, check_per_channel, check_size};
use crate::image::{Layout, Rect};
use crate::kernels::blur::reflect;
use crate::kernels::gather::OUTSIDE;
use crate::kernels::weights::{Filter, Kernel};
use crate::sample;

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

impl PassBuilder<'_> {
    /// `rect` must lie inside the image.
    pub fn crop(&mut self, rect: Rect) {
        let size = self.layout().size;
        let spare = |axis: usize| (size[axis] - rect.size[axis]) as f64;
        self.frame.shift([0, 1].map(|axis| rect.origin[axis] as f64 - spare(axis) / 2.0));
        (0..2).for_each(|axis| self.pending.map(axis).crop(rect.range(axis)));
    }

    pub fn flip(&mut self, axis: usize) {
        self.frame.scale(axis, -1.0);
        self.pending.map(axis).flip();
    }

    pub fn transpose(&mut self) {
        self.frame.transpose();
        self.pending.is_transposed ^= true;
    }

    /// `margins` has the number of pixels to add before and after the image, along x and along y.
    pub fn pad(&mut self, margins: [[usize; 2]; 2], padding: &Padding) -> Result<()> {
        let layout = self.layout();
        let size = [0, 1].map(|axis| layout.size[axis] + margins[axis][0] + margins[axis][1]);
        check_size(Layout { size, ..layout })?;
        self.frame.shift(margins.map(|[before, after]| (after as f64 - before as f64) / 2.0));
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
        (0..2)
            .for_each(|axis| self.frame.scale(axis, layout.size[axis] as f64 / size[axis] as f64));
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
