//! The downward pass of a bilinear resize, for rows that come a few at a time. The library that
//! does all other passes needs the whole image; a test keeps the two equal to the last bit.

use std::ops::Range;

/// Weights are fixed-point numbers that fit an `i16`, with at most this many bits of fraction.
const MOST_BITS: u32 = 21;

/// A triangle filter, as wide as two rows of whichever image has fewer.
#[derive(Clone, Copy)]
struct Triangle {
    rows: usize,
    /// Source rows for each row that is made.
    step: f64,
}

impl Triangle {
    fn middle(self, y: usize) -> f64 {
        (y as f64 + 0.5) * self.step
    }

    /// The source rows under row `y`.
    fn span(self, y: usize) -> Range<usize> {
        let reach = self.step.max(1.0);
        (self.middle(y) - reach) as usize..self.rows.min((self.middle(y) + reach).ceil() as usize)
    }

    /// Their weights, which add up to one.
    fn weights(self, y: usize) -> impl Iterator<Item = f64> {
        let slope = self.step.max(1.0).recip();
        let peak = self.middle(y) - 0.5;
        let height = move |row: usize| (1.0 - ((row as f64 - peak) * slope).abs()).max(0.0);
        let total: f64 = self.span(y).map(height).sum();
        self.span(y).map(move |row| height(row) / total)
    }
}

pub struct RowMixer<'a> {
    filter: Triangle,
    bits: u32,
    row_bytes: usize,
    out: &'a mut [u8],
    /// The rows of `out` that are written.
    written: usize,
    /// The source rows that are still needed, from number `first` on.
    held: Vec<u8>,
    first: usize,
}

impl<'a> RowMixer<'a> {
    /// Makes the `to` rows of `out`, out of `from` rows of the same length.
    pub fn new(from: usize, to: usize, out: &'a mut [u8]) -> Self {
        let filter = Triangle { rows: from, step: from as f64 / to as f64 };
        let heaviest = (0..to).flat_map(|y| filter.weights(y)).fold(0.0, f64::max);
        let fits = |bits: &u32| (heaviest * f64::from(1 << bits)).round() <= i16::MAX.into();
        let bits = (1..=MOST_BITS).rev().find(fits).unwrap_or(1);
        Self {
            filter,
            bits,
            row_bytes: out.len() / to,
            out,
            written: 0,
            held: Vec::new(),
            first: 0,
        }
    }

    /// Takes the next source rows, and writes all rows that can now be made.
    pub fn add(&mut self, rows: &[u8]) {
        self.held.extend_from_slice(rows);
        let end = self.first + self.held.len() / self.row_bytes;
        let mut sums = vec![0; self.row_bytes];
        for out in self.out.chunks_exact_mut(self.row_bytes).skip(self.written) {
            let span = self.filter.span(self.written);
            if span.end > end {
                break;
            }
            sums.fill(1 << (self.bits - 1));
            let sources = self.held.chunks_exact(self.row_bytes).skip(span.start - self.first);
            for (weight, source) in self.filter.weights(self.written).zip(sources) {
                let weight = (weight * f64::from(1 << self.bits)).round() as i32;
                for (sum, &sample) in sums.iter_mut().zip(source) {
                    *sum += weight * i32::from(sample);
                }
            }
            for (sample, sum) in out.iter_mut().zip(&sums) {
                *sample = (sum >> self.bits).min(255) as u8;
            }
            self.written += 1;
        }
        let needed = self.filter.span(self.written).start.min(end);
        self.held.drain(..(needed - self.first) * self.row_bytes);
        self.first = needed;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::pixels::resample::bilinear_pass;

    proptest! {
        #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn bands_give_the_pixels_of_one_pass(
            from in prop_oneof![1..60usize, 60..6000usize],
            to in 1..70usize,
            band in 1..700usize,
            seed: u64,
        ) {
            let noise = |at: u64| ((at ^ seed).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40).pow(2) >> 20;
            let source: Vec<u8> = (0..from as u64 * 15).map(|at| noise(at) as u8).collect();
            let mut expected = vec![0; to * 15];
            bilinear_pass(&source, [5, from], &mut expected, [5, to]).unwrap();
            let mut found = vec![0; to * 15];
            let mut mixer = RowMixer::new(from, to, &mut found);
            source.chunks(band * 15).for_each(|rows| mixer.add(rows));
            prop_assert_eq!(found, expected);
        }
    }
}
