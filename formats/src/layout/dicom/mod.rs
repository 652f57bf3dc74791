//! DICOM slides. `series` finds a slide's files, and each gives a `header` from its `elements`. An
//! `image` is one file or a concatenation: `order` says which frame is where, and `frames` where its
//! bytes are. A `stack` of images of one scale is a level, and each `pyramid` of levels is a slide.

mod elements;
mod encoding;
mod frames;
mod header;
mod image;
mod members;
mod order;
mod properties;
mod pyramid;
pub mod series;
mod stack;

use std::collections::BTreeMap;
use std::ops::Range;

use sha2::{Digest, Sha256};

pub use self::elements::is_dicom;
use self::header::Header;
use self::image::{Image, Layer, Member, in_member};
use self::stack::Stack;
use super::interface::{Layout, no_associated};
use super::properties::Properties;
use super::streams;
use super::tiff::resolution;
use crate::description::downsample;
use crate::error::{damaged, unsupported};
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Description, Error, ImageInfo, ImageKind, ImageNumbers,
    Level, Metadata, Region, Result, Selection, limits,
};

/// Our names, by the third value of ImageType.
const ASSOCIATED: [(&str, &str); 3] =
    [("LABEL", "label"), ("OVERVIEW", "macro"), ("THUMBNAIL", "thumbnail")];
/// An open file's first page, its path and its record.
const FILE_BYTES: usize = 5 << 10;

struct Associated {
    size: [u32; 2],
    profile_bytes: Option<u64>,
    /// A bad label does not cost the slide.
    image: Result<Image>,
}

struct Slide {
    description: Description,
    levels: Vec<Stack>,
    associated: BTreeMap<&'static str, Associated>,
    files: usize,
    series: String,
    /// These are what level 0's first file says.
    stated_mpp: Option<[f64; 2]>,
    power: Option<f64>,
    profile: Option<Range<u64>>,
}

/// Each image's files, in order.
fn parts_of_images<'a>(members: &'a [Member]) -> Vec<Parts<'a>> {
    let mut images = BTreeMap::<_, Vec<&Member>>::new();
    for (number, member) in members.iter().enumerate() {
        let Header { concatenation, size, kind, .. } = &member.header;
        let alone = concatenation.is_empty().then_some(number);
        images.entry((alone, concatenation, size, kind)).or_default().push(member);
    }
    images.values_mut().for_each(|parts| parts.sort_by_key(|member| member.header.part));
    images.into_values().collect()
}

/// The files of one image, in order.
type Parts<'a> = Vec<&'a Member<'a>>;

/// The levels of the pyramid that `selection` means, from the largest. Image 0 is the pyramid of
/// the file that was opened, and the others follow by size.
fn select<'a>(
    series: &Blob,
    images: &[Parts<'a>],
    selection: Selection,
) -> Result<(Vec<Parts<'a>>, ImageNumbers)> {
    let levels = images.iter().filter(|parts| parts[0].header.is_level()).cloned().collect();
    let mut pyramids = pyramid::group(levels, |parts: &Parts| &parts[0].header);
    if pyramids.is_empty() {
        return Err(unsupported!(
            "no DICOM file of its series is a level: none has the ImageType VOLUME"
        ));
    }
    let is_opened = |member: &&Member| member.file.path() == series.path();
    let opened = pyramids.iter().position(|levels| levels.iter().flatten().any(is_opened));
    pyramids[..=opened.unwrap_or(0)].rotate_right(1);
    let area = |levels: &Vec<Parts>| levels[0][0].header.size.map(u128::from).iter().product();
    let areas: Vec<u128> = pyramids.iter().map(area).collect();
    let own = selection.among(pyramids.len())?;
    Ok((pyramids.swap_remove(own), ImageNumbers::new(own, &areas)))
}

/// Each level's images, and its geometry. `images` are a pyramid's, from the largest.
fn stacks(images: &[Parts]) -> Result<(Vec<Stack>, Vec<Level>)> {
    let base = &images[0][0].header;
    let scale = |parts: &Parts| {
        let header = &parts[0].header;
        (header.size, pyramid::padded_downsample(header, base))
    };
    let mut levels = Vec::<(Stack, Level)>::new();
    for alike in images.chunk_by(|a, b| scale(a) == scale(b)) {
        let stack =
            Stack::new(alike.iter().map(|parts| Image::new(parts)).collect::<Result<_>>()?)?;
        if let Some((first, _)) = levels.first() {
            let pixels = |stack: &Stack| (stack.channels(), stack.first().encoding.sample);
            if pixels(&stack) != pixels(first) {
                let error = unsupported!("its channels or sample type are not level 0's");
                return Err(in_member(stack.first().file(), error));
            }
            // Reads by mpp, and thumbnails, must be able to take plane 0 from any level.
            if stack.plane_of(first, 0).is_none() {
                continue;
            }
        }
        let (stored, padded) = scale(&alike[0]);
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

fn describe(levels: &[Stack], geometry: Vec<Level>, header: &Header) -> Description {
    let base = levels[0].first();
    let channels = levels[0].channels();
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: "dicom".into(),
        sample_type: base.encoding.sample,
        channels,
        opacity: false,
        colouring: if channels == base.samples {
            encoding::colouring(header)
        } else {
            Colouring::Unknown
        },
        planes: levels[0].planes() as u32,
        levels: geometry,
        mpp: header.mpp.filter(resolution::is_real),
        affine: None,
    };
    let costs = levels.iter().map(|stack| stack.first().codec.cost).collect();
    Description::new(info, base.codec.name, costs)
}

/// `otherwise` may open a level's file whose compression we lack.
pub fn open(
    series: &Blob,
    selection: Selection,
    otherwise: impl Fn(&Blob) -> Option<Box<dyn Layout>>,
) -> Result<Box<dyn Layout>> {
    let (members, mut warnings) = members::read(series)?;
    let images = parts_of_images(&members);
    let (pyramid, numbers) = select(series, &images, selection)?;
    let files: Vec<_> = pyramid.iter().flatten().copied().collect();
    warnings.extend(members::check_strays(series.strays(), &files)?);
    for Member { file, header, .. } in files {
        if let Err(error) = encoding::codec(header) {
            // OpenSlide would merge the pyramids of a series.
            let other = if numbers.count == 1 { otherwise(file) } else { None };
            return other.ok_or_else(|| in_member(file, error));
        }
    }
    let (levels, geometry) = stacks(&pyramid)?;
    let mut associated = BTreeMap::new();
    for parts in &images {
        let Header { kind, size, profile, .. } = &parts[0].header;
        if let Some((_, name)) = ASSOCIATED.iter().find(|(own, _)| own == kind) {
            let profile_bytes = profile.as_ref().map(|range| range.end - range.start);
            let new = || Associated { size: *size, profile_bytes, image: Image::new(parts) };
            associated.entry(*name).or_insert_with(new);
        }
    }
    let is_base = |member: &&Member| member.file.path() == levels[0].first().file().path();
    let header = &members.iter().find(is_base).expect("images are made of members").header;
    if header.has_corrupt_spacing {
        warnings.push(damaged!("its PixelSpacing is not two numbers, so its mpp is missing"));
    }
    let mut description = describe(&levels, geometry, header);
    description.details.numbers = numbers;
    description.details.warnings = warnings;
    Ok(Box::new(Slide {
        description,
        levels,
        associated,
        files: series.files(),
        series: header.series.clone(),
        stated_mpp: header.mpp,
        power: header.power,
        profile: header.profile.clone(),
    }))
}

impl Slide {
    fn images(&self) -> impl Iterator<Item = &Image> {
        let associated = self.associated.values().flat_map(|associated| &associated.image);
        self.levels.iter().flat_map(|level| &level.images).chain(associated)
    }

    fn base(&self) -> &Blob {
        self.levels[0].first().file()
    }
}

impl Layout for Slide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, _: &Blob, region: &Region, progress: &mut Progress) -> Result<Recipe> {
        let Region { level, plane, .. } = *region;
        let stack = &self.levels[level];
        let plane = stack.plane_of(&self.levels[0], plane).ok_or_else(|| {
            unsupported!("level {level} does not have plane {plane}: read a finer level")
        })?;
        let chunks = image::plan(&stack.layers(plane), region, !progress.doubts_hints)?;
        Ok(Recipe(Method::Chunks(chunks)))
    }

    fn weight(&self) -> usize {
        self.files * FILE_BYTES + self.images().map(Image::weight).sum::<usize>()
    }

    fn is_slow_to_open(&self) -> bool {
        self.images().any(Image::has_index)
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        let mut all = Properties::default();
        properties::add(&mut all, self.base())?;
        all.add_levels(&self.description.info, |_| true);
        all.add_mpp(self.stated_mpp);
        all.set_quickhash(Sha256::new_with_prefix([&*self.series, "\0"].concat()));
        if let Some(power) = self.power {
            all.set_real("openslide.objective-power", power);
        }
        if let Some(profile) = &self.profile {
            all.set("openslide.icc-size", profile.end - profile.start);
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
        let Some(range) = self.profile.clone() else { return Ok(None) };
        limits::check("the ICC profile's size", range.end - range.start, limits::TAG_BYTES)?;
        self.base().read_range(range).map(Some)
    }

    fn associated(&self, series: &Blob, name: &str) -> Result<AssociatedImage> {
        let found = self.associated.get(name).ok_or_else(|| no_associated(name))?;
        let read = || {
            let image = found.image.as_ref().map_err(Error::clone)?;
            let plan = |band: &Region, progress: &Progress| {
                image::plan(&[(image, Layer::default())], band, !progress.doubts_hints)
            };
            streams::read_associated(series, image.size, image.samples, &image.encoding, plan)
        };
        read().map_err(|error| error.at(format_args!("the {name} image")))
    }
}
