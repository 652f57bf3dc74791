//! Hamamatsu NDPI. Each directory is a `strip`: one level of one focal plane. More levels come from
//! a scaled IDCT.

mod properties;
mod strip;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use self::properties::LENS;
use self::strip::Strip;
use super::directory::{Directory, Tag, Tiff};
use super::raster::Raster;
use super::{damage, resolution};
use crate::codec::jpeg::{self, Outline};
use crate::description::{Access, Cost, downsample};
use crate::error::{damaged, unsupported};
use crate::layout::interface::{Layout, no_associated};
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Description, ImageInfo, ImageKind, Level, Metadata, Region,
    Result, SampleType, limits, tiling,
};

/// The focal plane's distance from the scanner's own focus.
const FOCUS: Tag = Tag::Unknown(65424);
const MACRO_LENS: f64 = -1.0;
const MOST_HALVINGS: u32 = 3;
/// Each has its header read at opening.
const MOST_STRIPS: u64 = 4096;

/// Where a level's pixels come from.
#[derive(Clone, Copy)]
struct Origin {
    /// The number of a stored level.
    stored: usize,
    halvings: u32,
}

struct Slide {
    description: Description,
    origins: Vec<Origin>,
    /// By plane, then by stored level. A bad one fails only its own reads, unless it is of plane 0.
    strips: Vec<Vec<Result<Strip>>>,
    first: Directory,
    smallest: Directory,
    macro_image: Option<Directory>,
}

/// Each plane's directories, widest first. The plane in focus is the first, and the others follow
/// by their depth.
fn planes<'a>(tiff: &'a Tiff) -> Result<Vec<Vec<&'a Directory>>> {
    let file = tiff.file;
    let mut by_focus = BTreeMap::<i64, Vec<&Directory>>::new();
    for directory in &tiff.directories {
        let lens = directory.real(file, LENS);
        if lens.ok_or_else(|| damaged!("a directory lacks its lens, tag 65421"))? > 0.0 {
            let focus = directory.get(FOCUS).map_or(Ok(0), |entry| entry.signed(file))?;
            by_focus.entry(focus).or_default().push(directory);
        }
    }
    let nearest = by_focus.keys().copied().min_by_key(|focus| focus.unsigned_abs());
    let in_focus = nearest.and_then(|focus| by_focus.remove(&focus));
    let mut planes = vec![in_focus.ok_or_else(|| damaged!("no directory is a level"))?];
    planes.extend(by_focus.into_values());
    for plane in &mut planes {
        limits::check("the number of levels", plane.len() as u64, limits::LEVELS)?;
        plane.sort_by_cached_key(|directory| Reverse(directory.size(file)));
    }
    Ok(planes)
}

/// A stored level is halved as long as its intervals divide evenly. Of levels with one width, that
/// with the fewest halvings stays.
fn origins(strips: &[Strip]) -> Vec<Origin> {
    let mut by_width = BTreeMap::new();
    for halvings in 0..=MOST_HALVINGS {
        for (stored, strip) in strips.iter().enumerate() {
            let divides = strip.interval.iter().all(|side| side.trailing_zeros() >= halvings);
            if divides && strip.size.iter().all(|side| side >> halvings > 0) {
                by_width.entry(strip.size[0] >> halvings).or_insert(Origin { stored, halvings });
            }
        }
    }
    by_width.into_values().rev().collect()
}

fn level(strips: &[Strip], Origin { stored, halvings }: Origin) -> Level {
    let [width, height] = strips[stored].size.map(|side| side >> halvings);
    let seams = strips[stored].interval.map(|side| side >> halvings);
    let size = [width, height, 1];
    let chunk = [seams[0], seams[1], 1];
    let tile = tiling::across_flat_chunks(size, chunk).unwrap_or_default();
    Level { size, chunk, tile, seams, downsample: downsample(strips[0].size, [width, height]) }
}

fn cost(Origin { halvings, .. }: &Origin) -> Cost {
    let Cost { access, stored, working, .. } = jpeg::CODEC.cost;
    let pixels = (1 << (2 * halvings)) as f32;
    // Only the library halves more than once.
    let access = if *halvings > 1 { Access::Whole } else { access };
    // Half the resolution is a level already.
    Cost { access, stored: stored * pixels, working: working * pixels, halved: None }
}

/// The strip of another plane that matches one of plane 0, whose tags give the size `tagged`.
fn twin(file: &Blob, plane: &[&Directory], model: &Strip, tagged: [u32; 2]) -> Result<Strip> {
    let found = plane.iter().find(|directory| [model.size, tagged].contains(&directory.size(file)));
    let strip = Strip::new(file, found.ok_or_else(|| unsupported!("it lacks this level"))?)?;
    if strip.size != model.size {
        return Err(unsupported!("its size is not that of plane 0"));
    }
    if strip.interval != model.interval {
        return Err(unsupported!("its restart intervals are not those of plane 0"));
    }
    Ok(strip)
}

/// The JPEG of a small image. Its tags may not tell the truth about it.
fn stream_of(file: &Blob, directory: &Directory) -> Result<Vec<u8>> {
    let bytes = strip::bytes_of(file, directory)?;
    limits::check("its stored size in bytes", bytes.end - bytes.start, limits::ASSOCIATED_BYTES)?;
    file.read_range(bytes)
}

pub fn open(tiff: &Tiff) -> Result<Box<dyn Layout>> {
    let file = tiff.file;
    let planes = planes(tiff)?;
    let mut levels = Vec::new();
    for (number, &directory) in planes[0].iter().enumerate() {
        let strip = Strip::new(file, directory);
        levels.push((
            directory,
            strip.map_err(|error| error.at(format_args!("stored level {number}")))?,
        ));
    }
    levels.sort_by_key(|(_, strip)| Reverse(strip.size));
    let (stored, in_focus): (Vec<_>, Vec<_>) = levels.into_iter().unzip();
    if in_focus.windows(2).any(|pair| pair[0].size[0] == pair[1].size[0]) {
        return Err(unsupported!("two directories of one focal plane have the same width"));
    }
    let count = (planes.len() * stored.len()) as u64;
    limits::check("the number of levels in all planes", count, MOST_STRIPS)?;
    let origins = origins(&in_focus);
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: "hamamatsu".into(),
        sample_type: SampleType::U8,
        channels: 3,
        opacity: false,
        colouring: Colouring::Rgb,
        planes: planes.len() as u32,
        levels: origins.iter().map(|&origin| level(&in_focus, origin)).collect(),
        mpp: resolution::from_tags(file, stored[0]).filter(resolution::is_real),
        affine: None,
    };
    let twins = |plane: &Vec<_>| {
        let models = in_focus.iter().zip(&stored);
        models.map(|(model, directory)| twin(file, plane, model, directory.size(file))).collect()
    };
    let mut strips: Vec<_> = planes[1..].iter().map(twins).collect();
    strips.insert(0, in_focus.into_iter().map(Ok).collect());
    let is_macro = |directory: &&Directory| directory.real(file, LENS) == Some(MACRO_LENS);
    let warnings = damage::warnings(tiff, stored[0], &info);
    let mut description =
        Description::new(info, jpeg::CODEC.name, origins.iter().map(cost).collect());
    description.details.warnings = warnings;
    Ok(Box::new(Slide {
        description,
        origins,
        strips,
        first: tiff.first().clone(),
        smallest: stored[stored.len() - 1].clone(),
        macro_image: tiff.directories.iter().rfind(is_macro).cloned(),
    }))
}

impl Layout for Slide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, file: &Blob, region: &Region, progress: &mut Progress) -> Result<Recipe> {
        let Region { level, plane, .. } = *region;
        let Origin { stored, halvings } = self.origins[level];
        let strip = self.strips[plane][stored]
            .as_ref()
            .map_err(|error| error.clone().at(format_args!("level {level}: plane {plane}")))?;
        Ok(Recipe(Method::Chunks(strip.plan(file, region, halvings, !progress.doubts_hints)?)))
    }

    fn weight(&self) -> usize {
        self.strips.iter().flatten().flatten().map(Strip::weight).sum()
    }

    fn is_slow_to_open(&self) -> bool {
        self.strips.iter().flatten().flatten().any(Strip::was_scanned)
    }

    fn metadata(&self, file: &Blob) -> Result<Metadata> {
        let mut all = Properties::default();
        all.add_tags(file, &self.first, &self.first)?;
        if let Ok(smallest) = Raster::new(file, &self.smallest) {
            all.add_quickhash(file, &smallest);
        }
        all.add_levels(&self.description.info, |_| true);
        all.add_mpp(resolution::from_tags(file, &self.first));
        if let Some(directory) = &self.macro_image {
            let outline = stream_of(file, directory).ok().and_then(|bytes| Outline::of(&bytes));
            all.add_associated("macro", outline.map_or(directory.size(file), |own| own.size));
        }
        properties::add(&mut all, file, &self.first)?;
        Ok(all.into_metadata())
    }

    fn associated(&self, file: &Blob, name: &str) -> Result<AssociatedImage> {
        let directory = self.macro_image.as_ref().filter(|_| name == "macro");
        stream_of(file, directory.ok_or_else(|| no_associated(name))?)
            .and_then(|bytes| streams::read_jpeg(&bytes))
            .map_err(|error| error.at("the macro image"))
    }
}
