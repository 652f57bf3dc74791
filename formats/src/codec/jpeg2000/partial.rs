//! The partial JPEG 2000 decoder: only the code blocks and wavelet areas that affect a window.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::code_block::{BlockDecoder, CodedBlock};
use super::markers::{Header, MAX_COMPONENTS};
use super::packets::PacketIndex;
use super::wavelet::{MARGIN, Sample, row_scratch_len, synthesise};
use crate::codec::{EncodedChunk, StridedRows, scratch_slice};

/// A range of columns and a range of rows.
type Area = [Range<usize>; 2];

/// A rectangle of one component's samples at one resolution level.
#[derive(Default)]
struct Plane {
    /// Storage for `i32` or `f32` samples.
    words: Vec<u32>,
    area: Area,
}

impl Plane {
    #[inline(always)]
    fn reset<S: Sample>(&mut self, area: Area) -> &mut [S] {
        let count = area[0].len() * area[1].len();
        self.area = area;
        bytemuck::cast_slice_mut(scratch_slice(&mut self.words, count))
    }

    #[inline(always)]
    fn row<S: Sample>(&self, y: usize, columns: &Range<usize>) -> &[S] {
        let [own, rows] = &self.area;
        let start = (y - rows.start) * own.len() + columns.start - own.start;
        bytemuck::cast_slice(&self.words[start..][..columns.len()])
    }
}

#[derive(Default)]
pub struct Decoder {
    index: PacketIndex,
    block_decoder: Option<Box<BlockDecoder>>,
    joined: Vec<u8>,
    /// The subbands of the resolution level that is being synthesised.
    bands: Plane,
    row_scratch: Vec<u32>,
    planes: [Plane; MAX_COMPONENTS],
    rows: [Vec<u8>; MAX_COMPONENTS],
    repeated: Vec<u8>,
}

/// The area to synthesise, in a resolution level of `size`, for every sample in `area` to be exact.
fn with_margin(area: &Area, size: [usize; 2]) -> Area {
    [0, 1].map(|axis| {
        (area[axis].start.saturating_sub(MARGIN) & !1)..size[axis].min(area[axis].end + MARGIN)
    })
}

/// Maps an area of a resolution level to the corresponding area of one of its subbands.
fn in_band(area: &Area, is_high: [bool; 2]) -> Area {
    [0, 1].map(|axis| area[axis].start / 2..(area[axis].end + usize::from(!is_high[axis])) / 2)
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Decoder {
    pub fn capacity(&self) -> usize {
        let planes = self.planes.iter().chain([&self.bands]);
        let words: usize = planes.map(|plane| plane.words.capacity()).sum();
        4 * words + self.index.capacity() + self.joined.capacity()
    }

    /// Decodes `chunk.window` into `out`. `None` if the codestream must be left to OpenJPEG.
    pub fn decode(
        &mut self,
        level: Level,
        stream: &[u8],
        chunk: &EncodedChunk,
        out: &mut StridedRows,
    ) -> Option<()> {
        dispatch!(level, _ => self.decode_with(stream, chunk, out, #[inline(never)] |block, coded| dispatch!(level, _ => block.decode(coded))))
    }

    /// Everything called in this function's loops is inlined, so it uses the caller's CPU features.
    #[inline(always)]
    fn decode_with(
        &mut self,
        stream: &[u8],
        chunk: &EncodedChunk,
        out: &mut StridedRows,
        decode_block: impl Fn(&mut BlockDecoder, &CodedBlock) + Copy,
    ) -> Option<()> {
        let header = &Header::parse(stream)?;
        let finest = header.levels.checked_sub(chunk.is_halved.into())?;
        self.index.read(header)?;
        let window = chunk.window;
        let window = [window.left..window.right, window.top..window.bottom]
            .map(|span| span.start as usize..span.end as usize);
        for component in 0..header.components().len() {
            let subsampling = header.components()[component].subsampling;
            let area = in_component(&window, subsampling);
            match header.is_reversible {
                true => self.decode_plane::<i32>(header, component, finest, area, decode_block),
                false => self.decode_plane::<f32>(header, component, finest, area, decode_block),
            }
        }
        match header.is_reversible {
            true => self.write::<i32>(header, &window, out),
            false => self.write::<f32>(header, &window, out),
        }
        Some(())
    }

    /// Decodes at least `area` of resolution level `finest` into the component's plane.
    #[inline(always)]
    fn decode_plane<S: Sample>(
        &mut self,
        header: &Header,
        component: usize,
        finest: usize,
        mut area: Area,
        decode_block: impl Fn(&mut BlockDecoder, &CodedBlock),
    ) {
        let mut areas = Vec::with_capacity(finest + 1);
        for resolution in (1..=finest).rev() {
            let whole = with_margin(&area, header.size_at(component, resolution));
            area = in_band(&whole, [false; 2]);
            areas.push(whole);
        }
        areas.push(area);
        for (resolution, area) in areas.into_iter().rev().enumerate() {
            let width = area[0].len();
            let bands = self.bands.reset::<S>(area.clone());
            bands.fill(S::zeroed());
            let plane = &mut self.planes[component];
            if resolution > 0 {
                let [columns, rows] = in_band(&area, [false; 2]);
                for (y, row) in rows.zip(bands.chunks_mut(2 * width)) {
                    row[..columns.len()].copy_from_slice(plane.row(y, &columns));
                }
            }
            let all = self.index.bands.iter();
            for band in all.filter(|p| (p.component, p.resolution) == (component, resolution)) {
                let is_high = band.orientation.is_high();
                let (needed, pitch) = match resolution {
                    0 => (area.clone(), width),
                    _ => (in_band(&area, is_high), 2 * width),
                };
                let corner =
                    usize::from(is_high[0]) * width.div_ceil(2) + usize::from(is_high[1]) * width;
                for block in &self.index.code_blocks[band.code_blocks.clone()] {
                    let [columns, rows] = [0, 1].map(|at| overlap(&block.area[at], &needed[at]));
                    if block.passes == 0 || columns.is_empty() || rows.is_empty() {
                        continue;
                    }
                    let decoder = self.block_decoder.get_or_insert_default();
                    let coded = CodedBlock {
                        bytes: self.index.bytes(block, header.packets, &mut self.joined),
                        size: [block.area[0].len(), block.area[1].len()],
                        orientation: band.orientation,
                        bit_planes: block.bit_planes,
                        passes: block.passes,
                    };
                    decode_block(decoder, &coded);
                    for y in rows {
                        let values = decoder.row(y - block.area[1].start);
                        let values = &values[columns.start - block.area[0].start..];
                        let start = (y - needed[1].start) * pitch + columns.start - needed[0].start;
                        let samples = &mut bands[corner + start..][..columns.len()];
                        for (sample, &doubled) in samples.iter_mut().zip(values) {
                            *sample = S::dequantise(doubled, band.step_size);
                        }
                    }
                }
            }
            let scratch = bytemuck::cast_slice_mut(scratch_slice(
                &mut self.row_scratch,
                row_scratch_len(width),
            ));
            match resolution {
                0 => plane.reset(area).copy_from_slice(bands),
                _ => synthesise(bands, width, scratch, plane.reset(area)),
            }
        }
    }

    /// Inverts any component transform, and interleaves the planes into `out`. Subsampled values
    /// are replicated, not interpolated, as in OpenSlide.
    #[inline(always)]
    fn write<S: Sample>(&mut self, header: &Header, window: &Area, out: &mut StridedRows) {
        let components = header.components();
        let width = window[0].len();
        for (y, out) in window[1].clone().zip(out.each_row()) {
            let samples = |number: usize| {
                let subsampling = components[number].subsampling;
                self.planes[number]
                    .row::<S>(y / subsampling[1], &in_component(window, subsampling)[0])
            };
            let mct_components = if header.uses_mct { 3 } else { 0 };
            if header.uses_mct {
                let transformed = samples(0).iter().zip(samples(1)).zip(samples(2));
                let [red, green, blue, _] =
                    self.rows.each_mut().map(|row| scratch_slice(row, width));
                let colours = red.iter_mut().zip(green).zip(blue);
                for (((&luma, &cb), &cr), ((red, green), blue)) in transformed.zip(colours) {
                    let colour = S::inverse_mct([luma, cb, cr]);
                    *red = colour[0].to_byte();
                    *green = colour[1].to_byte();
                    *blue = colour[2].to_byte();
                }
            }
            for number in mct_components..components.len() {
                let bytes = scratch_slice(&mut self.rows[number], width);
                for (byte, sample) in bytes.iter_mut().zip(samples(number)) {
                    *byte = sample.to_byte();
                }
            }
            for (component, row) in components.iter().zip(&mut self.rows) {
                if component.subsampling[0] == 2 {
                    let pairs = scratch_slice(&mut self.repeated, 2 * width).as_chunks_mut().0;
                    for (pair, &byte) in pairs.iter_mut().zip(&*row).take(width / 2 + 1) {
                        *pair = [byte; 2];
                    }
                    row[..width].copy_from_slice(&self.repeated[window[0].start % 2..][..width]);
                }
            }
            match &self.rows[..components.len()] {
                [first, second, third] => interleave(first, second, third, out),
                rows => {
                    for (at, sample) in out.iter_mut().enumerate() {
                        *sample = rows[at % rows.len()][at / rows.len()];
                    }
                }
            }
        }
    }
}

/// Maps an area of pixels to the samples of a subsampled component that cover it.
#[inline(always)]
fn in_component(pixels: &Area, subsampling: [usize; 2]) -> Area {
    [0, 1].map(|axis| {
        pixels[axis].start / subsampling[axis]..pixels[axis].end.div_ceil(subsampling[axis])
    })
}
#[inline(always)]
pub fn interleave(red: &[u8], green: &[u8], blue: &[u8], out: &mut [u8]) {
    for (((pixel, &red), &green), &blue) in
        out.as_chunks_mut().0.iter_mut().zip(red).zip(green).zip(blue)
    {
        *pixel = [red, green, blue];
    }
}
