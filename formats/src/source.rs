//! An opened slide or volume.

use std::path::Path;

use crate::error::unsupported;
use crate::reader::Reader;
use crate::{
    Associated, Description, Fetched, Metadata, Region, Result, SourceFile, Workspace, limits,
    vendor,
};

/// An opened slide or volume. Any number of threads can read it at once.
pub struct Source {
    file: SourceFile,
    reader: Box<dyn Reader>,
}

impl Source {
    /// Opens a file, recognising its format by content.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(SourceFile::open(path)?)
    }

    /// Parses a file that is open already.
    pub fn parse(file: SourceFile) -> Result<Self> {
        let reader = settle(&file, vendor::open(&file).and_then(within_limits))?;
        Ok(Self { file, reader })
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
        let description = self.description();
        let inside = description.levels.get(region.level).is_some_and(|level| {
            (0..3).all(|axis| {
                region.start[axis] < region.end[axis] && region.end[axis] <= level.size[axis]
            })
        });
        if !inside || region.plane >= description.planes as usize {
            return settle(&self.file, Err(unsupported!("{region:?} is not inside the image")));
        }
        settle(&self.file, self.reader.fetch(&self.file, region, fetched))
    }

    /// Decodes `region` into the workspace, from what [`Self::fetch`] read for it.
    pub fn decode(
        &self,
        region: &Region,
        fetched: &Fetched,
        workspace: &mut Workspace,
    ) -> Result<()> {
        settle(&self.file, self.reader.decode(&self.file, region, fetched, workspace))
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
