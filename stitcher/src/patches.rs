//! A batch of a model's outputs, and the pieces of them that fall on each tile.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use tilecache_protocol::{Error, Result};

use crate::options::{Format, ROUNDING_ERROR, TILE_SIDE};

/// The samples of [`Patches`], as (patches, channels, height, width).
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// The mean or maximum of these is written as `u8` too.
    U8(&'a [u8]),
    /// These must not be NaN.
    F32(&'a [f32]),
}

/// A model's outputs for some patches of one slide.
#[derive(Clone, Copy, Debug)]
pub struct Patches<'a> {
    /// The level-0 (x, y) of each patch's top left corner.
    pub locations: &'a [[i64; 2]],
    /// Each patch's width and height in level-0 pixels, over which its values are stretched by
    /// nearest neighbour. If `None`, each value is one pixel of the output.
    pub extents: Option<&'a [[f64; 2]]>,
    /// The number of values at each position of a patch.
    pub channels: usize,
    /// The width and height of one patch's values. One score for a whole patch has size `[1, 1]`.
    pub size: [usize; 2],
    /// The values.
    pub values: Values<'a>,
}

/// Maps a range of a tile's columns, or of its rows, to those of a piece's values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// The position among the values of the first pixel's centre, and the values per pixel.
    position: f64,
    step: f64,
    start: u32,
    end: u32,
    value_count: u64,
}

impl Span {
    pub fn pixels(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn value_count(&self) -> usize {
        self.value_count as usize
    }

    /// The index of the value under each of the pixels.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        let index = |pixel: usize| (self.position + pixel as f64 * self.step) as usize;
        (0..self.pixels().len()).map(move |pixel| index(pixel).min(self.value_count() - 1))
    }

    pub fn is_one_to_one(&self) -> bool {
        self.step == 1.0 && self.value_count() == self.pixels().len()
    }
}

/// One axis of the part of a patch that lies on one tile.
pub struct Cut {
    /// The tile's column or row.
    pub tile: u32,
    pub span: Span,
    /// The columns or rows of the patch's values that the span shows.
    pub values: Range<usize>,
}

/// Where a patch lies along one axis, in the output's pixels.
struct Footprint {
    /// The start and the length of the patch's values.
    corner: f64,
    length: f64,
    /// The first pixel that belongs to the patch, and the one after its last.
    pixels: [f64; 2],
}

/// The first pixel whose centre is at or beyond `edge`. A pixel belongs to a patch by its centre.
fn first_from(edge: f64) -> f64 {
    (edge - 0.5).ceil()
}

/// Rounds an extent up to whole level-0 pixels, as locations are, so that a grid has no gaps.
fn whole(extent: f64) -> f64 {
    (extent - ROUNDING_ERROR).ceil().max(1.0)
}

impl Footprint {
    fn stretched(corner: f64, extent: f64, downsample: f64) -> Self {
        let length = whole(extent) / downsample;
        let mut pixels = [corner, corner + length].map(first_from);
        if pixels[0] >= pixels[1] {
            // A patch that covers no pixel's centre gets the pixel under its own centre.
            pixels = [0.0, 1.0].map(|after| (corner + length / 2.0).floor() + after);
        }
        Self { corner, length, pixels }
    }

    fn one_to_one(corner: f64, count: usize, downsample: f64) -> Self {
        let (first, length) = (first_from(corner), count as f64);
        let mut end = first + length;
        if downsample < 1.0 {
            // A level-0 pixel is then more than one output pixel, so the last value fills the gap.
            end = end.max(first_from(corner + whole(length * downsample) / downsample));
        }
        Self { corner: first, length, pixels: [first, end] }
    }
}

impl<'a> Patches<'a> {
    pub(crate) fn format(&self) -> Format {
        Format { channels: self.channels, is_u8: matches!(self.values, Values::U8(_)) }
    }

    fn bytes(&self) -> &'a [u8] {
        match self.values {
            Values::U8(values) => values,
            Values::F32(values) => bytemuck::cast_slice(values),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (count, [width, height]) = (self.locations.len(), self.size);
        let sides = [self.channels, height, width, self.format().sample_bytes()];
        let expected = sides.into_iter().try_fold(count, usize::checked_mul);
        if sides.contains(&0) || expected != Some(self.bytes().len()) {
            let channels = self.channels;
            return Err(Error::invalid(format!(
                "the values must have shape ({count}, {channels}, {height}, {width}), with no side \
                 of zero"
            )));
        }
        let is_size = |side: &f64| side.is_finite() && *side > 0.0;
        if self
            .extents
            .is_some_and(|it| it.len() != count || !it.as_flattened().iter().all(is_size))
        {
            return Err(Error::invalid("the extents must be a positive size for each patch"));
        }
        let Values::F32(values) = self.values else { return Ok(()) };
        // A fold is vectorised, and `any` is not.
        let has_nan = |patch: &[f32]| patch.iter().fold(false, |found, it| found | it.is_nan());
        match values.chunks(values.len().div_ceil(count.max(1)).max(1)).position(has_nan) {
            Some(at) => Err(Error::invalid(format!(
                "the values of the patch at {:?} include NaN: replace that, or leave the patch out",
                self.locations[at]
            ))),
            None => Ok(()),
        }
    }

    /// Cuts patch number `patch` along an axis, on which the output has `side` pixels.
    pub(crate) fn cuts(&self, patch: usize, axis: usize, downsample: f64, side: usize) -> Vec<Cut> {
        let (count, corner) = (self.size[axis], self.locations[patch][axis] as f64 / downsample);
        let Footprint { corner, length, pixels } = match self.extents {
            Some(extents) => Footprint::stretched(corner, extents[patch][axis], downsample),
            None => Footprint::one_to_one(corner, count, downsample),
        };
        let [start, end] = pixels.map(|pixel| (pixel as usize).min(side));
        let step = count as f64 / length;
        let position = |pixel: usize| (pixel as f64 + 0.5 - corner) * step;
        let index = |pixel: usize| (position(pixel) as usize).min(count - 1);
        let cut = |tile: usize| {
            let origin = tile * TILE_SIDE;
            let own = start.max(origin)..end.min(origin + TILE_SIDE);
            let values = index(own.start)..index(own.clone().last()?) + 1;
            let span = Span {
                position: position(own.start) - values.start as f64,
                step,
                start: (own.start - origin) as u32,
                end: (own.end - origin) as u32,
                value_count: values.len() as u64,
            };
            Some(Cut { tile: tile as u32, span, values })
        };
        (start / TILE_SIDE..end.div_ceil(TILE_SIDE)).filter_map(cut).collect()
    }

    /// The bytes of each row of one piece, channel after channel.
    pub(crate) fn piece(&self, patch: usize, cuts: [&Cut; 2]) -> impl Iterator<Item = &'a [u8]> {
        let ([width, height], sample) = (self.size, self.format().sample_bytes());
        let [columns, rows] = cuts.map(|cut| cut.values.clone());
        let planes = patch * self.channels..(patch + 1) * self.channels;
        let rows = planes.flat_map(move |plane| rows.clone().map(move |row| plane * height + row));
        let bytes = self.bytes();
        rows.map(move |row| {
            &bytes[(row * width + columns.start) * sample..][..columns.len() * sample]
        })
    }
}
