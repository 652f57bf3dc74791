//! A picture of labels as runs of equal pixels, so that a cohort's masks fit in memory.

use serde::{Deserialize, Serialize};

use super::canvas::Canvas;

#[derive(Debug, Serialize, Deserialize)]
pub struct Runs {
    pixel_bytes: usize,
    /// The first run of each row, and one past the last.
    rows: Vec<usize>,
    /// The column after each run, and its pixel.
    ends: Vec<u32>,
    values: Vec<u8>,
}

impl Runs {
    /// `pixels` is whole rows of `width`, which is not zero.
    pub fn new(pixels: &[u8], width: usize, pixel_bytes: usize) -> Self {
        let mut runs = Self { pixel_bytes, rows: vec![0], ends: Vec::new(), values: Vec::new() };
        for row in pixels.chunks_exact(width * pixel_bytes) {
            let mut column = 0;
            while column < width {
                let rest = &row[column * pixel_bytes..];
                let repeats = rest.iter().zip(&rest[pixel_bytes..]).take_while(|(a, b)| a == b);
                column += 1 + repeats.count() / pixel_bytes;
                runs.ends.push(column as u32);
                runs.values.extend(&rest[..pixel_bytes]);
            }
            runs.rows.push(runs.ends.len());
        }
        runs.ends.shrink_to_fit();
        runs.values.shrink_to_fit();
        runs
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
