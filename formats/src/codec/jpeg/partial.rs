//! The partial JPEG decoder, which decodes the MCUs around a window and skips the others.

use super::header::Header;
use super::huffman::Cache;
use super::idct::{self, Halves, PLACES, Pair, Samples};
use super::planes::{self, Plane, Rows};
use super::walk::{Coded, MOST_BLOCKS, Scan};
use crate::codec::{Chunk, Strided, sized};

/// Without AVX2, the library's SIMD code is faster for windows above this fraction of a chunk.
const PORTABLE_SHARE: f64 = 0.5;

#[derive(Default)]
pub struct Decoder {
    tables: Cache,
    coded: Coded,
    /// The coefficients of one MCU row: each component's block rows, then padding for `read_ac`.
    pairs: Vec<Pair>,
    planes: [Plane; 3],
    rows: Rows,
}

impl Decoder {
    pub fn capacity(&self) -> usize {
        let planes = self.planes.iter().map(|plane| plane.samples.capacity());
        self.coded.capacity() + planes.sum::<usize>()
    }

    /// Decodes `chunk.window` into `out`. `None` if the stream must be left to the library.
    #[allow(unsafe_code)]
    pub fn decode(&mut self, header: &Header, chunk: &Chunk, out: &mut Strided) -> Option<()> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: this CPU has the features that the function is compiled for.
            return unsafe { self.decode_with_avx2(header, chunk, out) };
        }
        let share =
            chunk.want.area() as f64 / f64::from(header.size[0]) / f64::from(header.size[1]);
        if share > PORTABLE_SHARE && header.suits_library() && !chunk.is_halved {
            return None;
        }
        self.decode_portably(header, chunk, out)
    }

    pub fn decode_portably(
        &mut self,
        header: &Header,
        chunk: &Chunk,
        out: &mut Strided,
    ) -> Option<()> {
        self.decode_with(header, chunk, out, idct::portable, idct::halve_portably)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn decode_with_avx2(
        &mut self,
        header: &Header,
        chunk: &Chunk,
        out: &mut Strided,
    ) -> Option<()> {
        self.decode_with(
            header,
            chunk,
            out,
            |pair, steps, out| idct::avx2(pair, steps, out),
            |pair, steps| idct::halve_with_avx2(pair, steps),
        )
    }

    /// Everything called in this function's loops is inlined, so it uses the caller's CPU features.
    #[inline(always)]
    fn decode_with(
        &mut self,
        header: &Header,
        chunk: &Chunk,
        out: &mut Strided,
        transform: impl Fn(&Pair, &Pair, Samples) -> Option<()>,
        halve: impl Fn(&Pair, &Pair) -> Option<Halves>,
    ) -> Option<()> {
        let Self { tables, coded, pairs, planes, rows } = self;
        let scan = header.is_plain().then(|| Scan::new(header, tables))??;
        let mcu = header.mcu();
        let window = header.blocks_around(chunk);
        let [across, down] = [0, 1].map(|axis| header.size[axis].div_ceil(mcu[axis]));
        let [left, top] = [window.left / mcu[0], window.top / mcu[1]];
        let [right, bottom] = [window.right.div_ceil(mcu[0]), window.bottom.div_ceil(mcu[1])];

        let planes = &mut planes[..header.components().len()];
        let mut steps = [[0; 128]; 3];
        for ((component, plane), steps) in
            header.components().iter().zip(&mut *planes).zip(&mut steps)
        {
            let has_half_already = mcu == [16, 16] && component.blocks == [1, 1];
            plane.side = if chunk.is_halved && !has_half_already { 4 } else { 8 };
            let [wide, high] = component.blocks.map(|count| plane.side * count as usize);
            plane.pitch = ((right - left) as usize * wide).next_multiple_of(2 * plane.side);
            plane.corner = [left as usize * wide, top as usize * high];
            sized(&mut plane.samples, plane.pitch * high * (bottom - top) as usize);
            for (place, &step) in PLACES.iter().zip(header.quantisation(component)?) {
                let place = usize::from(*place);
                (steps[place], steps[place + 8]) = (step.into(), step.into());
            }
        }
        // For each block of an MCU: its block index in `pairs` for the row's first MCU, and the
        // stride from one MCU to the next.
        let mut columns = [(0, 0); MOST_BLOCKS];
        let mut count = 0;
        for (block, column) in scan.blocks().iter().zip(&mut columns) {
            let in_row = planes[block.component].pitch / planes[block.component].side;
            count += if block.place[0] == 0 { in_row } else { 0 };
            *column = (
                count - in_row + block.place[0],
                header.components()[block.component].blocks[0] as usize,
            );
        }
        pairs.clear();
        pairs.resize(count / 2 + 2, [0; 128]);

        let mut walk = coded.walk(&scan, across * down, header.restart_interval)?;
        for row in top..bottom {
            walk.skip_to(row * across + left, scan.blocks(), chunk.sound)?;
            let mut next = columns;
            let coefficients = pairs.as_flattened_mut();
            walk.visit(
                row * across + right,
                #[inline(always)]
                |reader, predictors| {
                    for (block, (number, step)) in scan.blocks().iter().zip(&mut next) {
                        let out = coefficients
                            .get_mut(*number / 2 * 128 + *number % 2 * 8..)?
                            .first_chunk_mut()?;
                        *number += *step;
                        out[0] = block.read_dc(reader, predictors)?;
                        reader.read_ac(block.ac, out)?;
                    }
                    Some(())
                },
            )?;
            let mut rest = &mut pairs[..];
            for ((component, plane), steps) in
                header.components().iter().zip(&mut *planes).zip(&steps)
            {
                let high = component.blocks[1] as usize;
                for band in plane
                    .samples
                    .chunks_exact_mut(plane.side * plane.pitch)
                    .skip((row - top) as usize * high)
                    .take(high)
                {
                    let pairs = rest.split_off_mut(..plane.pitch / plane.side / 2)?;
                    match plane.side {
                        8 => transform_band(pairs, steps, band, &transform)?,
                        _ => halve_band(pairs, steps, band, &halve)?,
                    }
                }
            }
        }
        // Most damage shows only at the end of the scan.
        if !chunk.sound {
            walk.skip_to(across * down, scan.blocks(), false)?;
        }
        planes::to_pixels(header, planes, chunk, rows, out);
        Some(())
    }
}

/// Transforms a row of blocks into 8 rows of samples, and zeroes the blocks for the next MCU row.
#[inline(always)]
fn transform_band(
    pairs: &mut [Pair],
    steps: &Pair,
    band: &mut [u8],
    transform: impl Fn(&Pair, &Pair, Samples) -> Option<()>,
) -> Option<()> {
    let mut rows = band.as_chunks_mut().0.chunks_exact_mut(pairs.len());
    let [a, b, c, d, e, f, g, h] = [
        rows.next()?,
        rows.next()?,
        rows.next()?,
        rows.next()?,
        rows.next()?,
        rows.next()?,
        rows.next()?,
        rows.next()?,
    ];
    for (x, pair) in pairs.iter_mut().enumerate() {
        transform(
            pair,
            steps,
            [
                &mut a[x], &mut b[x], &mut c[x], &mut d[x], &mut e[x], &mut f[x], &mut g[x],
                &mut h[x],
            ],
        )?;
        *pair = [0; 128];
    }
    Some(())
}

/// Like [`transform_band`] at half resolution, giving 4 rows of half the length.
#[inline(always)]
fn halve_band(
    pairs: &mut [Pair],
    steps: &Pair,
    band: &mut [u8],
    halve: impl Fn(&Pair, &Pair) -> Option<Halves>,
) -> Option<()> {
    let mut rows = band.as_chunks_mut().0.chunks_exact_mut(pairs.len());
    let [a, b, c, d] = [rows.next()?, rows.next()?, rows.next()?, rows.next()?];
    for (x, pair) in pairs.iter_mut().enumerate() {
        [a[x], b[x], c[x], d[x]] = halve(pair, steps)?;
        *pair = [0; 128];
    }
    Some(())
}
