//! The partial JPEG decoder, which decodes the MCUs around a window and skips the others.

use super::header::Header;
use super::huffman::TableCache;
use super::idct::{self, BlockPair, HalfSamples, OutputRows, ZIGZAG};
use super::planes::{self, Plane, RowBuffers};
use super::scan::{EntropyCodedData, MAX_BLOCKS_PER_MCU, Scan};
use crate::codec::{EncodedChunk, StridedRows, scratch_slice};

/// Without AVX2, the library's SIMD code is faster for windows above this fraction of a chunk.
const MAX_PORTABLE_FRACTION: f64 = 0.5;

#[derive(Default)]
pub struct Decoder {
    tables: TableCache,
    coded: EntropyCodedData,
    /// The coefficients of one MCU row: each component's block rows, then padding for `read_ac`.
    pairs: Vec<BlockPair>,
    planes: [Plane; 3],
    rows: RowBuffers,
}

impl Decoder {
    pub fn capacity(&self) -> usize {
        let planes = self.planes.iter().map(|plane| plane.samples.capacity());
        self.coded.capacity() + planes.sum::<usize>()
    }

    /// Decodes `chunk.window` into `out`. `None` if the stream must be left to the library.
    #[allow(unsafe_code)]
    pub fn decode(
        &mut self,
        header: &Header,
        chunk: &EncodedChunk,
        out: &mut StridedRows,
    ) -> Option<()> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: this CPU has the features that the function is compiled for.
            return unsafe { self.decode_with_avx2(header, chunk, out) };
        }
        let fraction =
            chunk.window.area() as f64 / f64::from(header.size[0]) / f64::from(header.size[1]);
        if fraction > MAX_PORTABLE_FRACTION && header.suits_library() && !chunk.is_halved {
            return None;
        }
        self.decode_portable(header, chunk, out)
    }

    pub fn decode_portable(
        &mut self,
        header: &Header,
        chunk: &EncodedChunk,
        out: &mut StridedRows,
    ) -> Option<()> {
        self.decode_with(header, chunk, out, idct::portable, idct::half_portable)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn decode_with_avx2(
        &mut self,
        header: &Header,
        chunk: &EncodedChunk,
        out: &mut StridedRows,
    ) -> Option<()> {
        // An aligned local makes the compiler align the stack frame. The IDCT's spilled vectors
        // could otherwise straddle a page, depending on the callers' frames, which costs 5%.
        std::hint::black_box(&std::arch::x86_64::_mm256_setzero_si256());
        self.decode_with(
            header,
            chunk,
            out,
            |pair, quant, out| idct::avx2(pair, quant, out),
            |pair, quant| idct::half_avx2(pair, quant),
        )
    }

    /// Everything called in this function's loops is inlined, so it uses the caller's CPU features.
    #[inline(always)]
    fn decode_with(
        &mut self,
        header: &Header,
        chunk: &EncodedChunk,
        out: &mut StridedRows,
        transform: impl Fn(&BlockPair, &BlockPair, OutputRows) -> Option<()>,
        halve: impl Fn(&BlockPair, &BlockPair) -> Option<HalfSamples>,
    ) -> Option<()> {
        let Self { tables, coded, pairs, planes, rows } = self;
        let scan = header.suits_partial_decoder().then(|| Scan::new(header, tables))??;
        let mcu = header.mcu_size();
        let window = header.mcu_window(chunk);
        let [across, down] = [0, 1].map(|axis| header.size[axis].div_ceil(mcu[axis]));
        let [left, top] = [window.left / mcu[0], window.top / mcu[1]];
        let [right, bottom] = [window.right.div_ceil(mcu[0]), window.bottom.div_ceil(mcu[1])];

        let planes = &mut planes[..header.components().len()];
        let mut quant = [[0; 128]; 3];
        for ((component, plane), quant) in
            header.components().iter().zip(&mut *planes).zip(&mut quant)
        {
            let is_chroma_420 = mcu == [16, 16] && component.sampling == [1, 1];
            plane.block_side = if chunk.is_halved && !is_chroma_420 { 4 } else { 8 };
            let [wide, high] = component.sampling.map(|count| plane.block_side * count as usize);
            plane.pitch = ((right - left) as usize * wide).next_multiple_of(2 * plane.block_side);
            plane.origin = [left as usize * wide, top as usize * high];
            scratch_slice(&mut plane.samples, plane.pitch * high * (bottom - top) as usize);
            for (index, &quantiser) in ZIGZAG.iter().zip(header.quantisation(component)?) {
                let index = usize::from(*index);
                (quant[index], quant[index + 8]) = (quantiser.into(), quantiser.into());
            }
        }
        // For each block of an MCU: its block index in `pairs` for MCU 0, and its stride per MCU.
        let mut columns = [(0, 0); MAX_BLOCKS_PER_MCU];
        let mut count = 0;
        for (block, column) in scan.blocks().iter().zip(&mut columns) {
            let in_row = planes[block.component].pitch / planes[block.component].block_side;
            count += if block.position[0] == 0 { in_row } else { 0 };
            *column = (
                count - in_row + block.position[0],
                header.components()[block.component].sampling[0] as usize,
            );
        }
        pairs.clear();
        pairs.resize(count / 2 + 2, [0; 128]);

        let mut cursor = coded.cursor(&scan, across * down, header.restart_interval)?;
        for row in top..bottom {
            cursor.skip_to(row * across + left, scan.blocks(), chunk.is_verified)?;
            let mut next = columns;
            let coefficients = pairs.as_flattened_mut();
            cursor.visit(
                row * across + right,
                #[inline(always)]
                |reader, predictors| {
                    for (block, (number, stride)) in scan.blocks().iter().zip(&mut next) {
                        let out = coefficients
                            .get_mut(*number / 2 * 128 + *number % 2 * 8..)?
                            .first_chunk_mut()?;
                        *number += *stride;
                        out[0] = block.read_dc(reader, predictors)?;
                        reader.read_ac(block.ac, out)?;
                    }
                    Some(())
                },
            )?;
            let mut rest = &mut pairs[..];
            for ((component, plane), quant) in
                header.components().iter().zip(&mut *planes).zip(&quant)
            {
                let high = component.sampling[1] as usize;
                for band in plane
                    .samples
                    .chunks_exact_mut(plane.block_side * plane.pitch)
                    .skip((row - top) as usize * high)
                    .take(high)
                {
                    let pairs = rest.split_off_mut(..plane.pitch / plane.block_side / 2)?;
                    match plane.block_side {
                        8 => transform_band(pairs, quant, band, &transform)?,
                        _ => halve_band(pairs, quant, band, &halve)?,
                    }
                }
            }
        }
        // Most damage shows only at the end of the scan.
        if !chunk.is_verified {
            cursor.skip_to(across * down, scan.blocks(), false)?;
        }
        planes::to_pixels(header, planes, chunk, rows, out);
        Some(())
    }
}

/// Transforms a row of blocks into 8 rows of samples, and zeroes the blocks for the next MCU row.
#[inline(always)]
fn transform_band(
    pairs: &mut [BlockPair],
    quant: &BlockPair,
    band: &mut [u8],
    transform: impl Fn(&BlockPair, &BlockPair, OutputRows) -> Option<()>,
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
            quant,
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
    pairs: &mut [BlockPair],
    quant: &BlockPair,
    band: &mut [u8],
    halve: impl Fn(&BlockPair, &BlockPair) -> Option<HalfSamples>,
) -> Option<()> {
    let mut rows = band.as_chunks_mut().0.chunks_exact_mut(pairs.len());
    let [a, b, c, d] = [rows.next()?, rows.next()?, rows.next()?, rows.next()?];
    for (x, pair) in pairs.iter_mut().enumerate() {
        [a[x], b[x], c[x], d[x]] = halve(pair, quant)?;
        *pair = [0; 128];
    }
    Some(())
}
