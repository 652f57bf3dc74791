//! The properties that come from a TIFF's tags.

use sha2::{Digest, Sha256};

use super::raster::Raster;
use crate::layout::ifd::{Ifd, Tag};
use crate::layout::properties::Properties;
use crate::{Blob, Result};

/// The ASCII tags, in the order in which OpenSlide's quickhash includes them.
const TEXT_TAGS: [(&str, Tag); 9] = [
    ("tiff.ImageDescription", Tag::ImageDescription),
    ("tiff.Make", Tag::Make),
    ("tiff.Model", Tag::Model),
    ("tiff.Software", Tag::Software),
    ("tiff.DateTime", Tag::DateTime),
    ("tiff.Artist", Tag::Artist),
    ("tiff.HostComputer", Tag::HostComputer),
    ("tiff.Copyright", Tag::Copyright),
    ("tiff.DocumentName", Tag::Unknown(269)),
];
const NUMBER_TAGS: [(&str, Tag); 4] = [
    ("tiff.XResolution", Tag::XResolution),
    ("tiff.YResolution", Tag::YResolution),
    ("tiff.XPosition", Tag::Unknown(286)),
    ("tiff.YPosition", Tag::Unknown(287)),
];
/// A slide whose smallest level has more stored bytes than this gets no quickhash.
const MAX_HASHED_BYTES: u64 = 5 << 20;

impl Properties {
    /// Adds the `tiff.*` properties: text from `first_ifd`, and numbers from `image_ifd`.
    pub fn add_tags(&mut self, file: &Blob, first_ifd: &Ifd, image_ifd: &Ifd) -> Result<()> {
        for (name, tag) in TEXT_TAGS {
            if let Some(text) = first_ifd.text(file, tag)? {
                self.set(name, text);
            }
        }
        for (name, tag) in NUMBER_TAGS {
            if let Some(value) = image_ifd.float(file, tag) {
                self.set_float(name, value);
            }
        }
        let unit = match image_ifd.integer_or(file, Tag::ResolutionUnit, 2).unwrap_or(2) {
            1 => "none",
            2 => "inch",
            3 => "centimeter",
            _ => "unknown",
        };
        self.set("tiff.ResolutionUnit", unit);
        if let Some(comment) = self.get("tiff.ImageDescription").map(String::from) {
            self.set("openslide.comment", comment);
        }
        if let Some(profile) = image_ifd.get(Tag::IccProfile) {
            self.set("openslide.icc-size", profile.byte_count());
        }
        Ok(())
    }

    /// Adds OpenSlide's quickhash. Call this after [`Self::add_tags`], whose text properties are
    /// hashed too. If the smallest level is unreadable, only the hash is omitted.
    pub fn add_quickhash(&mut self, file: &Blob, smallest: &Raster) {
        if let Ok(Some(mut hash)) = hash_chunks(file, smallest) {
            for (name, _) in TEXT_TAGS {
                hash.update([name, "\0", self.get(name).unwrap_or_default(), "\0"].concat());
            }
            self.set_quickhash(hash);
        }
    }
}

fn hash_chunks(file: &Blob, raster: &Raster) -> Result<Option<Sha256>> {
    let mut hash = Sha256::new();
    let mut total = 0u64;
    for index in 0..raster.chunk_count() * raster.streams_per_chunk() as u64 {
        total = total.saturating_add(raster.byte_count(index)?);
        if total > MAX_HASHED_BYTES || index > MAX_HASHED_BYTES {
            return Ok(None);
        }
        hash.update(file.read_range(raster.locate(index)?)?);
    }
    Ok(Some(hash))
}
