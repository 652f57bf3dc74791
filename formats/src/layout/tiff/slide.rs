//! The layout that TIFF dialects share, once they have assigned each IFD its role.

use std::ops::Range;

use super::pyramid::Pyramid;
use super::raster::Raster;
use super::redraw::{ChunkMapping, Redrawer};
use super::{damage, photometric, resolution};
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::interface::{Layout, no_such_associated};
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::read_plan::{PlanKind, ReadPlan, ReadProgress};
use crate::{
    AssociatedImage, Blob, Colouring, Description, ImageInfo, ImageKind, Metadata, Region, Result,
    ScannedArea,
};

pub struct TiffSlide {
    pub description: Description,
    pub pyramid: Pyramid,
    /// IFD 0, which has the file's ImageDescription.
    pub first_ifd: Ifd,
    /// The first IFD of this image.
    pub image_ifd: Ifd,
    /// The mpp that the file states, even a placeholder, which the properties report.
    pub stated_mpp: Option<[f64; 2]>,
    /// Set for Aperio slides, whose omitted and corrupt chunks are redrawn from finer levels.
    pub redraw: Option<ChunkMapping>,
    /// Whether the scanned area is the bounding box of the chunks that are present in level 0.
    pub has_bounds: bool,
    /// Associated images. Each is parsed only when read, so a damaged label cannot fail the open.
    pub associated: Vec<(&'static str, Ifd)>,
    pub empty_levels: damage::EmptyLevels,
    /// Adds the dialect's own properties. Few callers want properties, so they are built on demand.
    pub add_properties: fn(&Self, &Blob, &mut Properties) -> Result<()>,
}

impl TiffSlide {
    pub fn new(
        format: &str,
        tiff: &Tiff,
        first: &Ifd,
        mut pyramid: Pyramid,
        mpp: Option<[f64; 2]>,
    ) -> Self {
        photometric::correct_for_writer(tiff, &mut pyramid);
        let info = ImageInfo {
            kind: ImageKind::Slide,
            format: format.into(),
            sample_type: pyramid.base().encoding.sample,
            channels: pyramid.channels(),
            channel_group: pyramid.stream_channels(),
            opacity: false,
            colouring: photometric::colouring(tiff.file, first, pyramid.base())
                .unwrap_or(Colouring::Unknown),
            planes: pyramid.planes as u32,
            levels: pyramid.geometry(),
            mpp: mpp.filter(resolution::is_plausible),
            affine: None,
        };
        let warnings = damage::warnings(tiff, first, &info);
        let mut description = Description::new(info, pyramid.base().codec.name, pyramid.costs());
        description.details.warnings = warnings;
        Self {
            description,
            pyramid,
            first_ifd: tiff.first().clone(),
            image_ifd: first.clone(),
            stated_mpp: mpp,
            redraw: None,
            has_bounds: false,
            associated: Vec::new(),
            empty_levels: damage::EmptyLevels::default(),
            add_properties: |_, _, _| Ok(()),
        }
    }

    /// Whether two slides give the same pixels and properties.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let has_every_chunk = |level: &Vec<Raster>| {
            level[0].has_gap(&level[0].grid().map(|count| 0..count)) == Ok(false)
        };
        self.description.info == other.description.info
            && self.stated_mpp == other.stated_mpp
            && self.pyramid.has_same_source(&other.pyramid)
            && (self.redraw == other.redraw || self.pyramid.levels.iter().all(has_every_chunk))
    }

    fn redrawer(&self) -> Option<Redrawer<'_>> {
        let levels = &self.description.info.levels;
        Some(Redrawer { pyramid: &self.pyramid, levels, mapping: self.redraw? })
    }

    pub fn associated_ifd(&self, name: &str) -> Option<&Ifd> {
        self.associated.iter().find(|(other, _)| *other == name).map(|(_, ifd)| ifd)
    }

    /// Adds an associated image, replacing any earlier one of the same name.
    pub fn associate(&mut self, name: &'static str, ifd: &Ifd) {
        self.associated.retain(|(other, _)| *other != name);
        self.associated.push((name, ifd.clone()));
    }
}

impl Layout for TiffSlide {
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
        let (kind, has_gaps) = match self.redrawer() {
            Some(redrawer) if !progress.areas.is_empty() || redrawer.is_needed(region)? => {
                (PlanKind::Redraw(redrawer.plan(region, &mut progress.areas)?), true)
            }
            _ => {
                let chunks = self.pyramid.plan_channels(region, channels)?;
                let has_gaps = chunks.has_gaps;
                (PlanKind::Chunks(chunks), has_gaps)
            }
        };
        if has_gaps {
            let plane = region.plane % self.pyramid.planes;
            self.empty_levels.check(&self.pyramid, region.level, plane)?;
        }
        Ok(ReadPlan(kind))
    }

    fn check_missing(&self, region: &Region, channels: Range<u32>) -> Result<()> {
        let plane = region.plane % self.pyramid.planes;
        self.pyramid.check_missing(&Region { plane, ..*region }, channels)
    }

    fn has_alpha_planes(&self) -> bool {
        self.redraw.is_some()
    }

    fn memory_bytes(&self) -> usize {
        self.pyramid.levels.iter().map(|level| size_of_val(&level[..])).sum()
    }

    fn metadata(&self, file: &Blob) -> Result<Metadata> {
        let mut properties = Properties::default();
        properties.add_tags(file, &self.first_ifd, &self.image_ifd)?;
        let smallest = &self.pyramid.levels[self.pyramid.levels.len() - 1][0];
        properties.add_quickhash(file, smallest);
        let is_tiled = |level: usize| self.pyramid.levels[level][0].tiled;
        properties.add_levels(&self.description.info, is_tiled);
        properties.add_mpp(self.stated_mpp);
        for (name, ifd) in &self.associated {
            properties.add_associated(name, ifd.size(file));
        }
        (self.add_properties)(self, file, &mut properties)?;
        Ok(properties.into_metadata())
    }

    fn scanned_area(&self, _: &Blob) -> Result<Option<ScannedArea>> {
        let bounds = if self.has_bounds { self.pyramid.base().bounds()? } else { None };
        Ok(bounds.filter(|area| !area.size.contains(&0)))
    }

    fn icc_profile(&self, file: &Blob) -> Result<Option<Vec<u8>>> {
        self.image_ifd.get(Tag::IccProfile).map(|entry| entry.bytes(file)).transpose()
    }

    fn associated(&self, file: &Blob, name: &str) -> Result<AssociatedImage> {
        let ifd = self.associated_ifd(name).ok_or_else(|| no_such_associated(name))?;
        read_associated(file, ifd).map_err(|error| error.at(format_args!("the {name} image")))
    }
}

fn read_associated(file: &Blob, ifd: &Ifd) -> Result<AssociatedImage> {
    let pyramid = Pyramid::single_plane([Raster::new(file, ifd)])?;
    let Raster { size, channels, encoding, .. } = pyramid.base();
    streams::read_associated(*size, *channels, encoding, |band, _| pyramid.plan(band))
}
