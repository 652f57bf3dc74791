//! DICOM whole-slide images.
//!
//! - `series` finds a slide's files. Each is a SOP instance, whose `elements` give a `header`.
//! - An `image` is one instance or a concatenation. Its `frame_map` gives the frame at each tile
//!   position, and `frames` gives each frame's bytes.
//! - A `stack` of images at one resolution is a level, and each `pyramid` of levels is a slide.

mod elements;
mod encoding;
mod frame_map;
mod frames;
mod header;
mod image;
mod instances;
mod properties;
mod pyramid;
pub mod series;
mod sop_class;
mod stack;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::elements::is_dicom;
use self::header::Header;
use self::image::{Image, Instance, Layer, in_file};
pub use self::series::EXTENSIONS;
pub use self::sop_class::{CT, MR, PET, is_modality, is_not_a_slide};
use self::stack::LevelStack;
use super::files::ImageFiles;
use super::format::{Candidate, Parsed};
use super::interface::{Layout, no_such_associated};
use super::properties::Properties;
use super::streams;
use super::tiff::resolution;
use crate::description::downsample;
use crate::error::{damaged, unsupported};
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress};
use crate::{
    AssociatedImage, Blob, Colouring, Description, Error, ImageInfo, ImageKind, ImageNumbers,
    Level, Metadata, Region, Result, Selection, limits,
};

/// The third value of ImageType, and the name of the associated image that it marks.
const ASSOCIATED: [(&str, &str); 3] =
    [("LABEL", "label"), ("OVERVIEW", "macro"), ("THUMBNAIL", "thumbnail")];

struct AssociatedEntry {
    size: [u32; 2],
    profile_bytes: Option<u64>,
    /// The image, or its error: a damaged label must not make the slide unreadable.
    image: Result<Image>,
}

struct DicomSlide {
    description: Description,
    levels: Vec<LevelStack>,
    associated: BTreeMap<&'static str, AssociatedEntry>,
    series_uid: String,
    /// The mpp that level 0's first instance states, even if it is a placeholder.
    stated_mpp: Option<[f64; 2]>,
    objective_power: Option<f64>,
    /// The byte range of the ICC profile in level 0's first instance.
    icc_range: Option<Range<u64>>,
}

/// Groups instances into images: one for each concatenation, and one for each other instance.
fn group_into_images<'a>(instances: &'a [Instance]) -> Vec<ImageInstances<'a>> {
    let mut images = BTreeMap::<_, Vec<&Instance>>::new();
    for (number, instance) in instances.iter().enumerate() {
        let Header { concatenation_uid, size, flavour, .. } = &instance.header;
        let unique_key = concatenation_uid.is_empty().then_some(number);
        images.entry((unique_key, concatenation_uid, size, flavour)).or_default().push(instance);
    }
    images.values_mut().for_each(|parts| parts.sort_by_key(|instance| instance.header.part_number));
    images.into_values().collect()
}

/// The instances of one image, in concatenation order.
type ImageInstances<'a> = Vec<&'a Instance<'a>>;

/// The images of the pyramid that `selection` names, largest first. Number 0 is the pyramid of the
/// file that was opened, and the other pyramids follow by size.
fn select<'a>(
    series: &ImageFiles,
    images: &[ImageInstances<'a>],
    selection: Selection,
) -> Result<(Vec<ImageInstances<'a>>, ImageNumbers)> {
    let levels = images.iter().filter(|parts| parts[0].header.is_level()).cloned().collect();
    let mut pyramids = pyramid::group(levels, |parts: &ImageInstances| &parts[0].header);
    if pyramids.is_empty() {
        return Err(unsupported!(
            "no DICOM file of its series is a level: none has the ImageType VOLUME"
        ));
    }
    let is_opened = |instance: &&Instance| instance.file.path() == series.path();
    let opened = pyramids.iter().position(|levels| levels.iter().flatten().any(is_opened));
    pyramids[..=opened.unwrap_or(0)].rotate_right(1);
    let area =
        |levels: &Vec<ImageInstances>| levels[0][0].header.size.map(u128::from).iter().product();
    let areas: Vec<u128> = pyramids.iter().map(area).collect();
    let own = selection.image_number(pyramids.len())?;
    Ok((pyramids.swap_remove(own), ImageNumbers::new(own, &areas)))
}

/// Groups a pyramid's `images`, sorted largest first, into each level's stack and geometry.
fn stacks(images: &[ImageInstances]) -> Result<(Vec<LevelStack>, Vec<Level>)> {
    let base = &images[0][0].header;
    let scale = |parts: &ImageInstances| {
        let header = &parts[0].header;
        (header.size, pyramid::padded_downsample(header, base))
    };
    let mut levels = Vec::<(LevelStack, Level)>::new();
    for level_images in images.chunk_by(|a, b| scale(a) == scale(b)) {
        let stack = level_images.iter().map(|parts| Image::new(parts)).collect::<Result<_>>()?;
        let stack = LevelStack::new(stack)?;
        if let Some((first, _)) = levels.first() {
            let pixels = |stack: &LevelStack| (stack.channels(), stack.first().encoding.sample);
            if pixels(&stack) != pixels(first) {
                let error = unsupported!("its channels or sample type differ from level 0's");
                return Err(in_file(stack.first().file(), error));
            }
            // Thumbnails and reads by mpp may take plane 0 from any level, so each needs it.
            if stack.matching_plane(first, 0).is_none() {
                continue;
            }
        }
        let (stored, padded) = scale(&level_images[0]);
        let [width, height] = [0, 1].map(|axis| match padded {
            Some(step) => stored[axis].min((f64::from(base.size[axis]) / step).ceil() as u32),
            None => stored[axis],
        });
        let level = Level {
            size: [width, height, 1],
            chunk: stack.first().chunk(),
            tile: [0; 3],
            seams: stack.first().encoding.chunk,
            downsample: padded.unwrap_or_else(|| downsample(base.size, stored)),
        };
        levels.push((stack, level));
    }
    Ok(levels.into_iter().unzip())
}

fn describe(levels: &[LevelStack], geometry: Vec<Level>, header: &Header) -> Description {
    let base = levels[0].first();
    let channels = levels[0].channels();
    let colouring =
        if channels == base.samples { encoding::colouring(header) } else { Colouring::Unknown };
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: "dicom".into(),
        sample_type: base.encoding.sample,
        channels,
        channel_group: Some(base.samples),
        opacity: false,
        colouring,
        planes: levels[0].planes() as u32,
        levels: geometry,
        mpp: header.mpp.filter(resolution::is_plausible),
        affine: None,
    };
    let costs = levels.iter().map(|stack| stack.first().codec.cost).collect();
    Description::new(info, base.codec.name, costs)
}

pub fn detect(candidate: &Candidate) -> Result<bool> {
    Ok(is_dicom(candidate.file) && !series::is_read_as_tiff(candidate.file))
}

/// Opens a series' selected pyramid. One in an unsupported transfer syntax is declined.
pub fn open(&Candidate { files: series, selection, .. }: &Candidate) -> Result<Parsed> {
    let (instances, mut warnings) = instances::read(series)?;
    let images = group_into_images(&instances);
    let (pyramid, numbers) = select(series, &images, selection)?;
    let files: Vec<_> = pyramid.iter().flatten().copied().collect();
    warnings.extend(instances::check_damaged_siblings(&series.damaged_siblings, &files)?);
    for Instance { file, header, .. } in files {
        if let Err(error) = encoding::codec(header) {
            // OpenSlide would merge the pyramids of a series.
            let (reason, file) = (in_file(file, error), (*file).clone());
            return if numbers.count == 1 {
                Ok(Parsed::Declined { reason, file })
            } else {
                Err(reason)
            };
        }
    }
    let (levels, geometry) = stacks(&pyramid)?;
    let mut associated = BTreeMap::new();
    for parts in &images {
        let Header { flavour, size, icc_range, .. } = &parts[0].header;
        if let Some((_, name)) = ASSOCIATED.iter().find(|(own, _)| own == flavour) {
            let profile_bytes = icc_range.as_ref().map(|range| range.end - range.start);
            let new = || AssociatedEntry { size: *size, profile_bytes, image: Image::new(parts) };
            associated.entry(*name).or_insert_with(new);
        }
    }
    let is_base = |instance: &&Instance| instance.file.path() == levels[0].first().file().path();
    let header = &instances.iter().find(is_base).expect("images are made of members").header;
    if header.has_corrupt_spacing {
        warnings.push(damaged!("its PixelSpacing is not two numbers, so its mpp is missing"));
    }
    let mut description = describe(&levels, geometry, header);
    description.details.numbers = numbers;
    description.details.has_other_regions = numbers.count > 1;
    description.details.warnings = warnings;
    let slide = DicomSlide {
        description,
        levels,
        associated,
        series_uid: header.series_uid.clone(),
        stated_mpp: header.mpp,
        objective_power: header.objective_power,
        icc_range: header.icc_range.clone(),
    };
    Ok(Parsed::Opened((Arc::new(slide), Selection::Image(numbers.own))))
}

impl DicomSlide {
    fn images(&self) -> impl Iterator<Item = &Image> {
        let associated = self.associated.values().flat_map(|associated| &associated.image);
        self.levels.iter().flat_map(|level| &level.images).chain(associated)
    }

    fn base(&self) -> &Blob {
        self.levels[0].first().file()
    }
}

impl Layout for DicomSlide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(
        &self,
        _: &Blob,
        region: &Region,
        channels: Range<u32>,
        progress: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        let Region { level, plane, .. } = *region;
        let stack = &self.levels[level];
        let plane = stack.matching_plane(&self.levels[0], plane).ok_or_else(|| {
            unsupported!("level {level} does not have plane {plane}: read a finer level")
        })?;
        let chunks = image::plan(&stack.layers(plane, channels), region, !progress.hints_failed)?;
        Ok(ReadPlan(PlanKind::Chunks(chunks)))
    }

    fn memory_bytes(&self) -> usize {
        self.images().map(Image::memory_bytes).sum()
    }

    fn is_slow_to_open(&self) -> bool {
        self.images().any(Image::has_slow_index)
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        let mut all = Properties::default();
        properties::add(&mut all, self.base())?;
        all.add_levels(&self.description.info, |_| true);
        all.add_mpp(self.stated_mpp);
        all.set_quickhash(Sha256::new_with_prefix([&*self.series_uid, "\0"].concat()));
        if let Some(power) = self.objective_power {
            all.set_float("openslide.objective-power", power);
        }
        if let Some(icc_range) = &self.icc_range {
            all.set("openslide.icc-size", icc_range.end - icc_range.start);
        }
        for (name, associated) in &self.associated {
            all.add_associated(name, associated.size);
            if let Some(bytes) = associated.profile_bytes {
                all.set(format!("openslide.associated.{name}.icc-size"), bytes);
            }
        }
        Ok(all.into_metadata())
    }

    fn icc_profile(&self, _: &Blob) -> Result<Option<Vec<u8>>> {
        let Some(range) = self.icc_range.clone() else { return Ok(None) };
        limits::check("the ICC profile's size", range.end - range.start, limits::MAX_TAG_BYTES)?;
        self.base().read_range(range).map(Some)
    }

    fn associated(&self, _: &Blob, name: &str) -> Result<AssociatedImage> {
        let found = self.associated.get(name).ok_or_else(|| no_such_associated(name))?;
        let read = || {
            let image = found.image.as_ref().map_err(Error::clone)?;
            let plan = |band: &Region, progress: &ReadProgress| {
                image::plan(&[(image, Layer::default())], band, !progress.hints_failed)
            };
            streams::read_associated(image.size, image.samples, &image.encoding, plan)
        };
        read().map_err(|error| error.at(format_args!("the {name} image")))
    }
}
