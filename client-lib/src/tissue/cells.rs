//! Divides a thumbnail into square cells of a few pixels, each with a mean colour and a texture.

use std::ops::Range;

use tilecache_transforms::vectorised;

use super::picture::Rgb;

/// The approximate number of cells along a thumbnail's longer side.
const TARGET_CELLS_ACROSS: usize = 256;
/// The largest side of a cell, in pixels, for which its sums still fit 16 bits.
const MAX_SIDE: usize = 16;
/// Texture compares pixels this many rows apart, so that it measures more than scanner noise.
const TEXTURE_LAG: usize = 2;
/// The value of [`Cell::texture`] that equals one grey level.
pub const TEXTURE_UNIT: u8 = 8;

#[derive(Clone, Copy)]
pub struct Cell {
    pub colour: Rgb,
    /// The mean absolute second difference of the green channel. High in tissue, and low in ink
    /// even at its edges, because ink lies out of focus.
    pub texture: u8,
}

pub struct Cells {
    pub cells: Vec<Cell>,
    pub width: usize,
    /// The side of a cell, in pixels.
    pub side: usize,
}

#[inline(always)]
fn add(sums: &mut [u16], values: impl Iterator<Item = u16>) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// Sums each column's red, green, blue and doubled texture over `rows`.
#[inline(always)]
fn sum_columns(planes: [&[u8]; 3], width: usize, rows: Range<usize>, sums: &mut [Vec<u16>; 4]) {
    let last = planes[0].len() / width - 1;
    let row = |plane: usize, y: usize| {
        planes[plane][y.min(last) * width..][..width].iter().copied().map(u16::from)
    };
    sums.iter_mut().for_each(|sums| sums.fill(0));
    for y in rows {
        for (plane, sums) in sums[..3].iter_mut().enumerate() {
            add(sums, row(plane, y));
        }
        let around = row(1, y.saturating_sub(TEXTURE_LAG)).zip(row(1, y + TEXTURE_LAG));
        let doubled =
            |(centre, (above, below)): (u16, (u16, u16))| (2 * centre).abs_diff(above + below);
        add(&mut sums[3], row(1, y).zip(around).map(doubled).map(|value| value.min(255)));
    }
}

impl Cells {
    pub fn new(planes: [&[u8]; 3], width: usize) -> Self {
        let height = planes[0].len() / width;
        let side = width.max(height).div_ceil(TARGET_CELLS_ACROSS).clamp(2, MAX_SIDE);
        let mut cells = Vec::with_capacity(width.div_ceil(side) * height.div_ceil(side));
        let mut columns = [(); 4].map(|()| vec![0; width]);
        let mut boxes = columns.clone();
        for top in (0..height).step_by(side) {
            let rows = top..height.min(top + side);
            vectorised(
                #[inline(always)]
                || {
                    sum_columns(planes, width, rows.clone(), &mut columns);
                    // Summing a box at every column is faster than summing only at each cell.
                    for (boxes, columns) in boxes.iter_mut().zip(&columns) {
                        boxes.fill(0);
                        for shift in 0..side.min(width) {
                            add(boxes, columns[shift..].iter().copied());
                        }
                    }
                },
            );
            let scale = |columns: usize| (1 << 16) / (columns * rows.len()) as u32;
            let full_cell = scale(side);
            let [red, green, blue, texture] = &boxes;
            cells.extend((0..width).step_by(side).map(|x| {
                let scale = if x + side <= width { full_cell } else { scale(width - x) };
                let mean = |sum: u16| (u32::from(sum) * scale + (1 << 15)) >> 16;
                let texture = (u32::from(texture[x]) * scale * u32::from(TEXTURE_UNIT / 2)) >> 16;
                Cell {
                    colour: [mean(red[x]) as u8, mean(green[x]) as u8, mean(blue[x]) as u8],
                    texture: texture.min(255) as u8,
                }
            }));
        }
        Self { cells, width: width.div_ceil(side), side }
    }

    /// Calls `visit` with each run of pixels in a flagged cell. The sizes are the thumbnail's.
    pub fn for_each_flagged(
        &self,
        flags: &[u8],
        width: usize,
        height: usize,
        mut visit: impl FnMut(Range<usize>),
    ) {
        for (at, _) in flags.iter().enumerate().filter(|&(_, &flag)| flag != 0) {
            let [left, top] = [at % self.width, at / self.width].map(|cell| cell * self.side);
            for y in top..height.min(top + self.side) {
                visit(y * width + left..y * width + width.min(left + self.side));
            }
        }
    }
}
