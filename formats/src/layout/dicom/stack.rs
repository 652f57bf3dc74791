//! The images that form one level, each with one or more of its focal planes and optical paths.

use std::ops::Range;

use super::frame_map::FrameMap;
use super::image::{Image, Layer};
use crate::error::unsupported;
use crate::{Result, limits};

pub struct LevelStack {
    pub images: Vec<Image>,
    /// Each optical path's focal planes in Z order, as an index into `images` and a layer.
    paths: Vec<Vec<(usize, Layer)>>,
}

fn conflict(first: &Image, second: &Image, reason: &str) -> crate::Error {
    let [first, second] = [first, second].map(|image| image.file().path().display());
    unsupported!("{first} and {second} have the same series and size, but {reason}")
}

impl LevelStack {
    /// `images` must not be empty.
    pub fn new(mut images: Vec<Image>) -> Result<Self> {
        // Optical path identifiers are usually numbers, so sort them by length first.
        let name = |map: &FrameMap| (map.paths[0].len(), map.paths[0].clone());
        let order =
            |a: &FrameMap, b: &FrameMap| name(a).cmp(&name(b)).then(a.depth.total_cmp(&b.depth));
        images.sort_by(|a, b| order(&a.frame_map, &b.frame_map));
        let layers =
            images.iter().map(|image| image.frame_map.planes * image.frame_map.paths.len());
        limits::check("the number of planes", layers.sum::<usize>() as u64, limits::MAX_PLANES)?;

        let storage = |image: &Image| (image.chunk(), image.samples, image.encoding.sample);
        let mut paths = Vec::<(&str, Vec<(usize, Layer)>)>::new();
        for (number, image) in images.iter().enumerate() {
            if storage(image) != storage(&images[0]) || image.codec.name != images[0].codec.name {
                return Err(conflict(&images[0], image, "differ in their frames' size or storage"));
            }
            for (path, name) in image.frame_map.paths.iter().enumerate() {
                let layer = |plane| (number, Layer { path, plane, channel_offset: 0 });
                let layers = (0..image.frame_map.planes).map(layer);
                let is_earlier = |(path_name, planes): &&mut (&str, Vec<(usize, Layer)>)| {
                    *path_name == &**name && planes[0].0 != number
                };
                let Some((_, planes)) = paths.iter_mut().find(is_earlier) else {
                    paths.push((name, layers.collect()));
                    continue;
                };
                let last = &images[planes[planes.len() - 1].0];
                if last.frame_map.depth == image.frame_map.depth {
                    return Err(conflict(last, image, "differ in neither depth nor optical path"));
                }
                planes.extend(layers);
            }
        }
        let paths: Vec<_> = paths.into_iter().map(|(_, planes)| planes).collect();
        if paths.iter().any(|planes| planes.len() != paths[0].len()) {
            return Err(unsupported!("its optical paths differ in their number of focal planes"));
        }
        Ok(Self { images, paths })
    }

    pub fn first(&self) -> &Image {
        &self.images[0]
    }

    /// Monochrome optical paths become channels. Colour optical paths become further planes.
    fn has_paths_as_channels(&self) -> bool {
        self.first().samples == 1
    }

    pub fn channels(&self) -> u32 {
        if self.has_paths_as_channels() { self.paths.len() as u32 } else { self.first().samples }
    }

    pub fn planes(&self) -> usize {
        self.paths[0].len() * if self.has_paths_as_channels() { 1 } else { self.paths.len() }
    }

    /// A plane's optical path if the level is in colour, and its Z offset if the file states one.
    fn position(&self, plane: usize) -> (Option<&str>, Option<f64>) {
        let (image, layer) = self.layers(plane, 0..1)[0];
        let path = (!self.has_paths_as_channels()).then(|| &*image.frame_map.paths[layer.path]);
        (path, image.frame_map.stated_depths.get(layer.plane).copied())
    }

    /// This level's number for a plane of `base`, which is level 0. `None` if this level lacks the
    /// plane: some scanners keep all focal planes only at full resolution.
    pub fn matching_plane(&self, base: &Self, plane: usize) -> Option<usize> {
        if self.planes() == base.planes() {
            return Some(plane);
        }
        let (path, depth) = base.position(plane);
        let has_paths = base.paths.len() > 1;
        (0..self.planes()).find(|&candidate| {
            let (found_path, found_depth) = self.position(candidate);
            let is_at_depth = match found_depth.zip(depth) {
                Some((a, b)) => (a - b).abs() < 1e-6,
                None => plane.is_multiple_of(base.paths[0].len()),
            };
            is_at_depth && (found_path == path || !has_paths)
        })
    }

    /// The layers that have these channels of a plane, in order.
    pub fn layers(&self, plane: usize, channels: Range<u32>) -> Vec<(&Image, Layer)> {
        let depths = self.paths[0].len();
        let paths = match self.has_paths_as_channels() {
            true => &self.paths[channels.start as usize..channels.end as usize],
            false => &self.paths[plane / depths..][..1],
        };
        let layer = |(channel, planes): (usize, &Vec<(usize, Layer)>)| {
            let (number, layer) = planes[plane % depths];
            let image = &self.images[number];
            (image, Layer { channel_offset: channel * image.encoding.pixel_bytes(), ..layer })
        };
        paths.iter().enumerate().map(layer).collect()
    }
}
