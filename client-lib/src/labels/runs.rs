//! A picture of labels as runs of equal pixels, so that a cohort's masks fit in memory.

use serde::{Deserialize, Serialize};

use super::canvas::Canvas;

#[derive(Debug, Serialize, Deserialize)]
pub struct Runs {
    pub pixel_bytes: usize,
    /// The first run of each row, and one past the last.
    pub rows: Vec<usize>,
    /// The column after each run, and its pixel.
    pub ends: Vec<u32>,
    pub values: Vec<u8>,
}

impl Runs {
    /// A picture with no rows yet.
    pub fn new(pixel_bytes: usize) -> Self {
        Self { pixel_bytes, rows: vec![0], ends: Vec::new(), values: Vec::new() }
    }

    pub fn push_row(&mut self, row: &[u8]) {
        let pixel_bytes = self.pixel_bytes;
        let mut column = 0;
        while column * pixel_bytes < row.len() {
            let rest = &row[column * pixel_bytes..];
            let repeats = rest.iter().zip(&rest[pixel_bytes..]).take_while(|(a, b)| a == b);
            column += 1 + repeats.count() / pixel_bytes;
            self.ends.push(column as u32);
            self.values.extend(&rest[..pixel_bytes]);
        }
        self.rows.push(self.ends.len());
    }

    /// Gives back the spare capacity, after the last row.
    pub fn finish(mut self) -> Self {
        self.ends.shrink_to_fit();
        self.values.shrink_to_fit();
        self
    }

    /// The same runs, with the pixels that `convert` appends. `None` if it fails for any.
    pub fn map(
        &self,
        pixel_bytes: usize,
        mut convert: impl FnMut(&[u8], &mut Vec<u8>) -> Option<()>,
    ) -> Option<Self> {
        let mut values = Vec::with_capacity(self.ends.len() * pixel_bytes);
        for pixel in self.values.chunks_exact(self.pixel_bytes) {
            convert(pixel, &mut values)?;
        }
        Some(Self { pixel_bytes, rows: self.rows.clone(), ends: self.ends.clone(), values })
    }

    /// Each row's runs: the column after each, and its pixel.
    pub fn by_row(&self) -> impl Iterator<Item = impl Iterator<Item = (usize, &[u8])>> {
        let run = |run: usize| {
            (self.ends[run] as usize, &self.values[run * self.pixel_bytes..][..self.pixel_bytes])
        };
        self.rows.windows(2).map(move |row| (row[0]..row[1]).map(run))
    }

    pub fn is_consistent(&self, pixel_bytes: usize) -> bool {
        let is_row = |row: &[usize]| self.ends.get(row[0]..row[1]).is_some_and(<[_]>::is_sorted);
        self.pixel_bytes == pixel_bytes
            && self.ends.len().checked_mul(pixel_bytes) == Some(self.values.len())
            && self.rows.windows(2).all(is_row)
    }

    pub fn draw(&self, canvas: &mut Canvas) {
        let Some([left, right]) = canvas.columns.bounds() else { return };
        for row in canvas.rows.inside.clone() {
            let own = canvas.rows.middles[row] as usize;
            let Some(&[first, end, ..]) = self.rows.get(own..) else { return };
            let before = self.ends[first..end].partition_point(|&end| f64::from(end) <= left);
            let mut column = canvas.columns.inside.start;
            for run in first + before..end {
                let run_end = f64::from(self.ends[run]);
                let next = canvas.columns.first_from(run_end);
                let value = &self.values[run * self.pixel_bytes..][..self.pixel_bytes];
                canvas.paint(row, column..next, value);
                column = next;
                if run_end > right {
                    break;
                }
            }
        }
    }
}
