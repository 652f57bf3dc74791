//! MIRAX slides from 3DHISTECH scanners. The rules for placing photos were found by comparing with
//! OpenSlide's output.
//!
//! The scanner takes overlapping `photos`, and stores each as a grid of images. `settings` describe
//! the levels, the `index` locates their images, and a `composite` blends the `parts` of those.

mod composite;
mod geometry;
mod index;
mod metadata;
mod parts;
mod photos;
mod settings;
mod slide;

use std::ops::Range;
use std::sync::Arc;

use self::index::LevelIndex;
use self::settings::{Ini, Settings};
pub use self::slide::SETTINGS_FILE;
use self::slide::{MrxsSlide, read_settings};
use super::files::ImageFiles;
use super::format::{Candidate, Parsed, Request};
use super::interface::{Layout, no_such_associated};
use super::streams;
use crate::error::unsupported;
use crate::read_plan::{CompositePlan, PlanKind, ReadPlan, ReadProgress};
use crate::{
    AssociatedImage, Blob, Description, ErrorKind, Metadata, Region, Result, Selection, names,
};

pub const EXTENSIONS: &[&str] = &["mrxs"];
/// The most files in a data folder that is listed. A slide has about a hundred at most.
const MAX_LISTED_FILES: usize = 4096;

/// The `.mrxs` file is only a preview. The slide is in the folder of the same stem.
pub fn members(request: &Request) -> Result<Option<ImageFiles>> {
    let Request { storage, path, .. } = *request;
    if !names::has_extension(path, EXTENSIONS) {
        return Ok(None);
    }
    let preview = match request.file() {
        // An object store cannot open an empty file, which a preview may be.
        Err(error) if error.kind() == ErrorKind::Unsupported => None,
        preview => Some(preview.clone()?),
    };
    let folder = path.with_extension("");
    let settings = match storage.open(&folder.join(SETTINGS_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            request.file().clone()?;
            return Err(unsupported!(
                "it is only the preview of a MIRAX MRXS slide: the folder {} is missing or incomplete",
                folder.display()
            ));
        }
        opened => opened.map_err(|error| error.at(SETTINGS_FILE))?,
    };
    let folders = storage.open_folders(std::slice::from_ref(&settings), MAX_LISTED_FILES)?;
    let files = ImageFiles::new(path, preview.unwrap_or(settings));
    Ok(Some(folders.into_iter().fold(files, ImageFiles::with_folder)))
}

pub fn detect(Candidate { files, .. }: &Candidate) -> Result<bool> {
    Ok(names::has_extension(files.path(), EXTENSIONS) && files.has_folders())
}

pub fn open(&Candidate { files, file, .. }: &Candidate) -> Result<Parsed> {
    let decline = |reason| Ok(Parsed::Declined { reason, file: file.clone() });
    let folder = &files.folders()[0];
    let ini = Ini::parse(&read_settings(folder)?);
    ini.check_limits()?;
    let slide = match Settings::new(&ini) {
        Ok(settings) => MrxsSlide::new(folder.clone(), &ini, settings)?,
        Err(reason) => return decline(reason),
    };
    if slide.has_grey_images()? {
        return decline(unsupported!("its JPEG images are not RGB"));
    }
    Ok(Parsed::Opened((Arc::new(slide), Selection::FIRST)))
}

impl Layout for MrxsSlide {
    fn description(&self) -> &Description {
        &self.description
    }

    fn plan(
        &self,
        _: &Blob,
        region: &Region,
        _: Range<u32>,
        _: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        let (origin, [width, height, _]) = (region.start.map(f64::from), region.shape());
        let plan = self.composite(region.level, [origin[0], origin[1]], [width, height], false)?;
        Ok(ReadPlan(PlanKind::Composite(CompositePlan { wants_alpha: region.plane > 0, ..plan })))
    }

    fn paint(&self, location: [i64; 2], level: usize, size: [usize; 2]) -> Result<Vec<u8>> {
        self.paint_as_openslide(location, level, size)
    }

    fn has_alpha_planes(&self) -> bool {
        true
    }

    fn memory_bytes(&self) -> usize {
        let names = self.settings.data_files.iter().map(|name| size_of::<String>() + name.len());
        let levels = self.levels.iter().map(LevelIndex::memory_bytes);
        self.photos.memory_bytes() + names.chain(levels).sum::<usize>()
    }

    fn metadata(&self, _: &Blob) -> Result<Metadata> {
        self.read_metadata()
    }

    fn associated(&self, _: &Blob, name: &str) -> Result<AssociatedImage> {
        let found = self.associated.iter().find(|(other, _)| *other == name);
        self.read_record(found.ok_or_else(|| no_such_associated(name))?.1)
            .and_then(|bytes| streams::decode_jpeg(&bytes))
            .map_err(|error| error.at(format_args!("the {name} image")))
    }
}
