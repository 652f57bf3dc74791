//! An opened slide or volume.

use std::path::Path;

use crate::error::unsupported;
use crate::reader::Reader;
use crate::{
    Associated, Description, Fetched, Metadata, OpenSlideSearch, Region, Result, Selection,
    SourceFile, Workspace, limits, vendor,
};

/// An opened slide or volume. Any number of threads can read it at once.
pub struct Source {
    file: SourceFile,
    reader: Box<dyn Reader>,
    selection: Selection,
}

impl Source {
    /// Opens a file's first image, recognising its format by content.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(SourceFile::open(path)?, Selection::FIRST, &OpenSlideSearch::default())
    }

    /// Parses a file that is open already.
    pub fn parse(file: SourceFile, selection: Selection, search: &OpenSlideSearch) -> Result<Self> {
        let open = || {
            let (reader, plainest) = vendor::open(&file, selection, search)?;
            selection.among(reader.description().numbers.count as usize)?;
            Ok((within_limits(reader)?, plainest))
        };
        let (reader, selection) = settle(&file, open())?;
        Ok(Self { file, reader, selection })
    }

    /// [`Selection::FIRST`] if that gives the same image, or else what was asked for.
    pub fn selection(&self) -> Selection {
        self.selection
    }

    /// What the file holds.
    pub fn description(&self) -> &Description {
        self.reader.description()
    }

    /// Roughly the memory that keeping it open takes.
    pub fn weight(&self) -> usize {
        (8 << 10) + self.reader.weight()
    }

    /// Reads the stored bytes behind `region`.
    pub fn fetch(&self, region: &Region, fetched: &mut Fetched) -> Result<()> {
        fetched.clear();
        let fetch = |()| self.reader.fetch(&self.file, region, fetched);
        settle(&self.file, self.check_inside(region).and_then(fetch))
    }

    fn check_inside(&self, region: &Region) -> Result<()> {
        let description = self.description();
        let inside = description.levels.get(region.level).is_some_and(|level| {
            (0..3).all(|axis| {
                region.start[axis] < region.end[axis] && region.end[axis] <= level.size[axis]
            })
        });
        let sets = if self.reader.has_opacity_planes() { 2 } else { 1 };
        if !inside || region.plane >= sets * description.planes as usize {
            return Err(unsupported!("{region:?} is not inside the image"));
        }
        Ok(())
    }

    /// Decodes `region` into the workspace, from what [`Self::fetch`] read for it.
    pub fn decode(
        &self,
        region: &Region,
        fetched: &Fetched,
        workspace: &mut Workspace,
    ) -> Result<()> {
        workspace.translucent.clear();
        settle(&self.file, self.reader.decode(&self.file, region, fetched, workspace))
    }

    /// Fails if a chunk of `region` has an offset and no bytes. Reads take it to be left out, as
    /// other readers do, but so does a zeroed block of the file look.
    pub fn check_missing(&self, region: &Region) -> Result<()> {
        let check = |()| self.reader.check_missing(&self.file, region);
        settle(&self.file, self.check_inside(region).and_then(check))
    }

    /// Has OpenSlide paint rows of RGBA pixels, from a level-0 `location`.
    pub fn paint(&self, location: [i64; 2], level: u32, size: [u32; 2]) -> Result<Vec<u8>> {
        let paint = || {
            limits::check("a side of the region", size[0].max(size[1]), limits::PAINTED_SIDE)?;
            self.reader.paint(&self.file, location, level as usize, size.map(|side| side as usize))
        };
        settle(&self.file, paint())
    }

    /// The properties, and the names of the associated images.
    pub fn metadata(&self) -> Result<Metadata> {
        settle(&self.file, self.reader.metadata(&self.file))
    }

    /// The ICC profile's bytes.
    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        settle(&self.file, self.reader.icc_profile(&self.file))
    }

    /// Decodes a label, macro or thumbnail image.
    pub fn associated(&self, name: &str) -> Result<Associated> {
        settle(&self.file, self.reader.associated(&self.file, name))
    }
}

/// Whatever was read from a file that changed meanwhile is void, errors included.
fn settle<T>(file: &SourceFile, result: Result<T>) -> Result<T> {
    file.check_unchanged().and(result).map_err(|error| error.at(file.path().display()))
}

fn within_limits(reader: Box<dyn Reader>) -> Result<Box<dyn Reader>> {
    let description = reader.description();
    limits::check("the number of levels", description.levels.len() as u64, limits::LEVELS)?;
    limits::check("the number of channels", description.channels, limits::CHANNELS)?;
    limits::check("the number of planes", description.planes, limits::PLANES)?;
    for level in &description.levels {
        let pixels: u128 = level.chunk.iter().map(|&side| u128::from(side)).product();
        limits::check(
            "a chunk's size in bytes",
            pixels * description.pixel_bytes() as u128,
            limits::CHUNK_BYTES,
        )?;
    }
    Ok(reader)
}
