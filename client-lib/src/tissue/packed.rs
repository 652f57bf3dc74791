//! The compressed tissue mask, and measurements of how much tissue a box contains.

use roaring::RoaringBitmap;
use tilecache_protocol::{Error, Result};

use super::mask::Tissue;
use crate::geometry::bitmap::{Bitmap, MAX_PIXELS};

/// A [`Tissue`] mask that takes about four bytes for each run of tissue pixels. Patches are placed
/// in it without unpacking it.
#[derive(Clone, Debug, PartialEq)]
pub struct PackedTissue {
    /// The bitmap's rows are padded to whole bytes, with bits that are not set.
    bitmap: Bitmap,
    size: [u32; 2],
    area: u64,
}

impl PackedTissue {
    /// Compresses a mask of fewer than 2^32 pixels.
    pub fn new(tissue: &Tissue) -> Result<Self> {
        let size @ [width, height] = tissue.size();
        if tissue.bits().len() as u64 >= MAX_PIXELS / 8 {
            let message = format!("a tissue mask of {width} x {height} is too large: shrink it");
            return Err(Error::invalid(message));
        }
        let (mut bytes, row_bytes) = (tissue.bits().to_vec(), width.div_ceil(8));
        for row in bytes.chunks_exact_mut(row_bytes as usize) {
            row[row_bytes as usize - 1] &= u8::MAX >> (8 * row_bytes - width);
        }
        let bitmap = Bitmap::new(RoaringBitmap::from_lsb0_bytes(0, &bytes), 8 * row_bytes);
        Ok(Self { area: bitmap.count(), bitmap, size })
    }

    /// The mask at one bit per pixel.
    pub fn unpack(&self) -> Result<Tissue<'static>> {
        let row_bytes = self.size[0].div_ceil(8) as usize;
        let mut bytes = vec![0; row_bytes * self.size[1] as usize];
        self.bitmap.for_each_run(|y, columns| {
            for x in columns {
                bytes[y as usize * row_bytes + x as usize / 8] |= 1 << (x % 8);
            }
        });
        Tissue::new(bytes, self.size)
    }

    /// Serialises the mask, so that another process or release can use [`Self::from_bytes`].
    pub fn to_bytes(&self) -> Vec<u8> {
        self.bitmap.encode(self.size)
    }

    /// Restores a saved mask.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let is_valid = |([width, height], bitmap): &([u32; 2], Bitmap)| {
            let padded = u64::from(*width).next_multiple_of(8);
            (1..MAX_PIXELS).contains(&(padded * u64::from(*height)))
                && bitmap.fits([padded as u32, *height])
        };
        let message = "these bytes are not a packed tissue mask, or a later release packed it";
        let (size, bitmap) =
            Bitmap::decode(bytes).filter(is_valid).ok_or_else(|| Error::invalid(message))?;
        Ok(Self { area: bitmap.count(), bitmap, size })
    }

    pub(super) fn size(&self) -> [u32; 2] {
        self.size
    }

    /// The number of tissue pixels.
    pub(super) fn area(&self) -> u64 {
        self.area
    }

    pub(super) fn bitmap(&self) -> &Bitmap {
        &self.bitmap
    }

    /// A box's two edges along `axis`, clamped to the mask.
    fn clipped(&self, axis: usize, start: f64, span: f64) -> [f64; 2] {
        [start, start + span].map(|at| at.clamp(0.0, self.size[axis].into()))
    }

    /// The rows that a box overlaps, each with the fraction of its height that the box covers.
    fn rows(&self, top: f64, height: f64) -> impl Iterator<Item = (u32, f64)> + use<> {
        let [top, bottom] = self.clipped(1, top, height);
        let covered = move |y: u32| bottom.min(f64::from(y) + 1.0) - top.max(y.into());
        (top as u32..bottom.ceil() as u32).map(move |y| (y, covered(y)))
    }

    /// The tissue fraction of the part of a box that lies on the slide. The box is in mask pixels.
    pub(super) fn fraction(&self, corner: [f64; 2], span: [f64; 2]) -> f64 {
        let [left, right] = self.clipped(0, corner[0], span[0]);
        let mut area = 0.0;
        for (y, height) in self.rows(corner[1], span[1]) {
            let runs = self.bitmap.runs_in_row(y, left as u32..right.ceil() as u32);
            let widths = runs.map(|run| right.min(run.end.into()) - left.max(run.start.into()));
            area += height * widths.sum::<f64>();
        }
        let [top, bottom] = self.clipped(1, corner[1], span[1]);
        area / ((right - left) * (bottom - top))
    }
}

/// Computes [`PackedTissue::fraction`] for one row of a grid at a time, from prefix sums.
pub(super) struct RowFractions<'a> {
    tissue: &'a PackedTissue,
    height: f64,
    /// For each box of a row: the mask's column at each edge, and how far into it the edge lies.
    edges: Vec<[(usize, f64); 2]>,
    widths: Vec<f64>,
    /// The row's tissue area in each column of the mask, and in all the columns before each.
    columns: Vec<f32>,
    before: Vec<f64>,
}

impl<'a> RowFractions<'a> {
    /// Each row has a box of size `span` at each of `lefts`. All are in mask pixels.
    pub fn new(tissue: &'a PackedTissue, lefts: impl Iterator<Item = f64>, span: [f64; 2]) -> Self {
        let clipped = lefts.map(|left| tissue.clipped(0, left, span[0]));
        let split = |sides: [f64; 2]| sides.map(|side| (side as usize, side - side.floor()));
        let (edges, widths) = clipped.map(|sides| (split(sides), sides[1] - sides[0])).unzip();
        let length = tissue.size[0] as usize + 1;
        let (columns, before) = (vec![0.0; length], vec![0.0; length]);
        Self { tissue, height: span[1], edges, widths, columns, before }
    }

    /// The fraction of each box in the row that starts at `top`, or `None` if it has no tissue.
    pub fn row(&mut self, top: f64) -> Option<impl Iterator<Item = f64>> {
        let Self { tissue, height, edges, widths, columns, before } = self;
        columns.fill(0.0);
        let mut has_tissue = false;
        for (y, covered) in tissue.rows(top, *height) {
            for run in tissue.bitmap.runs_in_row(y, 0..tissue.size[0]) {
                has_tissue = true;
                for sum in &mut columns[run.start as usize..run.end as usize] {
                    *sum += covered as f32;
                }
            }
        }
        has_tissue.then_some(())?;
        let mut total = 0.0;
        for (before, &column) in before.iter_mut().zip(&*columns) {
            *before = total;
            total += f64::from(column);
        }
        let [top, bottom] = tissue.clipped(1, top, *height);
        let area_before = |(x, part): (usize, f64)| before[x] + f64::from(columns[x]) * part;
        Some(edges.iter().zip(&*widths).map(move |(&[left, right], width)| {
            (area_before(right) - area_before(left)) / (width * (bottom - top))
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use tilecache_transforms::Rng;

    fn packed(flags: &[u8], width: usize) -> PackedTissue {
        let tissue = Tissue::pack(flags, width);
        let packed = PackedTissue::from_bytes(&PackedTissue::new(&tissue).unwrap().to_bytes());
        assert_eq!(packed.clone().unwrap().unpack().unwrap(), tissue);
        packed.unwrap()
    }

    #[test]
    fn masks_survive_packing_where_roaring_changes_its_container() {
        for count in 4094..4099 {
            let flags = (0..1 << 17).map(|at| u8::from(at % 7 == 0 && at / 7 < count));
            assert_eq!(packed(&Vec::from_iter(flags), 256).area(), count);
        }
    }

    #[test]
    fn the_padding_of_rows_is_no_tissue() {
        let tissue = Tissue::new(vec![u8::MAX; 4], [9, 2]).unwrap();
        assert_eq!(PackedTissue::new(&tissue).unwrap().area(), 18);
    }

    proptest! {
        #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn fractions_are_those_of_the_pixels(size in [1..300usize, 1..300], density in 0.0..1.0, at in [0.0..1.0f64, 0.0..1.0], span in [0.1..40.0f64, 0.1..40.0]) {
            let mut random = Rng(0);
            let flags: Vec<_> = (0..size[0] * size[1]).map(|_| u8::from(random.next_f64() < density)).collect();
            let tissue = packed(&flags, size[0]);
            let corner = [0, 1].map(|axis| at[axis] * size[axis] as f64);
            let overlap = |axis: usize, at: usize| f64::max(0.0, f64::min(corner[axis] + span[axis], at as f64 + 1.0) - corner[axis].max(at as f64));
            let weight = |index: usize| overlap(0, index % size[0]) * overlap(1, index / size[0]);
            let inside: f64 = (0..flags.len()).filter(|&index| flags[index] == 1).map(weight).sum();
            let expected = inside / (0..flags.len()).map(weight).sum::<f64>();
            prop_assert!((tissue.fraction(corner, span) - expected).abs() < 1e-9);
            let in_row = RowFractions::new(&tissue, [corner[0]].into_iter(), span).row(corner[1]).map_or(0.0, Iterator::sum);
            prop_assert!((in_row - expected).abs() < 1e-5);
        }
    }
}
