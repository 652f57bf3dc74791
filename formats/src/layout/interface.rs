//! The interface that every file layout implements.

use std::ops::Range;
use std::sync::Arc;

use crate::error::not_found;
use crate::read_plan::{ReadPlan, ReadProgress};
use crate::{AssociatedImage, Blob, Description, Error, Metadata, Region, Result, ScannedArea};

/// A parsed image. Callers pass only regions that lie inside the image.
pub trait Layout: Send + Sync {
    fn description(&self) -> &Description;

    /// Returns the next read plan for `region`. Planning fetches no pixels for the region.
    /// `channels` are all of them, or one [group](crate::ImageInfo::channel_group).
    fn plan(
        &self,
        file: &Blob,
        region: &Region,
        channels: Range<u32>,
        progress: &mut ReadProgress,
    ) -> Result<ReadPlan>;

    /// Fails if a chunk of the region looks lost to damage, although reads treat it as omitted.
    fn check_missing(&self, _region: &Region, _channels: Range<u32>) -> Result<()> {
        Ok(())
    }

    /// Renders `size` level pixels of RGBA as OpenSlide does, from a location in level-0 pixels.
    fn paint(&self, _location: [i64; 2], _level: usize, _size: [usize; 2]) -> Result<Vec<u8>> {
        Err(Error::invalid("its reads are not painted in the daemon"))
    }

    /// Whether [`Region::plane`] may also name the alpha of a plane.
    fn has_alpha_planes(&self) -> bool {
        false
    }

    /// The approximate heap memory that the layout keeps, in bytes. Reads can increase it.
    fn memory_bytes(&self) -> usize;

    /// Whether reopening the image would cost as much as many reads.
    fn is_slow_to_open(&self) -> bool {
        false
    }

    fn metadata(&self, _file: &Blob) -> Result<Metadata> {
        Ok(Metadata::default())
    }

    /// Finds the scanned area on demand, because that may read a whole table of chunks.
    fn scanned_area(&self, _file: &Blob) -> Result<Option<ScannedArea>> {
        Ok(self.description().details.scanned_area)
    }

    fn icc_profile(&self, _file: &Blob) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn associated(&self, _file: &Blob, name: &str) -> Result<AssociatedImage> {
        Err(no_such_associated(name))
    }
}

/// A layout and its canonical selection, which lets all selections of one image share cached tiles.
pub type Opened = (Arc<dyn Layout>, crate::Selection);

pub fn no_such_associated(name: &str) -> Error {
    not_found!("there is no associated image named {name:?}")
}
