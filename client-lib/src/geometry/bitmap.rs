//! A compressed 2D bitmap, for the tissue and the grids of a cohort too large to keep as bits.

use std::ops::Range;

use roaring::RoaringBitmap;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first byte of an encoded bitmap. Pickles hold such bytes, so keep reading every version.
const FORMAT_VERSION: u8 = 1;
pub const MAX_PIXELS: u64 = 1 << 32;

/// A Roaring bitmap in which pixel (x, y) is bit `y * width + x`.
#[derive(Clone, Debug, PartialEq)]
pub struct Bitmap {
    bits: RoaringBitmap,
    width: u32,
}

impl Bitmap {
    pub fn new(mut bits: RoaringBitmap, width: u32) -> Self {
        bits.optimize();
        // A clone has none of the spare capacity that building left.
        Self { bits: bits.clone(), width: width.max(1) }
    }

    fn bit(&self, x: u32, y: u32) -> u64 {
        u64::from(y) * u64::from(self.width) + u64::from(x)
    }

    fn pixel(&self, bit: u32) -> [u32; 2] {
        [bit % self.width, bit / self.width]
    }

    /// The number of set pixels.
    pub fn count(&self) -> u64 {
        self.bits.len()
    }

    /// The number of set pixels before (x, y), in row-major order.
    pub fn count_before(&self, [x, y]: [u32; 2]) -> u64 {
        let previous = self.bit(x, y).min(MAX_PIXELS).checked_sub(1);
        previous.map_or(0, |bit| self.bits.rank(bit as u32))
    }

    pub fn contains(&self, [x, y]: [u32; 2]) -> bool {
        x < self.width && u32::try_from(self.bit(x, y)).is_ok_and(|bit| self.bits.contains(bit))
    }

    /// The set pixel that has `before` set pixels before it.
    pub fn nth(&self, before: u64) -> Option<[u32; 2]> {
        Some(self.pixel(self.bits.select(before.try_into().ok()?)?))
    }

    /// The set pixels from (x, y) on, in row-major order.
    pub fn pixels_from(&self, [x, y]: [u32; 2]) -> impl Iterator<Item = [u32; 2]> {
        self.bits.range(self.bit(x, y) as u32..).map(|bit| self.pixel(bit))
    }

    /// The runs of set pixels within some `columns` of row `y`.
    pub fn runs_in_row(&self, y: u32, columns: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let row = self.bit(0, y);
        let (start, end) = (row + u64::from(columns.start), row + u64::from(columns.end));
        let end = end.min(MAX_PIXELS);
        let mut bits = (start < end).then(|| self.bits.range(start as u32..=(end - 1) as u32));
        std::iter::from_fn(move || bits.as_mut()?.next_range())
            .map(move |run| run.start() - row as u32..run.end() - row as u32 + 1)
    }

    /// Calls `visit` with the row and the columns of each run of set pixels, in row-major order.
    pub fn for_each_run(&self, mut visit: impl FnMut(u32, Range<u32>)) {
        let mut bits = self.bits.iter();
        while let Some(run) = bits.next_range() {
            let [mut x, mut y] = self.pixel(*run.start());
            let mut left = u64::from(run.end() - run.start()) + 1;
            while left > 0 {
                let length = left.min((self.width - x).into());
                visit(y, x..x + length as u32);
                (x, y, left) = (0, y.wrapping_add(1), left - length);
            }
        }
    }

    /// Whether the bitmap has this `width`, and no set pixel in row `height` or later.
    pub fn fits(&self, [width, height]: [u32; 2]) -> bool {
        self.width == width.max(1) && self.bits.max().is_none_or(|bit| bit / self.width < height)
    }

    /// Serialises `header` and the bitmap. The bits are in Roaring's portable format.
    pub fn encode(&self, header: impl Serialize) -> Vec<u8> {
        let start = (FORMAT_VERSION, self.width, header);
        let mut bytes = postcard::to_stdvec(&start).expect("numbers can be serialised");
        self.bits.serialize_into(&mut bytes).expect("a vector accepts every write");
        bytes
    }

    pub fn decode<Header: DeserializeOwned>(bytes: &[u8]) -> Option<(Header, Self)> {
        let ((FORMAT_VERSION, width @ 1.., header), rest) =
            postcard::take_from_bytes(bytes).ok()?
        else {
            return None;
        };
        Some((header, Self { bits: RoaringBitmap::deserialize_from(rest).ok()?, width }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_query_agrees_with_a_list_of_pixels(width in 1..700u32, longest in 1..900usize, lengths in prop::collection::vec(0..900usize, 0..600)) {
            let flags = lengths.iter().enumerate().flat_map(|(at, length)| vec![at % 2 == 1; length % longest + 1]);
            let bits: Vec<u32> = (0..).zip(flags).filter_map(|(bit, flag)| flag.then_some(bit)).collect();
            let pixels: Vec<_> = bits.iter().map(|bit| [bit % width, bit / width]).collect();
            let encoded = Bitmap::new(bits.iter().collect(), width).encode(7u8);
            let (header, bitmap) = Bitmap::decode::<u8>(&encoded).unwrap();
            prop_assert_eq!((header, bitmap.count()), (7, pixels.len() as u64));
            prop_assert!(Bitmap::decode::<u8>(&encoded[..encoded.len() - 1]).is_none());

            let mut visited = Vec::new();
            bitmap.for_each_run(|y, columns| visited.extend(columns.map(|x| [x, y])));
            prop_assert_eq!(&visited, &pixels);
            for (number, &[x, y]) in pixels.iter().enumerate().step_by(997) {
                prop_assert_eq!(bitmap.nth(number as u64), Some([x, y]));
                prop_assert_eq!(bitmap.count_before([x, y]), number as u64);
                prop_assert!(bitmap.pixels_from([x, y]).take(9).eq(pixels[number..].iter().copied().take(9)));
                let columns = x / 2..(x + 40).min(width);
                let expected = columns.clone().filter(|&x| bitmap.contains([x, y]));
                prop_assert!(bitmap.runs_in_row(y, columns).flatten().eq(expected));
            }
        }
    }
}
