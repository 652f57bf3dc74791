//! Decodes the MCUs around a window, and only passes over the others.

use super::header::Header;
use super::huffman::Cache;
use super::idct::{self, PLACES, Pair, Samples};
use super::planes::{self, Plane, Rows};
use super::walk::{Coded, Scan};
use crate::codec::{Chunk, sized};

/// Without AVX2, the library's SIMD is the faster for more than this share of a chunk.
const PORTABLE_SHARE: f64 = 0.5;

#[derive(Default)]
pub struct Decoder {
    tables: Cache,
    coded: Coded,
    /// For each component, the coefficients of one row of MCUs.
    pairs: [Vec<Pair>; 4],
    planes: [Plane; 3],
    rows: Rows,
}

impl Decoder {
    pub fn largest_buffer(&self) -> usize {
        self.coded.capacity().max(self.planes[0].samples.capacity())
    }

    /// Writes the pixels of `chunk.want`, unless the stream must be left to the library.
    #[allow(unsafe_code)]
    pub fn decode(&mut self, header: &Header, chunk: &Chunk, out: &mut Vec<u8>) -> Option<()> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: this CPU has the features that the function is compiled for.
            return unsafe { self.decode_with_avx2(header, chunk, out) };
        }
        let share =
            chunk.want.area() as f64 / f64::from(header.size[0]) / f64::from(header.size[1]);
        (share <= PORTABLE_SHARE).then(|| self.decode_with(header, chunk, out, idct::portable))?
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn decode_with_avx2(
        &mut self,
        header: &Header,
        chunk: &Chunk,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        self.decode_with(header, chunk, out, |pair, steps| idct::avx2(pair, steps))
    }

    /// All that this calls in its loops is inlined, so that it is compiled for the caller's CPU.
    #[inline(always)]
    pub fn decode_with(
        &mut self,
        header: &Header,
        chunk: &Chunk,
        out: &mut Vec<u8>,
        transform: impl Fn(&Pair, &Pair) -> Option<Samples>,
    ) -> Option<()> {
        let Self { tables, coded, pairs, planes, rows } = self;
        let scan = header.is_plain().then(|| Scan::new(header, tables))??;
        let (mcu, window) = (header.mcu(), header.blocks_around(&chunk.want));
        let [across, down] = [0, 1].map(|axis| header.size[axis].div_ceil(mcu[axis]));
        let [left, top] = [window.left / mcu[0], window.top / mcu[1]];
        let [right, bottom] = [window.right.div_ceil(mcu[0]), window.bottom.div_ceil(mcu[1])];

        // For each component: its blocks across an MCU, and its pairs across the window.
        let (mut widths, mut steps) = ([(0, 0); 4], [[0; 128]; 3]);
        let planes = &mut planes[..header.components().len()];
        for (index, component) in header.components().iter().enumerate() {
            let [wide, high] = component.blocks.map(|count| count as usize);
            let (count, plane) = (((right - left) as usize * wide).div_ceil(2), &mut planes[index]);
            widths[index] = (wide, count);
            pairs[index].clear();
            pairs[index].resize(count * high, [0; 128]);
            (plane.pitch, plane.corner) =
                (16 * count, [left as usize * wide * 8, top as usize * high * 8]);
            sized(&mut plane.samples, plane.pitch * 8 * high * (bottom - top) as usize);
            for (at, &step) in header.quantisation(component)?.iter().enumerate() {
                PLACES.iter().for_each(|half| steps[index][usize::from(half[at])] = step.into());
            }
        }

        let mut walk = coded.walk(&scan, across * down, header.restart_interval)?;
        for row in top..=bottom {
            // Most damage shows only at the stream's end.
            let stop = if row < bottom {
                row * across + left
            } else if chunk.sound {
                0
            } else {
                across * down
            };
            walk.skip_to(stop, scan.blocks(), chunk.sound)?;
            if row == bottom {
                break;
            }
            let mut column = 0;
            walk.visit(
                row * across + right,
                #[inline(always)]
                |reader, predictors| {
                    for block in scan.blocks() {
                        let (wide, count) = widths[block.component % 4];
                        let x = column * wide + block.place[0];
                        let pair =
                            pairs[block.component % 4].get_mut(block.place[1] * count + x / 2)?;
                        pair[x % 2 * 8] = block.read_dc(reader, predictors)?;
                        reader.read_ac(block.ac, pair, x % 2)?;
                    }
                    column += 1;
                    Some(())
                },
            )?;
            for ((plane, pairs), steps) in planes.iter_mut().zip(&mut *pairs).zip(&steps) {
                let count = plane.pitch / 16;
                let bands = plane.samples.as_chunks_mut().0
                    [(row - top) as usize * 8 * pairs.len()..]
                    .chunks_mut(8 * count);
                for (pairs, band) in pairs.chunks_mut(count).zip(bands) {
                    for (x, pair) in pairs.iter_mut().enumerate() {
                        for (y, samples) in transform(pair, steps)?.into_iter().enumerate() {
                            band[y * count + x] = samples;
                        }
                        *pair = [0; 128];
                    }
                }
            }
        }
        let out = sized(out, chunk.want.area() * planes.len());
        planes::to_pixels(header, planes, &chunk.want, rows, out);
        Some(())
    }
}
