//! The geometry and the filter weights of a resize.

use std::ops::Range;

use tilecache_protocol::Result;
use tilecache_protocol::allocation::out_of_memory;

use crate::buffer::grow_to;
use crate::image::Rect;

/// The maximum number of fractional bits in a weight, which is a fixed-point `i16`.
const MAX_FRACTION_BITS: u32 = 21;

/// The shape of a resampling filter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kernel {
    /// Bilinear with antialiasing: a triangle that is two pixels of the coarser image wide.
    #[default]
    Bilinear,
    /// Bilinear without antialiasing: a triangle that is two source pixels wide.
    AliasedBilinear,
    /// Bicubic with antialiasing: the Catmull-Rom spline, as in Pillow.
    Bicubic,
}

/// A filter that resizes one axis. Output pixel `n` starts at source position `start + n * step`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Filter {
    /// The filter's shape.
    pub kernel: Kernel,
    /// The number of source pixels.
    pub from: usize,
    /// The number of output pixels.
    pub to: usize,
    /// The source position of the output's first edge.
    pub start: f64,
    /// The number of source pixels per output pixel.
    pub step: f64,
}

impl Filter {
    /// A filter that maps all of `from` pixels to all of `to`.
    pub fn new(kernel: Kernel, from: usize, to: usize) -> Self {
        Self { kernel, from, to, start: 0.0, step: from as f64 / to as f64 }
    }

    /// The number of source pixels in one unit of the kernel.
    #[inline(always)]
    fn stretch(&self) -> f64 {
        if self.kernel == Kernel::AliasedBilinear { 1.0 } else { self.step.max(1.0) }
    }

    #[inline(always)]
    fn centre(&self, at: usize) -> f64 {
        self.start + (at as f64 + 0.5) * self.step - 0.5
    }

    /// The source pixels that contribute to output pixel `at`.
    #[inline(always)]
    fn span(&self, at: usize) -> Range<usize> {
        let radius = self.stretch() * if self.kernel == Kernel::Bicubic { 2.0 } else { 1.0 };
        let centre = self.centre(at);
        let end = self.from.min((centre + radius).ceil() as usize);
        ((centre - radius + 1.0) as usize).min(end - 1)..end
    }

    /// The kernel's value at `distance` from its centre, in the kernel's units.
    #[inline(always)]
    fn height(&self, distance: f64) -> f64 {
        match (self.kernel, distance) {
            (Kernel::Bicubic, ..1.0) => (1.5 * distance - 2.5) * distance * distance + 1.0,
            (Kernel::Bicubic, _) => ((2.5 - 0.5 * distance) * distance - 4.0) * distance + 2.0,
            _ => (1.0 - distance).max(0.0),
        }
    }
}

/// A resize, with the crop and the flips that follow it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resize {
    /// The horizontal and the vertical filter.
    pub filters: [Filter; 2],
    /// The part of the resized image that is written.
    pub window: Rect,
    /// Whether the window is written in reverse along each axis.
    pub flips: [bool; 2],
}

impl Resize {
    /// The part of the source that the window needs. A kernel is given only this part.
    pub fn source(&self) -> Rect {
        Rect::from_ranges([0, 1].map(|axis| {
            let (filter, outputs) = (&self.filters[axis], self.window.range(axis));
            filter.span(outputs.start).start..filter.span(outputs.end - 1).end
        }))
    }

    /// Converts between a column or row of the window and its place in the output, either way.
    #[inline(always)]
    pub(crate) fn flipped(&self, axis: usize, at: usize) -> usize {
        if self.flips[axis] { self.window.size[axis] - 1 - at } else { at }
    }
}

/// The weights of a [`Filter`], for all of its output pixels.
#[derive(Default)]
pub struct Weights {
    filter: Filter,
    /// The range of source pixels that contributes to each output pixel.
    pub spans: Vec<Range<usize>>,
    /// The length of the longest span, rounded up to an even number.
    pub taps: usize,
    /// `taps` weights for each output pixel, which sum to one. Those past its span are zero.
    pub exact: Vec<f64>,
    /// The same weights with `bits` fractional bits.
    pub fixed: Vec<i16>,
    pub bits: u32,
}

impl Weights {
    /// Computes the weights of `filter`, unless the previous image used the same one.
    #[inline(always)]
    pub fn set(&mut self, filter: Filter) -> Result<()> {
        if self.filter == filter {
            return Ok(());
        }
        self.filter = Filter::default();
        self.spans.clear();
        self.spans
            .try_reserve(filter.to)
            .map_err(|_| out_of_memory(filter.to.saturating_mul(size_of::<usize>())))?;
        self.taps = 0;
        for at in 0..filter.to {
            let span = filter.span(at);
            self.taps = self.taps.max(span.len().next_multiple_of(2));
            self.spans.push(span);
        }

        let exact = grow_to(&mut self.exact, filter.to.saturating_mul(self.taps))?;
        exact.fill(0.0);
        let slope = filter.stretch().recip();
        let mut max_weight = 0.0;
        for (at, (span, weights)) in self.spans.iter().zip(exact.chunks_mut(self.taps)).enumerate()
        {
            let (centre, weights) = (filter.centre(at), &mut weights[..span.len()]);
            let mut total = 0.0;
            for (pixel, weight) in span.clone().zip(&mut *weights) {
                *weight = filter.height(((pixel as f64 - centre) * slope).abs());
                total += *weight;
            }
            for weight in weights {
                *weight /= total;
                max_weight = if *weight > max_weight { *weight } else { max_weight };
            }
        }

        let fits = |bits: &u32| (max_weight * f64::from(1 << bits)).round() <= i16::MAX.into();
        self.bits = (1..=MAX_FRACTION_BITS).rev().find(fits).unwrap_or(1);
        let one = f64::from(1 << self.bits);
        for (fixed, weight) in grow_to(&mut self.fixed, exact.len())?.iter_mut().zip(exact) {
            *fixed = (*weight * one + 0.5_f64.copysign(*weight)) as i16;
        }
        self.filter = filter;
        Ok(())
    }

    /// Where the weights of output pixel `at` are in `exact` and `fixed`, with their padding.
    #[inline(always)]
    pub fn of_pixel(&self, at: usize) -> Range<usize> {
        at * self.taps..(at + 1) * self.taps
    }
}
