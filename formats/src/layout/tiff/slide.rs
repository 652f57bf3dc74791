//! The layout that all TIFF dialects share, once they have said which directories are what.

use super::directory::{Directory, Tag, Tiff};
use super::pyramid::Pyramid;
use super::raster::Raster;
use super::redraw::{Redrawer, Spread};
use super::{colouring, damage, resolution};
use crate::layout::interface::{Layout, no_associated};
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Description, ImageInfo, ImageKind, Metadata, Region, Result,
    ScannedArea,
};

pub struct TiffSlide {
    pub description: Description,
    pub pyramid: Pyramid,
    /// The file's first directory, which has its description, and this image's.
    pub header: Directory,
    pub first: Directory,
    /// The file's word, be it a placeholder. Properties give it, as OpenSlide's do.
    pub stated_mpp: Option<[f64; 2]>,
    /// How to find the chunks that must be redrawn, for a vendor that has such.
    pub redraw: Option<Spread>,
    /// Whether the chunks that level 0 has mark the scanned area.
    pub has_bounds: bool,
    /// Parsed only when they are read, so that a bad label does not cost the slide.
    pub associated: Vec<(&'static str, Directory)>,
    pub empty_levels: damage::EmptyLevels,
    /// Adds the vendor's own properties. They are made on demand, as few callers want them.
    pub describe: fn(&Self, &Blob, &mut Properties) -> Result<()>,
}

impl TiffSlide {
    pub fn new(
        format: &str,
        tiff: &Tiff,
        first: &Directory,
        mut pyramid: Pyramid,
        mpp: Option<[f64; 2]>,
    ) -> Self {
        colouring::follow_writer(tiff, &mut pyramid);
        let info = ImageInfo {
            kind: ImageKind::Slide,
            format: format.into(),
            sample_type: pyramid.base().encoding.sample,
            channels: pyramid.channels(),
            opacity: false,
            colouring: colouring::of(tiff.file, first, pyramid.base())
                .unwrap_or(Colouring::Unknown),
            planes: pyramid.planes as u32,
            levels: pyramid.geometry(),
            mpp: mpp.filter(resolution::is_real),
            affine: None,
        };
        let warnings = damage::warnings(tiff, first, &info);
        let mut description = Description::new(info, pyramid.base().codec.name, pyramid.costs());
        description.details.warnings = warnings;
        Self {
            description,
            pyramid,
            header: tiff.first().clone(),
            first: first.clone(),
            stated_mpp: mpp,
            redraw: None,
            has_bounds: false,
            associated: Vec::new(),
            empty_levels: damage::EmptyLevels::default(),
            describe: |_, _, _| Ok(()),
        }
    }

    /// Whether both give the same pixels and properties.
    pub fn reads_like(&self, other: &Self, file: &Blob) -> bool {
        let is_whole = |level: &Vec<Raster>| {
            level[0].has_gap(file, &level[0].grid().map(|count| 0..count)) == Ok(false)
        };
        self.description.info == other.description.info
            && self.stated_mpp == other.stated_mpp
            && self.pyramid.is_same(&other.pyramid)
            && (self.redraw == other.redraw || self.pyramid.levels.iter().all(is_whole))
    }

    fn redrawer<'a>(&'a self, file: &'a Blob) -> Option<Redrawer<'a>> {
        let levels = &self.description.info.levels;
        Some(Redrawer { pyramid: &self.pyramid, levels, file, spread: self.redraw? })
    }

    pub fn has_associated(&self, name: &str) -> bool {
        self.associated.iter().any(|(own, _)| *own == name)
    }

    /// A later image of the same name replaces the earlier.
    pub fn associate(&mut self, name: &'static str, directory: &Directory) {
        self.associated.retain(|(other, _)| *other != name);
        self.associated.push((name, directory.clone()));
    }
}

impl Layout for TiffSlide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(&self, file: &Blob, region: &Region, progress: &mut Progress) -> Result<Recipe> {
        let (method, has_gaps) = match self.redrawer(file) {
            Some(redrawer) if !progress.areas.is_empty() || redrawer.is_needed(region)? => {
                (Method::Redraw(redrawer.plan(region, &mut progress.areas)?), true)
            }
            _ => {
                let chunks = self.pyramid.plan(file, region)?;
                let has_gaps = chunks.has_gaps;
                (Method::Chunks(chunks), has_gaps)
            }
        };
        if has_gaps {
            let plane = region.plane % self.pyramid.planes;
            self.empty_levels.check(file, &self.pyramid, region.level, plane)?;
        }
        Ok(Recipe(method))
    }

    fn check_missing(&self, file: &Blob, region: &Region) -> Result<()> {
        let plane = region.plane % self.pyramid.planes;
        self.pyramid.check_missing(file, &Region { plane, ..*region })
    }

    fn has_opacity_planes(&self) -> bool {
        self.redraw.is_some()
    }

    fn weight(&self) -> usize {
        self.pyramid.levels.iter().map(|level| size_of_val(&level[..])).sum()
    }

    fn metadata(&self, file: &Blob) -> Result<Metadata> {
        let mut properties = Properties::default();
        properties.add_tags(file, &self.header, &self.first)?;
        let smallest = &self.pyramid.levels[self.pyramid.levels.len() - 1][0];
        properties.add_quickhash(file, smallest);
        let is_tiled = |level: usize| self.pyramid.levels[level][0].tiled;
        properties.add_levels(&self.description.info, is_tiled);
        properties.add_mpp(self.stated_mpp);
        for (name, directory) in &self.associated {
            properties.add_associated(name, directory.size(file));
        }
        (self.describe)(self, file, &mut properties)?;
        Ok(properties.into_metadata())
    }

    fn scanned_area(&self, file: &Blob) -> Result<Option<ScannedArea>> {
        let bounds = if self.has_bounds { self.pyramid.base().bounds(file)? } else { None };
        Ok(bounds.filter(|area| !area.size.contains(&0)))
    }

    fn icc_profile(&self, file: &Blob) -> Result<Option<Vec<u8>>> {
        self.first.get(Tag::IccProfile).map(|entry| entry.bytes(file)).transpose()
    }

    fn associated(&self, file: &Blob, name: &str) -> Result<AssociatedImage> {
        let (_, directory) = self
            .associated
            .iter()
            .find(|(own, _)| *own == name)
            .ok_or_else(|| no_associated(name))?;
        read_whole(file, directory).map_err(|error| error.at(format_args!("the {name} image")))
    }
}

fn read_whole(file: &Blob, directory: &Directory) -> Result<AssociatedImage> {
    let pyramid = Pyramid::of([Raster::new(file, directory)])?;
    let Raster { size, channels, encoding, .. } = pyramid.base();
    streams::read_associated(file, *size, *channels, encoding, |band, _| pyramid.plan(file, band))
}
