//! The output patch into which an in-memory mask is rasterised.

use std::ops::Range;

/// The positions of a patch's columns or rows in the mask's coordinates.
pub struct Axis {
    /// The centre of each column or row, in ascending order.
    pub centres: Vec<f64>,
    /// The indexes of the columns or rows that lie inside the image.
    pub inside: Range<usize>,
}

impl Axis {
    /// The first index inside the image whose centre is at or beyond `position`.
    pub fn first_from(&self, position: f64) -> usize {
        let inside = &self.centres[self.inside.clone()];
        self.inside.start + inside.partition_point(|&centre| centre < position)
    }

    /// The first and last centres inside the image, or `None` if the patch lies outside it.
    pub fn bounds(&self) -> Option<[f64; 2]> {
        let inside = &self.centres[self.inside.clone()];
        Some([*inside.first()?, *inside.last()?])
    }
}

pub struct Canvas<'a> {
    pub columns: Axis,
    pub rows: Axis,
    pub pixels: &'a mut [u8],
}

impl Canvas<'_> {
    pub fn paint(&mut self, row: usize, columns: Range<usize>, value: &[u8]) {
        let start = row * self.columns.centres.len() + columns.start;
        let span = &mut self.pixels[start * value.len()..][..columns.len() * value.len()];
        match value {
            [byte] => span.fill(*byte),
            _ => span.chunks_exact_mut(value.len()).for_each(|to| to.copy_from_slice(value)),
        }
    }
}
