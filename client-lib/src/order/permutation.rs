//! A keyed permutation: a Feistel network, with cycle walking to fit it to any length.

use tilecache_protocol::{Error, Result};
use tilecache_transforms::{Rng, mix};

const ROUNDS: usize = 6;
/// Narrower halves would make some orders of a few numbers much more likely than others.
const MIN_HALF_BITS: u32 = 4;

/// A random order of the numbers below a length, which needs no memory. The order depends only on
/// the length and the key, in every release.
#[derive(Clone, Debug)]
pub struct Permutation {
    length: u64,
    half_bits: u32,
    round_keys: [u64; ROUNDS],
}

impl Permutation {
    /// The permutation of `0..length` that `key` selects.
    pub fn new(length: u64, key: u64) -> Self {
        let bits = u64::BITS - length.saturating_sub(1).leading_zeros();
        let mut random = Rng(key);
        let round_keys = [(); ROUNDS].map(|()| random.next_u64());
        Self { length, half_bits: bits.div_ceil(2).max(MIN_HALF_BITS), round_keys }
    }

    /// The number at `position`, which must be less than the length.
    pub fn get(&self, position: u64) -> Result<u64> {
        let length = self.length;
        if position >= length {
            return Err(Error::invalid(format!("an order of {length} has no position {position}")));
        }
        // The network permutes a larger range, so this walk returns to `position` at the latest.
        let mut number = self.encrypt(position);
        while number >= length {
            number = self.encrypt(number);
        }
        Ok(number)
    }

    fn encrypt(&self, number: u64) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        let (mut left, mut right) = (number >> self.half_bits, number & mask);
        for key in self.round_keys {
            (left, right) = (right, left ^ (mix(right ^ key) & mask));
        }
        left << self.half_bits | right
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn order(length: u64, key: u64) -> Vec<u64> {
        let permutation = Permutation::new(length, key);
        (0..length).map(|position| permutation.get(position).unwrap()).collect()
    }

    #[test]
    fn each_number_comes_once() {
        for length in [0, 1, 2, 255, 256, 257, 1025, 70_001] {
            let mut numbers = order(length, length);
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..length));
            assert!(Permutation::new(length, 0).get(length).is_err());
        }
        assert!(Permutation::new(u64::MAX, 0).get(u64::MAX - 1).is_ok());
    }

    #[test]
    fn all_orders_of_four_numbers_are_about_equally_likely() {
        let mut counts = HashMap::new();
        for key in 0..24_000 {
            *counts.entry(order(4, key)).or_insert(0) += 1;
        }
        assert!(counts.len() == 24 && counts.values().all(|count| (880..1120).contains(count)));
    }

    #[test]
    fn neighbours_land_as_far_apart_as_random_numbers_do() {
        let numbers = order(100_000, 1);
        let gaps = numbers.windows(2).map(|pair| pair[0].abs_diff(pair[1]));
        assert!((32_900..33_800).contains(&(gaps.sum::<u64>() / 99_999)));
    }
}
