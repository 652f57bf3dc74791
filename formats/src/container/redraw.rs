//! Aperio scanners now and then leave out a chunk where there is tissue, and then write each coarser
//! chunk above it corrupt. Above level 0, both kinds are drawn again from the level below.
//!
//! What level 0 lacks stays transparent, so a redrawn chunk can have holes. The work goes chunk by
//! chunk, as there is no bound on how many lie under one of a coarse level.

use std::ops::Range;

use super::pyramid::{Pyramid, chunk_shape, paste, place};
use crate::error::unsupported;
use crate::{Fetched, Level, Number, Region, Result, SourceFile, Workspace, limits};

/// Which chunks count as lying under a coarser one.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// Those whose pixels do.
    ByPixels,
    /// Those that OpenSlide was measured to take: as many as the ratio of the levels' chunk counts
    /// rounds to. That is off where a level has only a few chunks.
    ByCounts,
}

/// For each pixel of a region, its samples multiplied by its opacity, and then that, from 0 to 1.
struct Picture {
    region: Region,
    values: Vec<f32>,
}

pub struct Redrawer<'a> {
    pub pyramid: &'a Pyramid,
    pub levels: &'a [Level],
    pub file: &'a SourceFile,
    pub spread: Spread,
}

impl Redrawer<'_> {
    /// Whether reading `region` takes more than decoding its own chunks.
    pub fn is_needed(&self, region: &Region) -> Result<bool> {
        let chunk = self.levels[region.level].chunk;
        let cells = [0, 1]
            .map(|axis| region.start[axis] / chunk[axis]..region.end[axis].div_ceil(chunk[axis]));
        Ok(region.plane >= self.pyramid.planes
            || self.is_spoilt(region.level, region.plane, cells)?)
    }

    /// Whether any of these chunks must be redrawn.
    fn is_spoilt(&self, level: usize, plane: usize, mut cells: [Range<u32>; 2]) -> Result<bool> {
        if level == 0 {
            return Ok(false);
        }
        for level in (0..=level).rev() {
            if self.pyramid.raster(level, plane)?.has_gap(self.file, &cells)? {
                return Ok(true);
            }
            if level > 0 {
                cells = [0, 1].map(|axis| self.under(level, axis, &cells[axis]));
            }
        }
        Ok(false)
    }

    /// The columns or rows of the next finer level that lie under these.
    fn under(&self, level: usize, axis: usize, cells: &Range<u32>) -> Range<u32> {
        let [below, own] = [level - 1, level].map(|level| &self.pyramid.levels[level][0]);
        let count = f64::from(below.grid()[axis]);
        let ratio = match self.spread {
            Spread::ByCounts => (count / f64::from(own.grid()[axis])).round().max(1.0),
            Spread::ByPixels => {
                let sides = [own, below].map(|raster| f64::from(raster.encoding.chunk[axis]));
                self.step(level) * sides[0] / sides[1]
            }
        };
        // Downsamples are a hair off whole numbers, and such a sliver is no overlap.
        let sliver = ratio.min(1.0) / 4.0;
        let start = (f64::from(cells.start) * ratio + sliver).floor().min(count);
        let end = (f64::from(cells.end) * ratio - sliver).ceil().clamp(start, count);
        start as u32..end as u32
    }

    /// Pixels of the next finer level for each of this one.
    fn step(&self, level: usize) -> f64 {
        self.levels[level].downsample / self.levels[level - 1].downsample
    }

    /// Leaves `region` in the workspace: its pixels, or their opacity if its plane asks for that.
    pub fn decode(&self, region: &Region, work: &mut Workspace) -> Result<()> {
        let wants_opacity = region.plane >= self.pyramid.planes;
        let region = Region { plane: region.plane % self.pyramid.planes, ..*region };
        let raster = self.pyramid.raster(region.level, region.plane)?;
        let sample = raster.encoding.sample;
        if sample.number != Number::Unsigned || sample.bytes > 2 {
            return Err(unsupported!("only unsigned samples of 8 and 16 bits can be redrawn"));
        }
        let pixel_bytes = self.channels() * sample.bytes;
        work.pixels.reshape(&region, pixel_bytes);
        let mut inner = Workspace::default();
        for cell in region.cells(chunk_shape(raster)) {
            let part = region.within(cell, chunk_shape(raster));
            let found = self.chunk(&part, &mut inner);
            let picture = match found.map_err(|error| error.at(place(raster, &region, cell)))? {
                Some(picture) => picture,
                None => self.blank(&part)?,
            };
            let mut is_opaque = true;
            let out = work.part.reshape(&part, pixel_bytes).chunks_exact_mut(pixel_bytes);
            for (values, out) in picture.values.chunks_exact(self.channels() + 1).zip(out) {
                let opacity = write_pixel(values, out);
                is_opaque &= opacity == u8::MAX;
                if wants_opacity {
                    out.fill(opacity);
                }
            }
            paste(&work.part, &part, 0, &mut work.pixels);
            if !is_opaque && !wants_opacity {
                work.translucent.push(cell);
            }
        }
        Ok(())
    }

    fn channels(&self) -> usize {
        self.pyramid.channels() as usize
    }

    fn blank(&self, region: &Region) -> Result<Picture> {
        let count = region.shape().iter().product::<usize>() * (self.channels() + 1);
        limits::check("a redrawn chunk's size in bytes", 4 * count as u64, limits::REDRAWN_BYTES)?;
        Ok(Picture { region: *region, values: vec![0.0; count] })
    }

    /// Part of one chunk, as it is stored or redrawn. `None` if there is nothing there.
    fn chunk(&self, part: &Region, work: &mut Workspace) -> Result<Option<Picture>> {
        if self.is_needed(part)? {
            return self.shrunk(part, work);
        }
        let mut fetched = Fetched::default();
        self.pyramid.fetch(self.file, part, &mut fetched)?;
        if !fetched.missing.is_empty() {
            return Ok(None);
        }
        let mut picture = self.blank(part)?;
        self.pyramid.decode(part, &fetched, work)?;
        let stored = &work.pixels;
        let pixels = stored.rows(part).flat_map(|row| stored.bytes[row].chunks(stored.pixel_bytes));
        for (pixel, values) in pixels.zip(picture.values.chunks_exact_mut(self.channels() + 1)) {
            read_pixel(pixel, values);
        }
        Ok(Some(picture))
    }

    /// Gives each pixel the mean of the area under it, in the next finer level.
    fn shrunk(&self, part: &Region, work: &mut Workspace) -> Result<Option<Picture>> {
        let step = self.step(part.level);
        let finer = &self.levels[part.level - 1];
        let mut below = Region { level: part.level - 1, ..*part };
        for axis in 0..2 {
            let start = f64::from(part.start[axis]) * step;
            let end = (f64::from(part.end[axis]) * step).ceil();
            below.end[axis] = (end as u32).min(finer.size[axis]);
            below.start[axis] = start as u32;
            if below.start[axis] >= below.end[axis] {
                return Ok(None);
            }
        }
        let mut sum = None;
        for cell in below.cells(finer.chunk) {
            if let Some(picture) = self.chunk(&below.within(cell, finer.chunk), work)? {
                let mut total = sum.map_or_else(|| self.blank(part), Ok)?;
                add_shrunk(&picture, step, self.channels() + 1, &mut total);
                sum = Some(total);
            }
        }
        Ok(sum)
    }
}

/// Each overlap of a pixel of `from` with one of `to`, along one axis: the places of both in their
/// regions, and the share of the coarser one.
fn overlaps(from: &Region, to: &Region, axis: usize, step: f64) -> Vec<(usize, usize, f32)> {
    let mut found = Vec::new();
    for (target, at) in (to.start[axis]..to.end[axis]).enumerate() {
        let start = f64::from(at) * step;
        let end = start + step;
        for pixel in (start as u32).max(from.start[axis])..(end.ceil() as u32).min(from.end[axis]) {
            let length = end.min(f64::from(pixel + 1)) - start.max(pixel.into());
            found.push(((pixel - from.start[axis]) as usize, target, (length / step) as f32));
        }
    }
    found
}

/// Adds a finer picture to `sum`. A pixel has `count` values.
fn add_shrunk(finer: &Picture, step: f64, count: usize, sum: &mut Picture) {
    let [columns, rows] = [0, 1].map(|axis| overlaps(&finer.region, &sum.region, axis, step));
    for (source_row, target_row, height) in rows {
        let source = &finer.values[source_row * finer.region.shape()[0] * count..];
        let target = &mut sum.values[target_row * sum.region.shape()[0] * count..];
        for &(from, to, width) in &columns {
            let totals = &mut target[to * count..][..count];
            for (total, value) in totals.iter_mut().zip(&source[from * count..]) {
                *total += value * width * height;
            }
        }
    }
}

/// Turns a stored pixel into a picture's values.
fn read_pixel(pixel: &[u8], values: &mut [f32]) {
    let channels = values.len() - 1;
    for (value, sample) in values.iter_mut().zip(pixel.chunks(pixel.len() / channels)) {
        *value = match *sample {
            [first, second] => u16::from_ne_bytes([first, second]).into(),
            _ => sample[0].into(),
        };
    }
    values[channels] = 1.0;
}

/// Turns a picture's values into a stored pixel, and returns its opacity. Both are rounded before
/// the one is divided by the other, as OpenSlide's are.
fn write_pixel(values: &[f32], pixel: &mut [u8]) -> u8 {
    let channels = values.len() - 1;
    let opacity = (255.0 * values[channels]).round() as u8;
    let sample_bytes = pixel.len() / channels;
    for (value, sample) in values.iter().zip(pixel.chunks_mut(sample_bytes)) {
        let plain = (255 * value.round() as u32).checked_div(opacity.into()).unwrap_or(0);
        match sample {
            [byte] => *byte = plain.min(u8::MAX.into()) as u8,
            _ => sample.copy_from_slice(&(plain.min(u16::MAX.into()) as u16).to_ne_bytes()),
        }
    }
    opacity
}
