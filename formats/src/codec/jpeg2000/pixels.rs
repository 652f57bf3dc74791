//! The decoded planes of a codestream's components, and their conversion to pixels.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use super::markers::{Header, MAX_COMPONENTS};
use super::wavelet::{Sample, pitch_for};
use crate::codec::colour::{Interleaver, ROW_PADDING, to_rgb};
use crate::codec::{StridedRows, scratch_slice};

/// The loops take a multiple of this many samples, and so have no scalar tail.
const CHUNK: usize = ROW_PADDING / 2;

/// A range of columns and a range of rows.
pub type Area = [Range<usize>; 2];

/// Maps an area of pixels to the samples of a subsampled component that cover it.
#[inline(always)]
pub fn in_component(pixels: &Area, subsampling: [usize; 2]) -> Area {
    [0, 1].map(|axis| {
        pixels[axis].start / subsampling[axis]..pixels[axis].end.div_ceil(subsampling[axis])
    })
}

/// A rectangle of one component's samples at one resolution level.
#[derive(Default)]
pub struct Plane {
    /// Storage for `i32` or `f32` samples, and then padding.
    words: Vec<u32>,
    area: Area,
}

impl Plane {
    pub fn capacity(&self) -> usize {
        4 * self.words.capacity()
    }

    /// Returns the stale samples of a new rectangle, with the pitch of [`pitch_for`].
    #[inline(always)]
    pub fn reset<S: Sample>(&mut self, area: Area) -> &mut [S] {
        let count = pitch_for(area[0].len()) * area[1].len();
        self.area = area;
        bytemuck::cast_slice_mut(&mut scratch_slice(&mut self.words, count + ROW_PADDING)[..count])
    }

    #[inline(always)]
    fn index(&self, x: usize, y: usize) -> usize {
        let [columns, rows] = &self.area;
        (y - rows.start) * pitch_for(columns.len()) + x - columns.start
    }

    /// A row's samples from column `x` on, and then at least [`ROW_PADDING`] stale ones.
    #[inline(always)]
    pub fn row_from<S: Sample>(&self, x: usize, y: usize) -> &[S] {
        bytemuck::cast_slice(&self.words[self.index(x, y)..])
    }

    #[inline(always)]
    pub fn set<S: Sample>(&mut self, [x, y]: [usize; 2], values: impl Iterator<Item = S>) {
        let start = self.index(x, y);
        for (word, value) in self.words[start..].iter_mut().zip(values) {
            *word = bytemuck::cast(value);
        }
    }
}

#[derive(Default)]
pub struct RowBuffers {
    channels: [Vec<u8>; MAX_COMPONENTS],
    subsampled: Vec<u8>,
}

/// Inverts any component transform, and interleaves the planes into `out`. Subsampled values are
/// replicated, not interpolated, as in OpenSlide.
#[inline(always)]
pub fn write<V: Simd, S: Sample>(
    simd: V,
    header: &Header,
    planes: &[Plane],
    [columns, rows]: &Area,
    is_ycbcr: bool,
    buffers: &mut RowBuffers,
    out: &mut StridedRows,
) {
    let (components, interleaver) = (header.components(), Interleaver::new(simd));
    // A subsampled component starts with a whole pair of pixels, the first of which may be spare.
    let count = (columns.len() + 1).next_multiple_of(CHUNK);
    let spare =
        |number: usize| components.get(number).map_or(0, |it| columns.start % it.subsampling[0]);
    let spare = [spare(0), spare(1), spare(2), spare(3)];
    let mut channels =
        buffers.channels.each_mut().map(|row| scratch_slice(row, count + ROW_PADDING));
    let subsampled = scratch_slice(&mut buffers.subsampled, count / 2);
    for (y, out) in rows.clone().zip(out.each_row()) {
        let samples = |number: usize| {
            let [across, down] = components[number].subsampling;
            &planes[number].row_from::<S>(columns.start >> (across / 2), y >> (down / 2))
                [..count >> (across / 2)]
        };
        if header.uses_mct {
            let (luma, cb, cr) = (samples(0), samples(1), samples(2));
            let [red, green, blue, _] = channels.each_mut().map(|row| &mut row[..count]);
            for x in 0..count {
                let colour = S::inverse_mct([luma[x], cb[x], cr[x]]);
                (red[x], green[x], blue[x]) =
                    (colour[0].to_byte(), colour[1].to_byte(), colour[2].to_byte());
            }
        }
        for number in if header.uses_mct { 3 } else { 0 }..components.len() {
            let is_subsampled = components[number].subsampling[0] == 2;
            let bytes = if is_subsampled { &mut *subsampled } else { &mut *channels[number] };
            for (byte, sample) in bytes.iter_mut().zip(samples(number)) {
                *byte = sample.to_byte();
            }
            if is_subsampled {
                for (pairs, bytes) in
                    channels[number].as_chunks_mut().0.iter_mut().zip(subsampled.as_chunks().0)
                {
                    let bytes = u8x16::load_array(simd, *bytes);
                    *pairs = bytes.zip_low(bytes).combine(bytes.zip_high(bytes)).to_array();
                }
            }
        }
        if components.len() != 3 {
            for (at, sample) in out.iter_mut().enumerate() {
                let number = at % components.len();
                *sample = channels[number][spare[number] + at / components.len()];
            }
            continue;
        }
        let [first, second, third, _] = &mut channels;
        let (first, second, third) =
            (&mut first[spare[0]..], &mut second[spare[1]..], &mut third[spare[2]..]);
        if is_ycbcr {
            for ((first, second), third) in
                first[..count].iter_mut().zip(&mut *second).zip(&mut *third)
            {
                [*first, *second, *third] = to_rgb([*first, *second, *third]);
            }
        }
        interleaver.interleave([first, second, third], out);
    }
}
