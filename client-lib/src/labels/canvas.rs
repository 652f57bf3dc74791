//! A patch that labels are drawn on.

use std::ops::Range;

/// Where a patch's columns or rows lie among the labels.
pub struct Axis {
    /// The middle of each, in rising order.
    pub middles: Vec<f64>,
    /// Those that are inside the image.
    pub inside: Range<usize>,
}

impl Axis {
    /// The first one inside the image whose middle is at or past `position`.
    pub fn first_from(&self, position: f64) -> usize {
        let inside = &self.middles[self.inside.clone()];
        self.inside.start + inside.partition_point(|&middle| middle < position)
    }

    /// The first and the last middle inside the image.
    pub fn bounds(&self) -> Option<[f64; 2]> {
        let inside = &self.middles[self.inside.clone()];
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
        let start = row * self.columns.middles.len() + columns.start;
        let span = &mut self.pixels[start * value.len()..][..columns.len() * value.len()];
        match value {
            [byte] => span.fill(*byte),
            _ => span.chunks_exact_mut(value.len()).for_each(|to| to.copy_from_slice(value)),
        }
    }
}
