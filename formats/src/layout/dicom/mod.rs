//! DICOM slides. `series` finds a slide's files, and each gives a `header` from its `elements`. An
//! `image` is one file or a concatenation: `order` says which frame is where, and `frames` where its
//! bytes are. A `stack` of images of one size is a level.

mod elements;
mod encoding;
mod frames;
mod header;
mod image;
mod order;
mod properties;
pub mod series;
mod stack;

use std::cmp::Reverse;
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
use crate::error::unsupported;
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Description, Error, ErrorKind, ImageInfo, ImageKind, Level,
    Metadata, Region, Result, limits,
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

/// The files of a series whose headers could be read. That of the file that was opened must be, and
/// that of any level which may be level 0.
fn members(series: &Blob) -> Result<Vec<Member<'_>>> {
    let files =
        if series.members().is_empty() { std::slice::from_ref(series) } else { series.members() };
    let mut members = Vec::new();
    let mut failed = Vec::new();
    let mut offset = 0u64;
    for file in files {
        let mut header = Header::default();
        match header.read_all(file) {
            Ok(()) => members.push(Member { file, offset, header }),
            Err(error) => failed.push((file, header, error)),
        }
        offset += file.len();
    }
    // A whole copy stands in for it, or a larger level.
    let is_spare = |cut: &Header| {
        let is_above = |member: &Member| {
            let Header { size, instance, .. } = &member.header;
            let is_larger = cut.size[0] > 0 && *size > cut.size;
            member.header.is_level() && (is_larger || *instance == cut.instance)
        };
        members.iter().any(is_above)
    };
    for (file, header, error) in failed {
        let is_needed = file.path() == series.path() || (header.is_level() && !is_spare(&header));
        if is_needed || members.is_empty() || error.kind() == ErrorKind::Io {
            return Err(in_member(file, error));
        }
    }
    Ok(members)
}

/// Each image's files, in order.
fn parts_of_images<'a>(members: &'a [Member]) -> Vec<Vec<&'a Member<'a>>> {
    let mut images = BTreeMap::<_, Vec<&Member>>::new();
    for (number, member) in members.iter().enumerate() {
        let Header { concatenation, size, kind, .. } = &member.header;
        let alone = concatenation.is_empty().then_some(number);
        images.entry((alone, concatenation, size, kind)).or_default().push(member);
    }
    images.values_mut().for_each(|parts| parts.sort_by_key(|member| member.header.part));
    images.into_values().collect()
}

fn stacks(images: &[Vec<&Member>]) -> Result<Vec<Stack>> {
    let mut by_size = BTreeMap::<_, Vec<Image>>::new();
    for parts in images.iter().filter(|parts| parts[0].header.is_level()) {
        let image = Image::new(parts)?;
        by_size.entry(Reverse(image.size)).or_default().push(image);
    }
    let levels = by_size.into_values().map(Stack::new).collect::<Result<Vec<_>>>()?;
    let base = levels.first().ok_or_else(|| {
        unsupported!("no DICOM file of its series is a level: none has the ImageType VOLUME")
    })?;
    let pixels = |stack: &Stack| (stack.channels(), stack.first().encoding.sample);
    if let Some(other) = levels.iter().find(|level| pixels(level) != pixels(base)) {
        let error = unsupported!("its channels or sample type are not level 0's");
        return Err(in_member(other.first().file(), error));
    }
    Ok(levels)
}

fn describe(levels: &[Stack], header: &Header) -> Description {
    let base = levels[0].first();
    let level = |stack: &Stack| {
        let image = stack.first();
        Level {
            size: [image.size[0], image.size[1], 1],
            chunk: image.chunk(),
            tile: [0; 3],
            seams: image.encoding.chunk,
            downsample: downsample(base.size, image.size),
        }
    };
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
        levels: levels.iter().map(level).collect(),
        mpp: header.mpp.filter(resolution::is_real),
        affine: None,
    };
    let costs = levels.iter().map(|stack| stack.first().codec.cost).collect();
    Description::new(info, base.codec.name, costs)
}

/// `otherwise` may open a level's file whose compression we lack.
pub fn open(
    series: &Blob,
    otherwise: impl Fn(&Blob) -> Option<Box<dyn Layout>>,
) -> Result<Box<dyn Layout>> {
    let members = members(series)?;
    for Member { file, header, .. } in members.iter().filter(|member| member.header.is_level()) {
        if let Err(error) = encoding::codec(header) {
            return otherwise(file).ok_or_else(|| in_member(file, error));
        }
    }
    let images = parts_of_images(&members);
    let levels = stacks(&images)?;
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
    Ok(Box::new(Slide {
        description: describe(&levels, header),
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
        // Some scanners keep their focal planes only at full resolution.
        if plane > 0 && stack.planes() != self.levels[0].planes() {
            return Err(unsupported!("level {level} does not have the planes of level 0"));
        }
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
