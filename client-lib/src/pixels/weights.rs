//! The filter weights of an antialiased bilinear resize along one axis.

use std::ops::Range;

use tilecache_protocol::Result;

use super::buffer::out_of_memory;
use crate::geometry::region::Sampling;

/// The maximum number of fractional bits in a weight, which is a fixed-point `i16`.
const MAX_FRACTION_BITS: u32 = 21;

/// A triangle filter that resizes `from` pixels to `to`, two pixels of the coarser image wide.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TriangleFilter {
    pub from: usize,
    pub to: usize,
    start: f64,
    step: f64,
}

impl TriangleFilter {
    pub fn for_axes(from: [usize; 2], to: [usize; 2], sampling: Sampling) -> [Self; 2] {
        let Sampling { start, step } = sampling;
        [0, 1].map(|at| Self { from: from[at], to: to[at], start: start[at], step: step[at] })
    }

    /// The source pixels that contribute to output pixel `at`, and their weights, which sum to one.
    fn weights(self, at: usize) -> (Range<usize>, impl Iterator<Item = f64>) {
        let radius = self.step.max(1.0);
        let slope = radius.recip();
        let centre = self.start + (at as f64 + 0.5) * self.step - 0.5;
        let end = self.from.min((centre + radius).ceil() as usize);
        let span = ((centre - radius + 1.0) as usize).min(end - 1)..end;
        let height = move |pixel: usize| (1.0 - ((pixel as f64 - centre) * slope).abs()).max(0.0);
        let total: f64 = span.clone().map(height).sum();
        (span.clone(), span.map(move |pixel| height(pixel) / total))
    }
}

#[derive(Default)]
pub struct Weights {
    pub filter: TriangleFilter,
    pub bits: u32,
    /// The range of source pixels that contributes to each output pixel.
    pub spans: Vec<Range<usize>>,
    /// `taps` weights for each output pixel, padded with zeros. `taps` is a multiple of four.
    pub values: Vec<i16>,
    pub taps: usize,
}

impl Weights {
    /// Computes the weights of `filter`, unless the previous patch used the same one, as most do.
    pub fn set(&mut self, filter: TriangleFilter) -> Result<()> {
        if self.filter == filter {
            return Ok(());
        }
        *self = Self::default();
        self.spans.try_reserve(filter.to).map_err(|_| out_of_memory())?;
        let mut max_weight = 0.0;
        for (span, weights) in (0..filter.to).map(|at| filter.weights(at)) {
            max_weight = weights.fold(max_weight, f64::max);
            self.taps = self.taps.max(span.len().next_multiple_of(4));
            self.spans.push(span);
        }
        let fits = |bits: &u32| (max_weight * f64::from(1 << bits)).round() <= i16::MAX.into();
        self.bits = (1..=MAX_FRACTION_BITS).rev().find(fits).unwrap_or(1);
        self.values.try_reserve(filter.to * self.taps).map_err(|_| out_of_memory())?;
        let one = f64::from(1 << self.bits);
        for at in 0..filter.to {
            self.values.extend(filter.weights(at).1.map(|weight| (weight * one + 0.5) as i16));
            self.values.resize((at + 1) * self.taps, 0);
        }
        self.filter = filter;
        Ok(())
    }

    /// The weights of output pixel `at`, without padding.
    pub fn of_pixel(&self, at: usize) -> &[i16] {
        &self.values[at * self.taps..][..self.spans[at].len()]
    }
}
