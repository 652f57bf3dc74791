//! The images of one size, which make a level. Its focal planes and optical paths may be in one
//! image, or each in its own.

use super::image::{Image, Layer};
use crate::error::unsupported;
use crate::{Result, limits};

pub struct Stack {
    pub images: Vec<Image>,
    /// For each optical path, its planes by depth: the number of an image, and the layer in that.
    paths: Vec<Vec<(usize, Layer)>>,
}

fn clash(first: &Image, second: &Image, what: &str) -> crate::Error {
    let [first, second] = [first, second].map(|image| image.file().path().display());
    unsupported!("{first} and {second} are of one series and size, but {what}")
}

impl Stack {
    /// There is an image.
    pub fn new(mut images: Vec<Image>) -> Result<Self> {
        // Identifiers are mostly numbers.
        let name = |image: &Image| (image.order.paths[0].len(), image.order.paths[0].clone());
        images.sort_by(|a, b| name(a).cmp(&name(b)).then(a.order.depth.total_cmp(&b.order.depth)));
        let layers = images.iter().map(|image| image.order.planes * image.order.paths.len());
        limits::check("the number of planes", layers.sum::<usize>() as u64, limits::PLANES)?;

        let storage = |image: &Image| (image.chunk(), image.samples, image.encoding.sample);
        let mut paths = Vec::<(&str, Vec<(usize, Layer)>)>::new();
        for (number, image) in images.iter().enumerate() {
            if storage(image) != storage(&images[0]) || image.codec.name != images[0].codec.name {
                return Err(clash(&images[0], image, "differ in their frames' size or storage"));
            }
            for (path, name) in image.order.paths.iter().enumerate() {
                let layer = |plane| (number, Layer { path, plane, channel_offset: 0 });
                let layers = (0..image.order.planes).map(layer);
                let is_earlier = |(own, planes): &&mut (&str, Vec<(usize, Layer)>)| {
                    *own == &**name && planes[0].0 != number
                };
                let Some((_, planes)) = paths.iter_mut().find(is_earlier) else {
                    paths.push((name, layers.collect()));
                    continue;
                };
                let last = &images[planes[planes.len() - 1].0];
                if last.order.depth == image.order.depth {
                    return Err(clash(last, image, "differ in neither depth nor optical path"));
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

    /// Grey optical paths are channels. Those in colour are further planes.
    fn has_paths_as_channels(&self) -> bool {
        self.first().samples == 1
    }

    pub fn channels(&self) -> u32 {
        if self.has_paths_as_channels() { self.paths.len() as u32 } else { self.first().samples }
    }

    pub fn planes(&self) -> usize {
        self.paths[0].len() * if self.has_paths_as_channels() { 1 } else { self.paths.len() }
    }

    /// The optical path of a plane in colour, and the plane's depth if the file states it.
    fn position(&self, plane: usize) -> (Option<&str>, Option<f64>) {
        let (image, layer) = self.layers(plane)[0];
        let path = (!self.has_paths_as_channels()).then(|| &*image.order.paths[layer.path]);
        (path, image.order.stated_depths.get(layer.plane).copied())
    }

    /// The number here of a plane of `base`, which is level 0. Some scanners keep all their focal
    /// planes only at full resolution.
    pub fn plane_of(&self, base: &Self, plane: usize) -> Option<usize> {
        if self.planes() == base.planes() {
            return Some(plane);
        }
        let (path, depth) = base.position(plane);
        let has_paths = base.paths.len() > 1;
        (0..self.planes()).find(|&own| {
            let (own_path, own_depth) = self.position(own);
            let is_at_depth = match own_depth.zip(depth) {
                Some((own, depth)) => (own - depth).abs() < 1e-6,
                None => plane.is_multiple_of(base.paths[0].len()),
            };
            is_at_depth && (own_path == path || !has_paths)
        })
    }

    /// Those of a plane, in the order of the channels.
    pub fn layers(&self, plane: usize) -> Vec<(&Image, Layer)> {
        let depths = self.paths[0].len();
        let paths = match self.has_paths_as_channels() {
            true => &self.paths[..],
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
