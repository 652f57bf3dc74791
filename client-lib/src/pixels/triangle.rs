//! The weights of an antialiased bilinear resize, along one axis.

use std::ops::Range;

use tilecache_protocol::Result;

use super::buffer::out_of_memory;
use crate::geometry::cutout::Sampling;

/// Weights are fixed-point numbers that fit an `i16`, with at most this many bits of fraction.
const MOST_BITS: u32 = 21;

/// A triangle filter, as wide as two pixels of whichever image has fewer.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Triangle {
    pub from: usize,
    pub to: usize,
    start: f64,
    step: f64,
}

impl Triangle {
    pub fn both(from: [usize; 2], to: [usize; 2], sampling: Sampling) -> [Self; 2] {
        let Sampling { start, step } = sampling;
        [0, 1].map(|at| Self { from: from[at], to: to[at], start: start[at], step: step[at] })
    }

    /// The source pixels under pixel `at`, and their weights, which add up to one.
    fn weights(self, at: usize) -> (Range<usize>, impl Iterator<Item = f64>) {
        let reach = self.step.max(1.0);
        let slope = reach.recip();
        let peak = self.start + (at as f64 + 0.5) * self.step - 0.5;
        let end = self.from.min((peak + reach).ceil() as usize);
        let span = ((peak - reach + 1.0) as usize).min(end - 1)..end;
        let height = move |pixel: usize| (1.0 - ((pixel as f64 - peak) * slope).abs()).max(0.0);
        let total: f64 = span.clone().map(height).sum();
        (span.clone(), span.map(move |pixel| height(pixel) / total))
    }
}

#[derive(Default)]
pub struct Weights {
    pub filter: Triangle,
    pub bits: u32,
    /// The source pixels under each that is made.
    pub spans: Vec<Range<usize>>,
    /// For each that is made, `taps` weights. That is a multiple of four, and the rest are zero.
    pub values: Vec<i16>,
    pub taps: usize,
}

impl Weights {
    /// Patches mostly have the same filter as the one before.
    pub fn set(&mut self, filter: Triangle) -> Result<()> {
        if self.filter == filter {
            return Ok(());
        }
        *self = Self::default();
        self.spans.try_reserve(filter.to).map_err(|_| out_of_memory())?;
        let mut heaviest = 0.0;
        for (span, weights) in (0..filter.to).map(|at| filter.weights(at)) {
            heaviest = weights.fold(heaviest, f64::max);
            self.taps = self.taps.max(span.len().next_multiple_of(4));
            self.spans.push(span);
        }
        let fits = |bits: &u32| (heaviest * f64::from(1 << bits)).round() <= i16::MAX.into();
        self.bits = (1..=MOST_BITS).rev().find(fits).unwrap_or(1);
        self.values.try_reserve(filter.to * self.taps).map_err(|_| out_of_memory())?;
        let one = f64::from(1 << self.bits);
        for at in 0..filter.to {
            self.values.extend(filter.weights(at).1.map(|weight| (weight * one + 0.5) as i16));
            self.values.resize((at + 1) * self.taps, 0);
        }
        self.filter = filter;
        Ok(())
    }

    /// The weights of [`Self::spans`]`[at]`.
    pub fn of(&self, at: usize) -> &[i16] {
        &self.values[at * self.taps..][..self.spans[at].len()]
    }
}
