//! Label masks that are no file: polygons, and pictures in memory. No daemon knows of them.

use std::io::{BufRead, Seek};
use std::path::Path;

use tilecache_protocol::{
    Colouring, Error, ImageInfo, ImageKind, Level, Location, Result, SampleType,
};

use super::cutout::{Resize, Sampling};
use super::image::Image;
use super::placement::sides;
use super::plan::Plan;
use crate::labels::{Axis, Canvas, Labels, Png, Ring, Runs, Shapes, read_png};
use crate::sample;

/// A slot must hold a tile, though none is ever made.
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
        opacity: false,
        colouring: Colouring::Unknown,
        planes: 1,
        levels,
        mpp: None,
        affine: None,
    }
}

impl Image {
    /// A label mask of this slide that is drawn from polygons. Later ones cover earlier ones. Its
    /// samples are `u8` if all labels fit, and else `i32`. Errors call it by its `name`.
    pub fn mask_from_rings(&self, name: impl AsRef<Path>, rings: Vec<Ring>) -> Result<Self> {
        self.mask_from_shapes(&Location::new(name), Shapes::in_order(rings))
    }

    pub(crate) fn mask_from_shapes(&self, name: &Location, shapes: Result<Shapes>) -> Result<Self> {
        let shapes = shapes.map_err(|error| error.at(name))?;
        let levels = self.levels().iter().map(|own| level(own.size, own.downsample));
        let info = info("annotations", shapes.sample_type(), 1, levels.collect());
        Self::drawn(name, info, Labels::Shapes(shapes))?.as_mask_of(self)
    }

    /// A label mask of this slide from a picture of `size`, in rows of interleaved samples. It is
    /// placed as by [`Self::as_mask_of`], and keeps only the runs of equal pixels.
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
            let message = format!("{found} bytes are no {width} x {height} x {channels} samples");
            return Err(Error::invalid(message).at(name));
        }
        let mut runs = Runs::new(pixel_bytes);
        pixels.chunks_exact(width as usize * pixel_bytes).for_each(|row| runs.push_row(row));
        Self::of_runs(name, runs.finish(), size, channels, sample_type)?.as_mask_of(self)
    }

    /// Like [`Self::mask_from_pixels`], from a PNG file. A palette gives its indexes, and opacity
    /// is dropped.
    pub fn mask_from_png(&self, name: impl AsRef<Path>, file: impl BufRead + Seek) -> Result<Self> {
        let name = &Location::new(name);
        let Png { size, channels, sample_type, runs } =
            read_png(file).map_err(|error| error.at(name))?;
        Self::of_runs(name, runs, size, channels, sample_type)?.as_mask_of(self)
    }

    fn of_runs(
        name: &Location,
        runs: Runs,
        [width, height]: [u32; 2],
        channels: u32,
        sample_type: SampleType,
    ) -> Result<Self> {
        let info = info("array", sample_type, channels, vec![level([width, height, 1], 1.0)]);
        Self::drawn(name, info, Labels::Runs(runs))
    }

    /// The same mask with samples of another type. `None` unless it was made from a picture, and
    /// no value changes.
    pub fn mask_with_sample_type(&self, to: SampleType) -> Result<Option<Self>> {
        let from = self.info().sample_type;
        self.map_runs(self.info().channels, to, |pixel, out| sample::convert(pixel, from, to, out))
    }

    /// The same picture with the pixels that `convert` appends. `None` if that fails for any.
    pub(crate) fn map_runs(
        &self,
        channels: u32,
        sample_type: SampleType,
        convert: impl FnMut(&[u8], &mut Vec<u8>) -> Option<()>,
    ) -> Result<Option<Self>> {
        let Some(Labels::Runs(runs)) = self.labels() else { return Ok(None) };
        let Some(runs) = runs.map(channels as usize * sample_type.bytes(), convert) else {
            return Ok(None);
        };
        let size = sides(&self.info().levels[0]);
        self.with_pixels_of(&Self::of_runs(self.location(), runs, size, channels, sample_type)?)
            .map(Some)
    }

    /// Whether it is drawn from polygons, which have the levels of their slide.
    pub(super) fn has_shapes(&self) -> bool {
        matches!(self.labels(), Some(Labels::Shapes(_)))
    }

    /// Fails for a mask that is drawn.
    pub(crate) fn expect_file(&self) -> Result<()> {
        match self.labels() {
            Some(_) => Err(self.invalid("it is drawn, and has no tiles: use `read_region`")),
            None => Ok(()),
        }
    }
}

impl Plan<'_> {
    /// The patch of `size` in `pixels`, for its image's labels to be drawn on.
    pub fn canvas<'a>(&self, size: [usize; 2], pixels: &'a mut [u8]) -> Canvas<'a> {
        let sampling = match self.resize {
            Resize::Nearest(sampling) | Resize::Bilinear(sampling) => sampling,
            Resize::None => Sampling { start: [0.0; 2], step: [1.0; 2] },
        };
        let level = self.cutout.level();
        let axis = |axis: usize| {
            let origin = self.cutout.extent.origin[axis] as f64;
            let middle = |n| sampling.start[axis] + (n as f64 + 0.5) * sampling.step[axis];
            let own: Vec<f64> = (0..size[axis]).map(|n| origin + middle(n)).collect();
            let first_from = |edge: u32| own.partition_point(|&at| at < edge.into());
            let inside = first_from(0)..first_from(level.size[axis]);
            Axis { middles: own.iter().map(|at| at * level.downsample).collect(), inside }
        };
        Canvas { columns: axis(0), rows: axis(1), pixels }
    }
}
