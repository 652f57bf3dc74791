//! What every file layout implements.

use crate::recipe::{Progress, Recipe};
use crate::{
    AssociatedImage, Blob, Description, Error, ErrorKind, Metadata, Region, Result, ScannedArea,
};

/// A parsed file. Regions that it gets are inside the image.
pub trait Layout: Send + Sync {
    fn description(&self) -> &Description;

    /// The next recipe for `region`. It reads only metadata.
    fn plan(&self, file: &Blob, region: &Region, progress: &mut Progress) -> Result<Recipe>;

    /// Fails for a chunk that reads pass over as missing, but that looks lost, not left out.
    fn check_missing(&self, _file: &Blob, _region: &Region) -> Result<()> {
        Ok(())
    }

    /// Has OpenSlide paint RGBA pixels, from a level-0 position.
    fn paint(&self, _location: [i64; 2], _level: usize, _size: [usize; 2]) -> Result<Vec<u8>> {
        Err(Error::invalid("it is not read through OpenSlide"))
    }

    /// Whether [`Region::plane`] may name a plane's opacity.
    fn has_opacity_planes(&self) -> bool {
        false
    }

    /// Roughly the memory that it keeps. A read may add to that.
    fn weight(&self) -> usize;

    /// Whether opening it again would cost many reads.
    fn is_slow_to_open(&self) -> bool {
        false
    }

    fn metadata(&self, _file: &Blob) -> Result<Metadata> {
        Ok(Metadata::default())
    }

    /// Separate from the description, because finding it may read a whole table of chunks.
    fn scanned_area(&self, _file: &Blob) -> Result<Option<ScannedArea>> {
        Ok(self.description().details.scanned_area)
    }

    fn icc_profile(&self, _file: &Blob) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn associated(&self, _file: &Blob, name: &str) -> Result<AssociatedImage> {
        Err(no_associated(name))
    }
}

/// A layout, and the plainest selection that gives it.
pub type Opened = (Box<dyn Layout>, crate::Selection);

pub fn no_associated(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no associated image named {name:?}"))
}
