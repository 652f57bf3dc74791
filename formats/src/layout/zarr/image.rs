//! An OME-Zarr image as a slide: its channels come last, and plane `z + t * slices` is a z and a t.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tilecache_storage::Folder;

use super::array::Array;
use super::level::ArrayLevel;
use super::ome::{Axes, Multiscale};
use crate::channel_names::{are_placeholders, are_rgb};
use crate::description::{Access, ReadCost, downsample};
use crate::error::unsupported;
use crate::layout::interface::Layout;
use crate::layout::properties::Properties;
use crate::layout::tiff::resolution;
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress};
use crate::{
    Blob, Colouring, Description, ImageInfo, ImageKind, Level, Metadata, Region, Result,
    SampleType, limits, tiling,
};

/// The most by which a level's downsamples along x and y may differ, as a ratio.
const MAX_ANISOTROPY: f64 = 1.25;

pub struct ZarrImage {
    pub description: Description,
    axes: Axes,
    levels: Vec<ArrayLevel>,
    pub properties: BTreeMap<String, String>,
}

fn length(array: &Array, axis: Option<usize>) -> u64 {
    axis.map_or(1, |axis| array.shape[axis])
}

fn geometry(array: &Array, axes: &Axes, downsample: f64) -> Level {
    let [size, stored] =
        [&array.shape, &array.chunk].map(|sides| [sides[axes.x] as u32, sides[axes.y] as u32]);
    let [width, height] = [0, 1].map(|axis| tiling::alignable_side(size[axis], stored[axis]));
    Level {
        size: [size[0], size[1], 1],
        chunk: [width, height, 1],
        tile: [0; 3],
        seams: stored,
        downsample,
    }
}

/// A chunk may span slices and times, all of which are fetched and decompressed for one plane.
fn cost(array: &Array, axes: &Axes) -> ReadCost {
    let planes: u64 = [axes.z, axes.time].iter().flatten().map(|&axis| array.chunk[axis]).product();
    ReadCost {
        access: Access::Cropped,
        stored_ratio: planes as f32,
        working_ratio: planes as f32,
        halving: None,
    }
}

impl ZarrImage {
    pub fn new(
        image: &Multiscale,
        arrays: Vec<(Array, Arc<Folder>)>,
        names: Vec<String>,
    ) -> Result<Self> {
        let base = &arrays[0].0;
        let (axes, scale) = (image.axes(&base.shape)?, image.mapping(&image.datasets[0])?.scale);
        let shared =
            |array: &Array| (array.sample, length(array, axes.channel), length(array, axes.time));
        let ((sample_type, channels, times), slices) = (shared(base), length(base, axes.z));
        limits::check("the number of channels", channels, limits::MAX_CHANNELS)?;
        limits::check("the number of planes", slices * times, limits::MAX_PLANES)?;
        let (base_shape, base_size) = (base.shape.clone(), geometry(base, &axes, 1.0).size);

        let (mut levels, mut geometries) = (Vec::new(), Vec::<Level>::new());
        for (number, (array, folder)) in arrays.into_iter().enumerate() {
            if array.shape.len() != base_shape.len()
                || shared(&array) != (sample_type, channels, times)
            {
                return Err(unsupported!(
                    "level {number} differs from level 0 in its channels, times or data type"
                ));
            }
            let own_scale = image.mapping(&image.datasets[number])?.scale;
            // The ratio of scales is exact, but some writers give every level the same scale.
            let stated = |axis: usize| {
                Some(own_scale[axis] / scale[axis])
                    .filter(|ratio| ratio.is_finite() && *ratio > 1.0)
            };
            let ratio = |axis: usize| {
                stated(axis).unwrap_or(base_shape[axis] as f64 / array.shape[axis] as f64)
            };
            let mut level = geometry(&array, &axes, (ratio(axes.x) + ratio(axes.y)) / 2.0);
            if stated(axes.x).or(stated(axes.y)).is_none() {
                level.downsample =
                    downsample([base_size[0], base_size[1]], [level.size[0], level.size[1]]);
            }
            // A slide has one downsample for each level, so a level that shrinks only some axes is omitted.
            let is_isotropic = (ratio(axes.x) / ratio(axes.y)).ln().abs() <= MAX_ANISOTROPY.ln();
            if geometries
                .last()
                .is_none_or(|finer| is_isotropic && level.downsample > finer.downsample)
            {
                let is_thinner = |&axis: &usize| array.shape[axis] < slices;
                let z_downsample = axes.z.filter(is_thinner).map_or(1.0, ratio);
                levels.push(ArrayLevel { array, folder, z_downsample });
                geometries.push(level);
            }
        }
        let mpp = |axis: usize| Some(scale[axis] * image.micrometres(axis)?);
        let info = ImageInfo {
            kind: ImageKind::Slide,
            format: "ome-zarr".into(),
            sample_type,
            channels: channels as u32,
            channel_group: axes
                .channel
                .map(|axis| levels[0].array.chunk[axis].min(channels) as u32),
            opacity: false,
            colouring: match (channels, sample_type) {
                (1, _) => Colouring::Grey,
                // Zarr does not say whether channels are colours. Those of dyes have other names.
                (3, SampleType::U8) if are_rgb(&names) || are_placeholders(&names) => {
                    Colouring::Rgb
                }
                _ => Colouring::Unknown,
            },
            planes: (slices * times) as u32,
            levels: geometries,
            mpp: mpp(axes.x).zip(mpp(axes.y)).map(Into::into).filter(resolution::is_plausible),
            affine: None,
        };
        let costs = levels.iter().map(|level| cost(&level.array, &axes)).collect();
        let mut description = Description::new(info, levels[0].array.chain.name(), costs);
        description.name_channels(names);
        Ok(Self { description, axes, levels, properties: BTreeMap::new() })
    }
}

impl Layout for ZarrImage {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(
        &self,
        _: &Blob,
        region: &Region,
        channels: Range<u32>,
        _: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        let (plane, slices) = (region.plane as u64, length(&self.levels[0].array, self.axes.z));
        let plan = self.levels[region.level].plan(
            &self.axes,
            region,
            channels,
            [plane % slices, plane / slices],
        )?;
        Ok(ReadPlan(PlanKind::Blocks(plan)))
    }

    fn memory_bytes(&self) -> usize {
        let properties = self.properties.iter().map(|(name, value)| 64 + name.len() + value.len());
        512 * self.levels.len() + properties.sum::<usize>()
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        let mut all = Properties::default();
        self.properties.iter().for_each(|(name, value)| all.set(name, value));
        all.add_levels(&self.description.info, |_| true);
        all.add_mpp(self.description.info.mpp);
        Ok(all.into_metadata())
    }
}
