//! The arithmetic on one tile: blending its pieces, halving it, and converting it to samples.

use std::io;

use crate::log::{Log, TileIndex};
use crate::options::{Format, Reduce, TILE_SIDE};
use crate::patches::Span;

pub const TILE_PIXELS: usize = TILE_SIDE * TILE_SIDE;

/// A plane of pixels for each channel of the output. A pixel that no patch covers is NaN.
pub struct Tile(Vec<f32>);

/// Blends the pieces of one tile after another, reusing its memory.
pub struct Blender {
    input: Format,
    reduce: Reduce,
    /// A plane for each of the input's channels, with the sum or the maximum of its values so far.
    totals: Vec<f32>,
    /// The number of values in each pixel's total.
    counts: Vec<f32>,
    record: Vec<f32>,
}

impl Blender {
    pub fn new(input: Format, reduce: Reduce) -> Self {
        let (totals, counts) = (vec![0.0; input.channels * TILE_PIXELS], vec![0.0; TILE_PIXELS]);
        Self { input, reduce, totals, counts, record: Vec::new() }
    }

    pub fn blend(&mut self, log: &Log, index: TileIndex) -> io::Result<Tile> {
        let Self { input, reduce, totals, counts, record } = self;
        totals.fill(if *reduce == Reduce::Max { f32::NEG_INFINITY } else { 0.0 });
        counts.fill(0.0);
        log.for_each_piece(index, record, |spans @ [columns, rows], values| {
            for row in rows.pixels() {
                counts[row * TILE_SIDE..][columns.pixels()].iter_mut().for_each(|it| *it += 1.0);
            }
            match input.is_u8 {
                true => add_piece::<u8>(totals, spans, values, *reduce),
                false => add_piece::<f32>(totals, spans, bytemuck::cast_slice(values), *reduce),
            }
        })?;
        let mut planes = if *reduce == Reduce::Argmax { argmax(totals) } else { totals.clone() };
        for plane in planes.chunks_exact_mut(TILE_PIXELS) {
            for (value, &count) in plane.iter_mut().zip(&*counts) {
                let divisor = if *reduce == Reduce::Mean { count } else { 1.0 };
                *value = if count > 0.0 { *value / divisor } else { f32::NAN };
            }
        }
        Ok(Tile(planes))
    }
}

fn add_piece<T: Copy + Into<f32>>(
    totals: &mut [f32],
    [columns, rows]: [Span; 2],
    values: &[T],
    reduce: Reduce,
) {
    let width = columns.value_count();
    let planes = values.chunks_exact(width * rows.value_count());
    let mut line = vec![0.0; columns.pixels().len()];
    for (totals, plane) in totals.chunks_exact_mut(TILE_PIXELS).zip(planes) {
        let mut source_of_line = None;
        for (row, source) in rows.pixels().zip(rows.indexes()) {
            if source_of_line.replace(source) != Some(source) {
                stretch(&plane[source * width..][..width], columns, &mut line);
            }
            let pairs = totals[row * TILE_SIDE..][columns.pixels()].iter_mut().zip(&line);
            match reduce {
                Reduce::Max => pairs.for_each(|(total, &value)| *total = total.max(value)),
                _ => pairs.for_each(|(total, &value)| *total += value),
            }
        }
    }
}

fn stretch<T: Copy + Into<f32>>(values: &[T], span: Span, line: &mut [f32]) {
    if span.is_one_to_one() {
        line.iter_mut().zip(values).for_each(|(out, &value)| *out = value.into());
    } else {
        line.iter_mut().zip(span.indexes()).for_each(|(out, at)| *out = values[at].into());
    }
}

/// The number of each pixel's greatest plane, or the first of equal ones. Overwrites the planes.
fn argmax(planes: &mut [f32]) -> Vec<f32> {
    let (greatest, others) = planes.split_at_mut(TILE_PIXELS);
    let mut labels = vec![0.0; TILE_PIXELS];
    for (number, plane) in (1u16..).zip(others.chunks_exact(TILE_PIXELS)) {
        for ((label, greatest), &value) in labels.iter_mut().zip(&mut *greatest).zip(plane) {
            let is_greater = value > *greatest;
            *label = if is_greater { number.into() } else { *label };
            *greatest = if is_greater { value } else { *greatest };
        }
    }
    labels
}

impl Tile {
    pub fn uncovered(channels: usize) -> Self {
        Self(vec![f32::NAN; channels * TILE_PIXELS])
    }

    /// Halves the tile at `index`, and writes the result to its quarter of the next level's tile.
    pub fn halve_into(&self, parent: &mut Self, index: TileIndex, reduce: Reduce) {
        match reduce {
            Reduce::Mean => self.halve_with(parent, index, mean_of_covered),
            Reduce::Max => self.halve_with(parent, index, |[a, b, c, d]| a.max(b).max(c.max(d))),
            Reduce::Argmax => self.halve_with(parent, index, most_common),
        }
    }

    fn halve_with(&self, parent: &mut Self, index: TileIndex, reduce: impl Fn([f32; 4]) -> f32) {
        const HALF: usize = TILE_SIDE / 2;
        let [left, top] = index.map(|at| at as usize % 2 * HALF);
        let planes = self.0.chunks_exact(TILE_PIXELS);
        for (plane, out) in planes.zip(parent.0.chunks_exact_mut(TILE_PIXELS)) {
            for (row, pair) in (top..).zip(plane.chunks_exact(2 * TILE_SIDE)) {
                let (upper, lower) = pair.as_chunks().0.split_at(HALF);
                let blocks = upper.iter().zip(lower).map(|(&[a, b], &[c, d])| [a, b, c, d]);
                for (out, block) in out[row * TILE_SIDE + left..][..HALF].iter_mut().zip(blocks) {
                    *out = reduce(block);
                }
            }
        }
    }

    /// The samples as the file stores them: interleaved, in native byte order.
    pub fn samples(&self, format: Format, fill: f32) -> Vec<u8> {
        if format.is_u8 {
            // Adding 2^23 rounds, and leaves the integer in the low bits. A cast is not vectorised.
            self.interleaved(fill, |value| [(value + 8_388_608.0).to_bits() as u8])
        } else {
            self.interleaved(fill, f32::to_ne_bytes)
        }
    }

    fn interleaved<const N: usize>(&self, fill: f32, convert: impl Fn(f32) -> [u8; N]) -> Vec<u8> {
        let sample = |&value: &f32| convert(if value.is_nan() { fill } else { value });
        let channels = self.0.len() / TILE_PIXELS;
        if channels == 1 {
            return Vec::from_iter(self.0.iter().map(sample)).into_flattened();
        }
        let mut samples = vec![[0; N]; self.0.len()];
        for (channel, plane) in self.0.chunks_exact(TILE_PIXELS).enumerate() {
            for (pixel, value) in samples.chunks_exact_mut(channels).zip(plane) {
                pixel[channel] = sample(value);
            }
        }
        samples.into_flattened()
    }
}

fn mean_of_covered(block: [f32; 4]) -> f32 {
    let sum = |[a, b, c, d]: [f32; 4]| (a + b) + (c + d);
    let covered = block.map(|value| if value.is_nan() { 0.0 } else { value });
    sum(covered) / sum(block.map(|value| if value.is_nan() { 0.0 } else { 1.0 }))
}

/// Labels cannot be averaged. An uncovered pixel counts as a label of its own.
fn most_common(block: [f32; 4]) -> f32 {
    let [a, b, c, d] = block.map(f32::to_bits);
    let other = if (b == c) | (b == d) {
        b
    } else if c == d {
        c
    } else {
        a
    };
    f32::from_bits(if (a == b) | (a == c) | (a == d) { a } else { other })
}
