//! Handles of in-memory masks, made from polygons or pixel arrays. The daemon never sees them.

use std::io::{BufRead, Seek};
use std::path::Path;

use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{
    Colouring, Error, ImageInfo, ImageKind, Level, Location, Result, SampleType,
};
use tilecache_transforms::sample;

use super::image::Image;
use super::placement::sides;
use super::plan::PatchPlan;
use super::region::{Resize, Sampling};
use crate::labels::{Axis, Canvas, Labels, Png, Ring, RunLengthImage, Shapes, read_png};

/// A placeholder tile shape. In-memory masks have no tiles, but a valid level needs a shape.
const TILE: [u32; 3] = [16, 16, 1];

fn level(size: [u32; 3], downsample: f64) -> Level {
    Level { size, chunk: TILE, tile: TILE, seams: [1; 2], downsample }
}

fn info(format: &str, sample_type: SampleType, channels: u32, levels: Vec<Level>) -> ImageInfo {
    ImageInfo {
        kind: ImageKind::Slide,
        format: format.into(),
        sample_type,
        channels,
        channel_group: None,
        opacity: false,
        colouring: Colouring::Unknown,
        planes: 1,
        levels,
        mpp: None,
        affine: None,
    }
}

impl Image {
    /// Makes a label mask of this slide from polygons. Later rings cover earlier ones. Samples are
    /// `u8` if all labels fit, and otherwise `i32`. Errors refer to the mask by `name`.
    pub fn mask_from_rings(&self, name: impl AsRef<Path>, rings: Vec<Ring>) -> Result<Self> {
        self.mask_from_shapes(&Location::new(name), Shapes::in_order(rings))
    }

    pub(crate) fn mask_from_shapes(&self, name: &Location, shapes: Result<Shapes>) -> Result<Self> {
        let shapes = shapes.map_err(|error| error.at(name))?;
        let levels = self.levels().iter().map(|slide| level(slide.size, slide.downsample));
        let info = info("annotations", shapes.sample_type(), 1, levels.collect());
        Self::in_memory(name, info, Labels::Shapes(shapes))?.as_mask_of(self)
    }

    /// Makes a label mask of this slide from rows of interleaved samples, with `size` as (width,
    /// height). The mask is stored run-length encoded, and aligned as by [`Self::as_mask_of`].
    pub fn mask_from_pixels(
        &self,
        name: impl AsRef<Path>,
        pixels: &[u8],
        size: [u32; 2],
        channels: u32,
        sample_type: SampleType,
    ) -> Result<Self> {
        let name = &Location::new(name);
        let [width, height] = size;
        let pixel_bytes = channels as usize * sample_type.bytes();
        let bytes = u128::from(width) * u128::from(height) * pixel_bytes as u128;
        if bytes == 0 || bytes != pixels.len() as u128 {
            let found = pixels.len();
            let message =
                format!("expected {width} x {height} x {channels} samples, found {found} bytes");
            return Err(Error::invalid(message).at(name));
        }
        let mut runs = RunLengthImage::new(pixel_bytes);
        pixels.chunks_exact(width as usize * pixel_bytes).try_for_each(|row| runs.push_row(row))?;
        Self::from_runs(name, runs.finish(), size, channels, sample_type)?.as_mask_of(self)
    }

    /// Like [`Self::mask_from_pixels`], from a PNG file. A palette image gives its indexes as the
    /// labels, and an alpha channel is dropped.
    pub fn mask_from_png(&self, name: impl AsRef<Path>, file: impl BufRead + Seek) -> Result<Self> {
        let name = &Location::new(name);
        let Png { size, channels, sample_type, runs } =
            read_png(file).map_err(|error| error.at(name))?;
        Self::from_runs(name, runs, size, channels, sample_type)?.as_mask_of(self)
    }

    fn from_runs(
        name: &Location,
        runs: RunLengthImage,
        [width, height]: [u32; 2],
        channels: u32,
        sample_type: SampleType,
    ) -> Result<Self> {
        let info = info("array", sample_type, channels, vec![level([width, height, 1], 1.0)]);
        Self::in_memory(name, info, Labels::Runs(runs))
    }

    /// Converts this mask to another sample type. Returns `None` if the mask was not made from
    /// pixels or a PNG, or if the conversion would change a value.
    pub fn mask_with_sample_type(&self, to: SampleType) -> Result<Option<Self>> {
        let from = self.info().sample_type;
        self.map_runs(self.info().channels, to, |pixel, out| sample::convert(pixel, from, to, out))
    }

    /// Maps a run-length mask's pixels with `convert`. `None` for other masks, or if that fails.
    pub(crate) fn map_runs(
        &self,
        channels: u32,
        sample_type: SampleType,
        convert: impl FnMut(&[u8], &mut Vec<u8>) -> Option<()>,
    ) -> Result<Option<Self>> {
        let Some(Labels::Runs(runs)) = self.labels() else { return Ok(None) };
        ensure_room(
            runs.ends.len() * (size_of::<u32>() + channels as usize * sample_type.bytes()),
        )?;
        let Some(runs) = runs.map(channels as usize * sample_type.bytes(), convert) else {
            return Ok(None);
        };
        let size = sides(&self.info().levels[0]);
        self.with_pixels_of(&Self::from_runs(self.location(), runs, size, channels, sample_type)?)
            .map(Some)
    }

    /// Whether this is a polygon mask, which has the same levels as its slide.
    pub(super) fn has_polygons(&self) -> bool {
        matches!(self.labels(), Some(Labels::Shapes(_)))
    }

    pub(crate) fn expect_file(&self) -> Result<()> {
        let message = "it is an in-memory mask, and has no tiles: use `read_region`";
        if self.labels().is_some() { Err(self.invalid(message)) } else { Ok(()) }
    }
}

impl PatchPlan<'_> {
    /// Wraps `pixels`, the plan's output, as a canvas for rasterising the mask.
    pub fn canvas<'a>(&self, pixels: &'a mut [u8]) -> Canvas<'a> {
        let sampling = match self.resize {
            Resize::Nearest(sampling) | Resize::Bilinear(sampling) => sampling,
            Resize::None => Sampling { start: [0.0; 2], step: [1.0; 2] },
        };
        let level = self.region.level();
        let axis = |axis: usize| {
            let origin = self.region.whole().extent.origin[axis] as f64;
            let centre = |n| sampling.start[axis] + (n as f64 + 0.5) * sampling.step[axis];
            let centres: Vec<f64> = self.window.range(axis).map(|n| origin + centre(n)).collect();
            let first_from = |edge: u32| centres.partition_point(|&at| at < edge.into());
            let inside = first_from(0)..first_from(level.size[axis]);
            Axis { centres: centres.iter().map(|at| at * level.downsample).collect(), inside }
        };
        Canvas { columns: axis(0), rows: axis(1), pixels }
    }
}
