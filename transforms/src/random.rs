//! SplitMix64. A library's generator could change between its releases, and every shuffle with it.

/// A counter-based generator: its nth number depends only on its seed and on n.
pub struct Rng(pub u64);

/// SplitMix64's output function: a bijection in which each input bit affects every output bit.
pub fn mix(number: u64) -> u64 {
    let mixed = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

impl Rng {
    /// Returns a uniformly distributed integer.
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        mix(self.0)
    }

    /// Returns a uniformly distributed number in `0.0..1.0`.
    pub fn next_f64(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Returns a uniformly distributed number from `low` to `high`.
    pub(crate) fn uniform(&mut self, [low, high]: [f64; 2]) -> f64 {
        low + (high - low) * self.next_f64()
    }

    /// Returns a uniformly distributed integer in `0..=last`.
    pub(crate) fn up_to(&mut self, last: usize) -> usize {
        (self.next_u64() % (last as u64 + 1)) as usize
    }

    /// Returns an independent generator, so that its user's draws cannot shift later ones.
    pub(crate) fn split(&mut self) -> Self {
        Self(self.next_u64())
    }

    /// Returns the numbers below `count` in a random order.
    pub fn permutation(&mut self, count: usize) -> Vec<u32> {
        let mut numbers: Vec<u32> = (0..count as u32).collect();
        for last in 1..count {
            numbers.swap(last, self.up_to(last));
        }
        numbers
    }
}
