//! Run-length encoded label images, which let a whole cohort's masks fit in memory.

use serde::{Deserialize, Serialize};
use tilecache_protocol::Result;
use tilecache_protocol::allocation::reserve;

use super::canvas::Canvas;

#[derive(Debug, Serialize, Deserialize)]
pub struct RunLengthImage {
    pub pixel_bytes: usize,
    /// The index of each row's first run, followed by the total number of runs.
    pub rows: Vec<usize>,
    /// The exclusive end column of each run. `values` holds each run's pixel.
    pub ends: Vec<u32>,
    pub values: Vec<u8>,
}

/// The number of leading pixels that equal the first one, each of `pixel_bytes`.
pub fn run_length(bytes: &[u8], pixel_bytes: usize) -> usize {
    const BLOCK: usize = 32;
    // A run lasts while each byte equals the byte one pixel later.
    let later = &bytes[pixel_bytes..];
    let blocks = bytes.as_chunks::<BLOCK>().0.iter().zip(later.as_chunks().0);
    let start = BLOCK * blocks.take_while(|(a, b)| a == b).count();
    let rest = bytes[start..].iter().zip(&later[start..]).take_while(|(a, b)| a == b).count();
    1 + (start + rest) / pixel_bytes
}

impl RunLengthImage {
    pub fn new(pixel_bytes: usize) -> Self {
        Self { pixel_bytes, rows: vec![0], ends: Vec::new(), values: Vec::new() }
    }

    pub fn push_row(&mut self, row: &[u8]) -> Result<()> {
        let pixel_bytes = self.pixel_bytes;
        reserve(&mut self.ends, row.len() / pixel_bytes)?;
        reserve(&mut self.values, row.len())?;
        let mut column = 0;
        while column * pixel_bytes < row.len() {
            let rest = &row[column * pixel_bytes..];
            column += run_length(rest, pixel_bytes);
            self.ends.push(column as u32);
            self.values.extend(&rest[..pixel_bytes]);
        }
        self.rows.push(self.ends.len());
        Ok(())
    }

    pub fn finish(mut self) -> Self {
        self.ends.shrink_to_fit();
        self.values.shrink_to_fit();
        self
    }

    /// Returns the same runs with the pixels that `convert` appends, or `None` if it ever fails.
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

    /// Iterates over the rows, and in each over the runs as (exclusive end column, pixel).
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
            let source_row = canvas.rows.centres[row] as usize;
            let Some(&[first, end, ..]) = self.rows.get(source_row..) else { return };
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
