//! Hamamatsu NDPI. Each IFD holds one stored level of one focal plane, as a single JPEG `strip`. A
//! scaled IDCT derives further levels from each stored level.

mod properties;
mod strip;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use self::properties::SOURCE_LENS;
use self::strip::Strip;
use super::raster::Raster;
use super::{damage, resolution};
use crate::codec::jpeg::{self, JpegSummary};
use crate::description::{Access, ReadCost, downsample};
use crate::error::{damaged, unsupported};
use crate::layout::format::{Candidate, Parsed};
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::interface::{Layout, no_such_associated};
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress};
use crate::{
    AssociatedImage, Blob, Colouring, Description, ImageInfo, ImageKind, Level, Metadata, Region,
    Result, SampleType, limits, tiling,
};

/// The tag for a focal plane's Z offset from the scanner's autofocus plane.
const Z_OFFSET: Tag = Tag::Unknown(65424);
const MACRO_LENS: f64 = -1.0;
/// A scaled IDCT reduces a JPEG by at most 8.
const MAX_HALVINGS: u32 = 3;
/// The limit on strips in all planes together, since opening reads every strip's JPEG header.
const MAX_STRIPS: u64 = 4096;

/// The index of the stored level behind a level, and how many times the scaled IDCT halves it.
#[derive(Clone, Copy)]
struct LevelSource {
    stored: usize,
    halvings: u32,
}

struct NdpiSlide {
    description: Description,
    level_sources: Vec<LevelSource>,
    /// The strips, by plane and then by stored level. Outside plane 0, a bad one fails only reads.
    strips: Vec<Vec<Result<Strip>>>,
    first: Ifd,
    smallest: Ifd,
    macro_image: Option<Ifd>,
}

/// Each focal plane's IFDs, widest first. Plane 0 is in focus, and the rest follow by Z offset.
fn planes<'a>(tiff: &'a Tiff) -> Result<Vec<Vec<&'a Ifd>>> {
    let file = tiff.file;
    let mut by_focus = BTreeMap::<i64, Vec<&Ifd>>::new();
    for ifd in &tiff.ifds {
        let lens = ifd.float(file, SOURCE_LENS);
        if lens.ok_or_else(|| damaged!("a directory lacks the lens tag, 65421"))? > 0.0 {
            let focus = ifd.get(Z_OFFSET).map_or(Ok(0), |entry| entry.signed(file))?;
            by_focus.entry(focus).or_default().push(ifd);
        }
    }
    let nearest = by_focus.keys().copied().min_by_key(|focus| focus.unsigned_abs());
    let in_focus = nearest.and_then(|focus| by_focus.remove(&focus));
    let mut planes = vec![in_focus.ok_or_else(|| damaged!("no directory is a level"))?];
    planes.extend(by_focus.into_values());
    for plane in &mut planes {
        limits::check("the number of levels", plane.len() as u64, limits::MAX_LEVELS)?;
        plane.sort_by_cached_key(|ifd| Reverse(ifd.size(file)));
    }
    Ok(planes)
}

/// The source of every level, widest first. A stored level is halved while its restart interval's
/// sides divide evenly. Of candidates with equal width, the least halved wins.
fn level_sources(strips: &[Strip]) -> Vec<LevelSource> {
    let mut by_width = BTreeMap::new();
    for halvings in 0..=MAX_HALVINGS {
        for (stored, strip) in strips.iter().enumerate() {
            let divides = strip.interval.iter().all(|side| side.trailing_zeros() >= halvings);
            if divides && strip.size.iter().all(|side| side >> halvings > 0) {
                let width = strip.size[0] >> halvings;
                by_width.entry(width).or_insert(LevelSource { stored, halvings });
            }
        }
    }
    by_width.into_values().rev().collect()
}

fn level(strips: &[Strip], LevelSource { stored, halvings }: LevelSource) -> Level {
    let [width, height] = strips[stored].size.map(|side| side >> halvings);
    let seams = strips[stored].interval.map(|side| side >> halvings);
    let size = [width, height, 1];
    let chunk = [seams[0], seams[1], 1];
    let tile = tiling::shape_for_flat_chunks(size, chunk).unwrap_or_default();
    Level { size, chunk, tile, seams, downsample: downsample(strips[0].size, [width, height]) }
}

fn cost(LevelSource { halvings, .. }: &LevelSource) -> ReadCost {
    let full = jpeg::CODEC.cost;
    let pixels = (1 << (2 * halvings)) as f32;
    let (stored_ratio, working_ratio) = (full.stored_ratio * pixels, full.working_ratio * pixels);
    // Scaling by more than 2 needs libjpeg-turbo, which decodes whole chunks.
    let access = if *halvings > 1 { Access::Whole } else { full.access };
    // Offer no half-resolution level: the scaled IDCT already provides it as an ordinary level.
    ReadCost { access, stored_ratio, working_ratio, halving: None }
}

/// The strip in `plane` that matches `model`, a strip of plane 0 whose IFD has size `tagged`.
fn matching_strip(file: &Blob, plane: &[&Ifd], model: &Strip, tagged: [u32; 2]) -> Result<Strip> {
    let found = plane.iter().find(|ifd| [model.size, tagged].contains(&ifd.size(file)));
    let strip = Strip::new(file, found.ok_or_else(|| unsupported!("it lacks this level"))?)?;
    if strip.size != model.size {
        return Err(unsupported!("its size differs from plane 0's"));
    }
    if strip.interval != model.interval {
        return Err(unsupported!("its restart intervals differ from plane 0's"));
    }
    Ok(strip)
}

/// Reads the whole JPEG of an associated image. The IFD's other tags may misdescribe that JPEG.
fn read_strip(file: &Blob, ifd: &Ifd) -> Result<Vec<u8>> {
    let bytes = strip::byte_range(file, ifd)?;
    let length = bytes.end - bytes.start;
    limits::check("its stored size in bytes", length, limits::MAX_ASSOCIATED_BYTES)?;
    file.read_range(bytes)
}

pub fn open(candidate: &Candidate) -> Result<Parsed> {
    Parsed::or_declined(candidate.file, parse(candidate.tiff()?))
}

fn parse(tiff: &Tiff) -> Result<NdpiSlide> {
    let file = tiff.file;
    let planes = planes(tiff)?;
    let mut levels = Vec::new();
    for (number, &ifd) in planes[0].iter().enumerate() {
        let strip = Strip::new(file, ifd);
        levels.push((ifd, strip.map_err(|error| error.at(format_args!("stored level {number}")))?));
    }
    levels.sort_by_key(|(_, strip)| Reverse(strip.size));
    let (stored, in_focus): (Vec<_>, Vec<_>) = levels.into_iter().unzip();
    if in_focus.windows(2).any(|pair| pair[0].size[0] == pair[1].size[0]) {
        return Err(unsupported!("two directories of one focal plane have the same width"));
    }
    let count = (planes.len() * stored.len()) as u64;
    limits::check("the number of levels in all planes", count, MAX_STRIPS)?;
    let level_sources = level_sources(&in_focus);
    let info = ImageInfo {
        kind: ImageKind::Slide,
        format: "hamamatsu".into(),
        sample_type: SampleType::U8,
        channels: 3,
        channel_group: None,
        opacity: false,
        colouring: Colouring::Rgb,
        planes: planes.len() as u32,
        levels: level_sources.iter().map(|&source| level(&in_focus, source)).collect(),
        mpp: resolution::from_tags(file, stored[0]).filter(resolution::is_plausible),
        affine: None,
    };
    let matching_strips = |plane: &Vec<_>| {
        let models = in_focus.iter().zip(&stored);
        models.map(|(model, ifd)| matching_strip(file, plane, model, ifd.size(file))).collect()
    };
    let mut strips: Vec<_> = planes[1..].iter().map(matching_strips).collect();
    strips.insert(0, in_focus.into_iter().map(Ok).collect());
    let is_macro = |ifd: &&Ifd| ifd.float(file, SOURCE_LENS) == Some(MACRO_LENS);
    let warnings = damage::warnings(tiff, stored[0], &info);
    let mut description =
        Description::new(info, jpeg::CODEC.name, level_sources.iter().map(cost).collect());
    description.details.warnings = warnings;
    Ok(NdpiSlide {
        description,
        level_sources,
        strips,
        first: tiff.first().clone(),
        smallest: stored[stored.len() - 1].clone(),
        macro_image: tiff.ifds.iter().rfind(is_macro).cloned(),
    })
}

impl Layout for NdpiSlide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(
        &self,
        file: &Blob,
        region: &Region,
        _: Range<u32>,
        progress: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        let Region { level, plane, .. } = *region;
        let LevelSource { stored, halvings } = self.level_sources[level];
        let strip = self.strips[plane][stored]
            .as_ref()
            .map_err(|error| error.clone().at(format_args!("level {level}: plane {plane}")))?;
        let chunks = strip.plan(file, region, halvings, !progress.hints_failed)?;
        Ok(ReadPlan(PlanKind::Chunks(chunks)))
    }

    fn memory_bytes(&self) -> usize {
        self.strips.iter().flatten().flatten().map(Strip::memory_bytes).sum()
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
        if let Some(ifd) = &self.macro_image {
            let summary = read_strip(file, ifd).ok().and_then(|bytes| JpegSummary::parse(&bytes));
            all.add_associated("macro", summary.map_or(ifd.size(file), |summary| summary.size));
        }
        properties::add(&mut all, file, &self.first)?;
        Ok(all.into_metadata())
    }

    fn associated(&self, file: &Blob, name: &str) -> Result<AssociatedImage> {
        let ifd = self.macro_image.as_ref().filter(|_| name == "macro");
        read_strip(file, ifd.ok_or_else(|| no_such_associated(name))?)
            .and_then(|bytes| streams::decode_jpeg(&bytes))
            .map_err(|error| error.at("the macro image"))
    }
}
