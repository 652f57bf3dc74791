//! Shows what a slide is trained on: its thumbnail with the tissue and the patches, and samples.

use tilecache_protocol::{Error, ImageInfo, Result};

use super::display::{Display, samples};
use super::mask::Tissue;
use super::picture::{Picture, Rgb};
use super::places::Placing;
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::random::Random;

/// The thumbnail's room, and beside it that of the samples.
const MAP: [usize; 2] = [760, 520];
const SHEET: [usize; 2] = [4, 4];
const SAMPLE: usize = 124;
const GAP: usize = 8;
/// Patches that are narrower on the thumbnail are tinted, as their outlines would hide it.
const LEAST_OUTLINED: f64 = 6.0;

const PAPER: Rgb = [255; 3];
const TISSUE: Rgb = [0, 170, 0];
const PATCH: Rgb = [0, 70, 255];
const SAMPLED: Rgb = [255, 140, 0];
const FAILED: Rgb = [230, 0, 0];
const LABELS: [Rgb; 6] =
    [[255, 230, 0], [0, 220, 220], [230, 0, 0], [90, 220, 0], [0, 0, 200], [255, 255, 255]];

/// What [`Client::preview`] drew.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The thumbnail, and the samples on its right.
    pub picture: Picture,
    /// Why a sample could not be read.
    pub damage: Option<Error>,
}

impl Client {
    /// A thumbnail with the outlines of the tissue and of the slide's `patches`, and beside it some
    /// of those. A label `mask` tints both. A sample that cannot be read is crossed out.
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
        let fit = MAP.map(|side| side as u32);
        let thumbnail = Thumbnail::read(self, slide, fit)?;
        let display = Display::new(slide.info(), &thumbnail.pixels);
        let mut picture = Picture::of(thumbnail.size, display.rgb(thumbnail.pixels));
        if let Some(mask) = mask {
            tint(&mut picture, mask.info(), &Thumbnail::read(self, mask, fit)?.pixels);
        }
        let mut map = Map::new(picture, slide);
        map.show(patches, options, PATCH)?;
        if let Some(tissue) = tissue {
            map.outline(tissue);
        }

        let mut picked = Random(0).permutation(patches.len());
        picked.truncate(SHEET[0] * SHEET[1]);
        picked.sort_unstable();
        let picked: Vec<_> = picked.iter().map(|&at| patches[at as usize].clone()).collect();
        map.show(&picked, options, SAMPLED)?;

        let mut page = Picture::blank([MAP[0] + SHEET[0] * (SAMPLE + GAP), MAP[1]], PAPER);
        page.paste(&map.picture, [MAP[0] - map.picture.size()[0], 0]);
        let mut damage = None;
        for (number, patch) in picked.iter().enumerate() {
            let sample = match self.sample(patch, mask, options, &display)? {
                Ok(sample) => fitted(&sample, [SAMPLE; 2]),
                Err(error) => {
                    damage.get_or_insert(error);
                    cross()
                }
            };
            let cell = [number % SHEET[0], number / SHEET[0]].map(|at| at * (SAMPLE + GAP));
            page.paste(&sample, [MAP[0] + GAP + cell[0], cell[1]]);
        }
        Ok(Preview { picture: page, damage })
    }

    /// The inner error is a file's.
    fn sample(
        &self,
        patch: &Patch,
        mask: Option<&Image>,
        options: &ReadOptions,
        display: &Display,
    ) -> Result<Result<Picture>> {
        let options = ReadOptions {
            fill: vec![0.0],
            channels_first: false,
            fill_errors: true,
            ..options.clone()
        };
        let mut failures = Failures::new();
        let mut read = |image: &Image| -> Result<Vec<u8>> {
            let mut pixels = vec![0; image.patch_bytes(options.size)?];
            let patch = Patch { image: image.clone(), ..patch.clone() };
            failures.extend(self.read_batch(&[patch], &options, &mut pixels)?);
            Ok(pixels)
        };
        let size = [0, 1].map(|axis| options.size[axis] as usize);
        let mut picture = Picture::of(size, display.rgb(read(&patch.image)?));
        if let Some(mask) = mask {
            tint(&mut picture, mask.info(), &read(mask)?);
        }
        Ok(failures.into_values().next().map_or(Ok(picture), Err))
    }
}

fn cross() -> Picture {
    let mut picture = Picture::blank([SAMPLE; 2], [200; 3]);
    for at in 0..SAMPLE {
        picture.blend([at, at], FAILED, 1.0);
        picture.blend([at, SAMPLE - 1 - at], FAILED, 1.0);
    }
    picture
}

fn fitted(picture: &Picture, room: [usize; 2]) -> Picture {
    let size = picture.size();
    let scale = (0..2).map(|axis| room[axis] as f64 / size[axis] as f64).fold(f64::MAX, f64::min);
    picture.resized(size.map(|side| ((side as f64 * scale).round() as usize).max(1)))
}

fn tint(picture: &mut Picture, mask: &ImageInfo, pixels: &[u8]) {
    let values = samples(mask.sample_type, pixels);
    for (point, pixel) in picture.points().zip(values.chunks_exact(mask.channels as usize)) {
        let label = pixel.iter().sum::<f32>() as i64;
        if label != 0 {
            let colour = label.wrapping_sub(1).rem_euclid(LABELS.len() as i64);
            picture.blend(point, LABELS[colour as usize], 0.35);
        }
    }
}

struct Map {
    picture: Picture,
    /// Its pixels for each of level 0.
    scale: f64,
}

impl Map {
    fn new(thumbnail: Picture, slide: &Image) -> Self {
        let picture = fitted(&thumbnail, MAP);
        let longest = slide.levels()[0].size.into_iter().max().unwrap_or(1);
        let [width, height] = picture.size();
        Self { picture, scale: width.max(height) as f64 / f64::from(longest) }
    }

    fn show(&mut self, patches: &[Patch], options: &ReadOptions, colour: Rgb) -> Result<()> {
        let size = self.picture.size();
        // Each pixel is painted once, however many patches meet there.
        let mut opacities = vec![0.0; size[0] * size[1]];
        for patch in patches {
            let span = Placing::new(&patch.image, patch.scale, options)?.span();
            let [columns, rows] = [0, 1].map(|axis| {
                let edge = |at: f64| ((at * self.scale) as usize).min(size[axis] - 1);
                let start = patch.location[axis] as f64;
                [edge(start), edge(start + span[axis])]
            });
            let is_outlined = span[0] * self.scale >= LEAST_OUTLINED;
            for y in rows[0]..=rows[1] {
                for x in columns[0]..=columns[1] {
                    if !is_outlined {
                        opacities[y * size[0] + x] = if colour == PATCH { 0.3 } else { 1.0 };
                    } else if columns.contains(&x) || rows.contains(&y) {
                        opacities[y * size[0] + x] = 1.0;
                    }
                }
            }
        }
        for (point, opacity) in self.picture.points().zip(opacities) {
            self.picture.blend(point, colour, opacity);
        }
        Ok(())
    }

    fn outline(&mut self, tissue: &Tissue) {
        let size = self.picture.size();
        let has = |point: [usize; 2]| {
            let middle = |axis: usize| {
                (2 * point[axis].min(size[axis] - 1) + 1) * tissue.size()[axis] as usize
            };
            tissue.has([0, 1].map(|axis| middle(axis) / (2 * size[axis])))
        };
        for [x, y] in self.picture.points() {
            let around =
                [[x.saturating_sub(1), y], [x + 1, y], [x, y.saturating_sub(1)], [x, y + 1]];
            if around.into_iter().any(|other| has(other) != has([x, y])) {
                self.picture.blend([x, y], TISSUE, 1.0);
            }
        }
    }
}
