//! The partial JPEG 2000 decoder, which decodes only the code blocks that affect a window, and
//! synthesises only that part of each resolution level.

use std::ops::Range;

use super::block::{Block, Coded};
use super::markers::{Header, MOST_COMPONENTS};
use super::packets::Index;
use super::wavelet::{MARGIN, Sample, row_room, synthesise};
use crate::codec::colour::interleave;
use crate::codec::{Chunk, Strided, sized};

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
        bytemuck::cast_slice_mut(sized(&mut self.words, count))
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
    index: Index,
    block: Option<Box<Block>>,
    joined: Vec<u8>,
    /// The subbands of the resolution level that is being synthesised.
    bands: Plane,
    halves: Vec<u32>,
    planes: [Plane; MOST_COMPONENTS],
    rows: [Vec<u8>; MOST_COMPONENTS],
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
    #[allow(unsafe_code)]
    pub fn decode(&mut self, stream: &[u8], chunk: &Chunk, out: &mut Strided) -> Option<()> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt")
        {
            // SAFETY: this CPU has the features that the function is compiled for.
            return unsafe { self.decode_with_avx2(stream, chunk, out) };
        }
        self.decode_portably(stream, chunk, out)
    }

    pub fn decode_portably(
        &mut self,
        stream: &[u8],
        chunk: &Chunk,
        out: &mut Strided,
    ) -> Option<()> {
        self.decode_with(stream, chunk, out, |block, coded| block.decode(coded))
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
    fn decode_with_avx2(&mut self, stream: &[u8], chunk: &Chunk, out: &mut Strided) -> Option<()> {
        // The code block decoder is not inlined, so that it has all the registers to itself.
        self.decode_with(
            stream,
            chunk,
            out,
            #[inline(never)]
            |block, coded| block.decode(coded),
        )
    }

    /// Everything called in this function's loops is inlined, so it uses the caller's CPU features.
    #[inline(always)]
    fn decode_with(
        &mut self,
        stream: &[u8],
        chunk: &Chunk,
        out: &mut Strided,
        decode_block: impl Fn(&mut Block, &Coded) + Copy,
    ) -> Option<()> {
        let header = &Header::parse(stream)?;
        let finest = header.levels.checked_sub(chunk.is_halved.into())?;
        self.index.read(header)?;
        let want = chunk.want;
        let want = [want.left..want.right, want.top..want.bottom]
            .map(|span| span.start as usize..span.end as usize);
        for component in 0..header.components().len() {
            let step = header.components()[component].step;
            let area = in_component(&want, step);
            match header.is_reversible {
                true => self.decode_plane::<i32>(header, component, finest, area, decode_block),
                false => self.decode_plane::<f32>(header, component, finest, area, decode_block),
            }
        }
        match header.is_reversible {
            true => self.write::<i32>(header, &want, out),
            false => self.write::<f32>(header, &want, out),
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
        decode_block: impl Fn(&mut Block, &Coded),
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
            let parts = self.index.parts.iter();
            for part in parts.filter(|p| (p.component, p.resolution) == (component, resolution)) {
                let is_high = part.orientation.is_high();
                let (needed, pitch) = match resolution {
                    0 => (area.clone(), width),
                    _ => (in_band(&area, is_high), 2 * width),
                };
                let corner =
                    usize::from(is_high[0]) * width.div_ceil(2) + usize::from(is_high[1]) * width;
                for entry in &self.index.entries[part.entries.clone()] {
                    let [columns, rows] = [0, 1].map(|at| overlap(&entry.area[at], &needed[at]));
                    if entry.passes == 0 || columns.is_empty() || rows.is_empty() {
                        continue;
                    }
                    let block = self.block.get_or_insert_default();
                    let coded = Coded {
                        bytes: self.index.bytes(entry, header.packets, &mut self.joined),
                        size: [entry.area[0].len(), entry.area[1].len()],
                        orientation: part.orientation,
                        planes: entry.planes,
                        passes: entry.passes,
                    };
                    decode_block(block, &coded);
                    for y in rows {
                        let values = block.row(y - entry.area[1].start);
                        let values = &values[columns.start - entry.area[0].start..];
                        let start = (y - needed[1].start) * pitch + columns.start - needed[0].start;
                        let samples = &mut bands[corner + start..][..columns.len()];
                        for (sample, &twice) in samples.iter_mut().zip(values) {
                            *sample = S::dequantise(twice, part.step);
                        }
                    }
                }
            }
            let room = bytemuck::cast_slice_mut(sized(&mut self.halves, row_room(width)));
            match resolution {
                0 => plane.reset(area).copy_from_slice(bands),
                _ => synthesise(bands, width, room, plane.reset(area)),
            }
        }
    }

    /// Inverts any component transform, and interleaves the planes into `out`. Subsampled values
    /// are replicated, not interpolated, as in OpenSlide.
    #[inline(always)]
    fn write<S: Sample>(&mut self, header: &Header, want: &Area, out: &mut Strided) {
        let components = header.components();
        let width = want[0].len();
        for (y, out) in want[1].clone().zip(out.each_row()) {
            let samples = |number: usize| {
                let step = components[number].step;
                self.planes[number].row::<S>(y / step[1], &in_component(want, step)[0])
            };
            let unmixed = if header.is_mixed { 3 } else { 0 };
            if header.is_mixed {
                let mixed = samples(0).iter().zip(samples(1)).zip(samples(2));
                let [red, green, blue, _] = self.rows.each_mut().map(|row| sized(row, width));
                let colours = red.iter_mut().zip(green).zip(blue);
                for (((&luma, &cb), &cr), ((red, green), blue)) in mixed.zip(colours) {
                    let colour = S::unmix([luma, cb, cr]);
                    *red = colour[0].to_byte();
                    *green = colour[1].to_byte();
                    *blue = colour[2].to_byte();
                }
            }
            for number in unmixed..components.len() {
                let bytes = sized(&mut self.rows[number], width);
                for (byte, sample) in bytes.iter_mut().zip(samples(number)) {
                    *byte = sample.to_byte();
                }
            }
            for (component, row) in components.iter().zip(&mut self.rows) {
                if component.step[0] == 2 {
                    let pairs = sized(&mut self.repeated, 2 * width).as_chunks_mut().0;
                    for (pair, &byte) in pairs.iter_mut().zip(&*row).take(width / 2 + 1) {
                        *pair = [byte; 2];
                    }
                    row[..width].copy_from_slice(&self.repeated[want[0].start % 2..][..width]);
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
fn in_component(pixels: &Area, step: [usize; 2]) -> Area {
    [0, 1].map(|axis| pixels[axis].start / step[axis]..pixels[axis].end.div_ceil(step[axis]))
}
