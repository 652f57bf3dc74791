//! Draws a preview: a slide's thumbnail with its tissue and patches marked, and sample patches.

use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{Error, ImageInfo, Result};
use tilecache_transforms::Rng;

use super::display::{RgbConverter, samples_as_f32};
use super::mask::Tissue;
use super::picture::{Picture, Rgb, blend};
use super::placing::Placing;
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};

/// The page layout in pixels, except for `SAMPLE_GRID`, which is in columns and rows.
const OVERVIEW_SIZE: [usize; 2] = [760, 520];
const SAMPLE_GRID: [usize; 2] = [4, 4];
const SAMPLE_SIDE: usize = 124;
const GAP: usize = 8;
/// Patches narrower than this many thumbnail pixels are tinted, as outlines would hide the slide.
const MIN_OUTLINED_WIDTH: f64 = 6.0;

const PAGE_COLOUR: Rgb = [255; 3];
const TISSUE_COLOUR: Rgb = [0, 170, 0];
const PATCH_COLOUR: Rgb = [0, 70, 255];
const SAMPLE_COLOUR: Rgb = [255, 140, 0];
const ERROR_COLOUR: Rgb = [230, 0, 0];
const LABEL_COLOURS: [Rgb; 6] =
    [[255, 230, 0], [0, 220, 220], [230, 0, 0], [90, 220, 0], [0, 0, 200], [255, 255, 255]];

/// The result of [`Client::preview`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The marked thumbnail, with the sample patches to its right.
    pub picture: Picture,
    /// The first error, if any sample patch was unreadable.
    pub damage: Option<Error>,
}

impl Preview {
    /// The indexes of the patches that a preview of `count` patches shows as samples, row by row.
    pub fn sample_indexes(count: usize) -> Vec<u32> {
        let mut picked = Rng(0).permutation(count);
        picked.truncate(SAMPLE_GRID[0] * SAMPLE_GRID[1]);
        picked.sort_unstable();
        picked
    }

    /// Tints an 8-bit RGB pixel with the colour of a label, as previews do. Label 0 has none.
    pub fn tint(pixel: &mut [u8; 3], label: i64) {
        if label != 0 {
            let colour = label.wrapping_sub(1).rem_euclid(LABEL_COLOURS.len() as i64);
            blend(pixel, LABEL_COLOURS[colour as usize], 0.35);
        }
    }
}

impl Client {
    /// Draws a thumbnail with the outlines of `tissue` and `patches`, beside up to 16 sample
    /// patches. A label `mask` tints both. Unreadable samples are crossed out.
    pub fn preview(
        &self,
        slide: &Image,
        tissue: Option<&Tissue>,
        mask: Option<&Image>,
        patches: &[Patch],
        options: &ReadOptions,
    ) -> Result<Preview> {
        if patches.iter().any(|patch| patch.image.info() != slide.info()) {
            return Err(Error::invalid("a preview shows the patches of one slide"));
        }
        let fit = OVERVIEW_SIZE.map(|side| side as u32);
        let plane = patches.first().map_or(0, |patch| patch.plane);
        let thumbnail = Thumbnail::read(self, slide, plane, fit)?;
        let converter = RgbConverter::new(slide, &thumbnail.pixels);
        let mut picture = Picture::from_pixels(thumbnail.size, converter.convert(thumbnail.pixels));
        if let Some(mask) = mask {
            let labels = Thumbnail::read(self, mask, plane.min(mask.info().planes - 1), fit)?;
            tint(&mut picture, mask.info(), &labels.pixels);
        }
        let mut overview = Overview::new(picture, slide);
        overview.mark(patches, options, PATCH_COLOUR)?;
        if let Some(tissue) = tissue {
            overview.outline_tissue(tissue);
        }

        let picked = Preview::sample_indexes(patches.len());
        let picked: Vec<_> = picked.iter().map(|&at| patches[at as usize].clone()).collect();
        overview.mark(&picked, options, SAMPLE_COLOUR)?;

        let ([width, height], pitch) = (OVERVIEW_SIZE, SAMPLE_SIDE + GAP);
        let mut page = Picture::blank([width + SAMPLE_GRID[0] * pitch, height], PAGE_COLOUR);
        page.paste(&overview.picture, [width - overview.picture.size()[0], 0]);
        let mut damage = None;
        for (number, patch) in picked.iter().enumerate() {
            let sample = match self.read_sample(patch, mask, options, &converter)? {
                Ok(sample) => resize_to_fit(&sample, [SAMPLE_SIDE; 2]),
                Err(error) => {
                    damage.get_or_insert(error);
                    error_picture()
                }
            };
            let cell = [number % SAMPLE_GRID[0], number / SAMPLE_GRID[0]].map(|at| at * pitch);
            page.paste(&sample, [width + GAP + cell[0], cell[1]]);
        }
        Ok(Preview { picture: page, damage })
    }

    /// Reads and tints one sample. The inner error means that only this patch is unreadable.
    fn read_sample(
        &self,
        patch: &Patch,
        mask: Option<&Image>,
        options: &ReadOptions,
        converter: &RgbConverter,
    ) -> Result<Result<Picture>> {
        let options = ReadOptions {
            fill: vec![0.0],
            channels_first: false,
            fill_errors: true,
            ..options.clone()
        };
        let mut failures = Failures::new();
        let mut read = |image: &Image| -> Result<Vec<u8>> {
            let bytes = image.patch_bytes(options.size)?;
            // Converting a grey pixel to RGB takes eight bytes more.
            ensure_room(bytes + 8 * (bytes / image.info().pixel_bytes()))?;
            let mut pixels = vec![0; bytes];
            // A mask of one plane serves all of its slide's.
            let plane = patch.plane.min(image.info().planes - 1);
            let patch = Patch { image: image.clone(), plane, ..patch.clone() };
            failures.extend(self.read_batch(&[patch], &options, &mut pixels)?);
            Ok(pixels)
        };
        let size = [0, 1].map(|axis| options.size[axis] as usize);
        let mut picture = Picture::from_pixels(size, converter.convert(read(&patch.image)?));
        if let Some(mask) = mask {
            tint(&mut picture, mask.info(), &read(mask)?);
        }
        Ok(failures.into_values().next().map_or(Ok(picture), Err))
    }
}

fn error_picture() -> Picture {
    let mut picture = Picture::blank([SAMPLE_SIDE; 2], [200; 3]);
    for at in 0..SAMPLE_SIDE {
        picture.blend([at, at], ERROR_COLOUR, 1.0);
        picture.blend([at, SAMPLE_SIDE - 1 - at], ERROR_COLOUR, 1.0);
    }
    picture
}

fn resize_to_fit(picture: &Picture, bounds: [usize; 2]) -> Picture {
    let size = picture.size();
    let scale = (0..2).map(|axis| bounds[axis] as f64 / size[axis] as f64).fold(f64::MAX, f64::min);
    picture.resized(size.map(|side| ((side as f64 * scale).round() as usize).max(1)))
}

fn tint(picture: &mut Picture, mask: &ImageInfo, pixels: &[u8]) {
    let values = samples_as_f32(mask.sample_type, pixels);
    for (pixel, own) in picture.pixels_mut().iter_mut().zip(values.chunks(mask.channels as usize)) {
        Preview::tint(pixel, own.iter().sum::<f32>() as i64);
    }
}

struct Overview {
    picture: Picture,
    /// Thumbnail pixels per level-0 pixel.
    scale: f64,
}

impl Overview {
    fn new(thumbnail: Picture, slide: &Image) -> Self {
        let picture = resize_to_fit(&thumbnail, OVERVIEW_SIZE);
        let longest = slide.levels()[0].size.into_iter().max().unwrap_or(1);
        let [width, height] = picture.size();
        Self { picture, scale: width.max(height) as f64 / f64::from(longest) }
    }

    fn mark(&mut self, patches: &[Patch], options: &ReadOptions, colour: Rgb) -> Result<()> {
        let size = self.picture.size();
        // Collect alphas first, so that a pixel is blended once however many patches overlap it.
        let mut alphas = vec![0.0; size[0] * size[1]];
        for patch in patches {
            let span = Placing::new(&patch.image, patch.scale, options)?.span();
            let [columns, rows] = [0, 1].map(|axis| {
                let edge = |at: f64| ((at * self.scale) as usize).min(size[axis] - 1);
                let start = patch.location[axis] as f64;
                [edge(start), edge(start + span[axis])]
            });
            let is_outlined = span[0] * self.scale >= MIN_OUTLINED_WIDTH;
            for y in rows[0]..=rows[1] {
                for x in columns[0]..=columns[1] {
                    if !is_outlined {
                        alphas[y * size[0] + x] = if colour == PATCH_COLOUR { 0.3 } else { 1.0 };
                    } else if columns.contains(&x) || rows.contains(&y) {
                        alphas[y * size[0] + x] = 1.0;
                    }
                }
            }
        }
        for (point, alpha) in self.picture.points().zip(alphas) {
            self.picture.blend(point, colour, alpha);
        }
        Ok(())
    }

    fn outline_tissue(&mut self, tissue: &Tissue) {
        let size = self.picture.size();
        let contains = |point: [usize; 2]| {
            let centre = |axis: usize| {
                (2 * point[axis].min(size[axis] - 1) + 1) * tissue.size()[axis] as usize
            };
            tissue.contains([0, 1].map(|axis| centre(axis) / (2 * size[axis])))
        };
        for [x, y] in self.picture.points() {
            let around =
                [[x.saturating_sub(1), y], [x + 1, y], [x, y.saturating_sub(1)], [x, y + 1]];
            if around.into_iter().any(|other| contains(other) != contains([x, y])) {
                self.picture.blend([x, y], TISSUE_COLOUR, 1.0);
            }
        }
    }
}
