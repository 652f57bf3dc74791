//! The partial JPEG 2000 decoder: only the code blocks and wavelet areas that affect a window.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};

use super::code_block::{BlockDecoder, CodedBlock};
use super::markers::{Header, MAX_COMPONENTS};
use super::packets::PacketIndex;
use super::pixels::{self, Area, Plane, in_component};
use super::wavelet::{MARGIN, Sample, Subbands};
use crate::codec::{EncodedChunk, StridedRows};

#[derive(Default)]
pub struct Decoder {
    index: PacketIndex,
    block_decoder: Option<Box<BlockDecoder>>,
    joined: Vec<u8>,
    /// Storage for the [`Subbands`] of the resolution level that is being synthesised.
    bands: Vec<u32>,
    planes: [Plane; MAX_COMPONENTS],
    rows: pixels::RowBuffers,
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
        let planes: usize = self.planes.iter().map(Plane::capacity).sum();
        let blocks = self.block_decoder.as_deref().map_or(0, BlockDecoder::capacity);
        planes + blocks + 4 * self.bands.capacity() + self.index.capacity() + self.joined.capacity()
    }

    /// Decodes `chunk.window` into `out`. `None` if the codestream must be left to OpenJPEG.
    pub fn decode(
        &mut self,
        level: Level,
        stream: &[u8],
        chunk: &EncodedChunk,
        is_ycbcr: bool,
        out: &mut StridedRows,
    ) -> Option<()> {
        // 512-bit floating point lowers some CPUs' clocks, which slows the code blocks by 13%.
        #[cfg(target_arch = "x86_64")]
        let level = level.as_avx2().map_or(level, Level::Avx2);
        let header = &Header::parse(stream)?;
        let finest = header.levels.checked_sub(chunk.is_halved.into())?;
        self.index.read(header)?;
        let window = chunk.window;
        let window = &[window.left..window.right, window.top..window.bottom]
            .map(|span| span.start as usize..span.end as usize);
        for (number, component) in header.components().iter().enumerate() {
            let area = in_component(window, component.subsampling);
            match header.is_reversible {
                true => dispatch!(level, simd => {
                    self.decode_plane::<_, i32>(simd, header, number, finest, area)
                }),
                false => dispatch!(level, simd => {
                    self.decode_plane::<_, f32>(simd, header, number, finest, area)
                }),
            }
        }
        let (planes, rows) = (&self.planes, &mut self.rows);
        match header.is_reversible {
            true => dispatch!(level, simd => {
                pixels::write::<_, i32>(simd, header, planes, window, is_ycbcr, rows, out)
            }),
            false => dispatch!(level, simd => {
                pixels::write::<_, f32>(simd, header, planes, window, is_ycbcr, rows, out)
            }),
        }
        Some(())
    }

    /// Decodes at least `area` of resolution level `finest` into the component's plane.
    #[inline(always)]
    fn decode_plane<V: Simd, S: Sample>(
        &mut self,
        simd: V,
        header: &Header,
        component: usize,
        finest: usize,
        mut area: Area,
    ) {
        let mut areas = Vec::with_capacity(finest + 1);
        for resolution in (1..=finest).rev() {
            let whole = with_margin(&area, header.size_at(component, resolution));
            area = in_band(&whole, [false; 2]);
            areas.push(whole);
        }
        areas.push(area);
        for (resolution, area) in areas.into_iter().rev().enumerate() {
            let mut bands = Subbands::<S>::new(&mut self.bands, [area[0].len(), area[1].len()]);
            let plane = &mut self.planes[component];
            if resolution == 0 {
                plane.reset::<S>(area.clone()).fill(S::zeroed());
            } else {
                let [columns, rows] = in_band(&area, [false; 2]);
                for (at, y) in rows.enumerate() {
                    bands.set(
                        [false; 2],
                        [0, at],
                        plane.row_from(columns.start, y)[..columns.len()].iter().copied(),
                    );
                }
            }
            let all = self.index.bands.iter();
            for band in all.filter(|p| (p.component, p.resolution) == (component, resolution)) {
                let is_high = band.orientation.is_high();
                let needed = if resolution == 0 { area.clone() } else { in_band(&area, is_high) };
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
                        wanted_rows: rows.end - block.area[1].start,
                    };
                    decoder.decode(simd.level(), &coded);
                    for y in rows {
                        let values = decoder.row(y - block.area[1].start);
                        let values =
                            values[columns.start - block.area[0].start..][..columns.len()].iter();
                        let values = values.map(|&decoded| S::dequantise(decoded, band.step_size));
                        if resolution == 0 {
                            plane.set([columns.start, y], values);
                        } else {
                            bands.set(
                                is_high,
                                [columns.start - needed[0].start, y - needed[1].start],
                                values,
                            );
                        }
                    }
                }
            }
            if resolution > 0 {
                bands.synthesise(simd, plane.reset(area));
            }
        }
    }
}
