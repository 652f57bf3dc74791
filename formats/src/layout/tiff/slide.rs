//! The layout that all TIFF dialects share, once they have said which directories are what.

use super::directory::{Directory, Tag, Tiff};
use super::properties::Properties;
use super::pyramid::Pyramid;
use super::raster::Raster;
use super::redraw::{Redrawer, Spread};
use super::{colouring, resolution};
use crate::layout::interface::{Layout, no_associated};
use crate::recipe::{Method, Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Colouring, Description, Details, ImageInfo, ImageKind, ImageNumbers,
    Metadata, Region, Result, Workspace, limits,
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
    /// Parsed only when they are read, so that a bad label does not cost the slide.
    pub associated: Vec<(&'static str, Directory)>,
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
        let description = Description {
            info,
            details: Details { numbers: ImageNumbers::ONLY, regular: true, halvings: Vec::new() },
            codec: pyramid.base().codec.name,
            costs: pyramid.costs(),
        };
        Self {
            description,
            pyramid,
            header: tiff.first().clone(),
            first: first.clone(),
            stated_mpp: mpp.filter(|mpp| mpp.iter().all(|side| side.is_normal() && *side > 0.0)),
            redraw: None,
            associated: Vec::new(),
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
        let method = match self.redrawer(file) {
            Some(redrawer) if !progress.areas.is_empty() || redrawer.is_needed(region)? => {
                Method::Redraw(redrawer.plan(region, &mut progress.areas)?)
            }
            _ => Method::Chunks(self.pyramid.plan(file, region)?),
        };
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
        properties.add_levels(file, &self.description.info, &self.pyramid);
        if let Some([x, y]) = self.stated_mpp {
            properties.set_real("openslide.mpp-x", x);
            properties.set_real("openslide.mpp-y", y);
        }
        for (name, directory) in &self.associated {
            for (side, tag) in [("width", Tag::ImageWidth), ("height", Tag::ImageLength)] {
                let pixels = directory.integer_or(file, tag, 0).unwrap_or(0);
                properties.set(format!("openslide.associated.{name}.{side}"), pixels);
            }
        }
        (self.describe)(self, file, &mut properties)?;
        let mut associated: Vec<String> =
            self.associated.iter().map(|(name, _)| (*name).into()).collect();
        associated.sort();
        Ok(Metadata { properties: properties.0, associated })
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
    let Raster { size: [width, height], channels, encoding, .. } = *pyramid.base();
    let row_bytes = width as usize * pyramid.pixel_bytes();
    let bytes = row_bytes as u128 * u128::from(height);
    limits::check("its size in bytes", bytes, limits::ASSOCIATED_BYTES)?;

    let whole = Region { end: [width, height, 1], ..Region::default() };
    let shape = [width, encoding.chunk[1], 1];
    let mut pixels = vec![0; bytes as usize];
    let mut workspace = Workspace::default();
    for band in whole.cells(shape).map(|cell| whole.within(cell, shape)) {
        let out = &mut pixels[band.start[1] as usize * row_bytes..];
        pyramid.read(file, &band, &mut workspace, out)?;
    }
    Ok(AssociatedImage { width, height, channels, sample_type: encoding.sample, pixels })
}
