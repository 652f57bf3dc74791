//! The properties that come from a TIFF's tags.

use sha2::{Digest, Sha256};

use super::directory::{Directory, Tag};
use super::raster::Raster;
use crate::layout::properties::Properties;
use crate::{Blob, Result};

/// In the order in which the quickhash takes them.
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
/// A slide whose smallest level is larger has no quickhash.
const HASHED_BYTES: u64 = 5 << 20;

impl Properties {
    /// `header` is the file's first directory, and `first` the image's.
    pub fn add_tags(&mut self, file: &Blob, header: &Directory, first: &Directory) -> Result<()> {
        for (name, tag) in TEXT_TAGS {
            if let Some(text) = header.text(file, tag)? {
                self.set(name, text);
            }
        }
        for (name, tag) in NUMBER_TAGS {
            if let Some(value) = first.real(file, tag) {
                self.set_real(name, value);
            }
        }
        let unit = match first.integer_or(file, Tag::ResolutionUnit, 2).unwrap_or(2) {
            1 => "none",
            2 => "inch",
            3 => "centimeter",
            _ => "unknown",
        };
        self.set("tiff.ResolutionUnit", unit);
        if let Some(comment) = self.get("tiff.ImageDescription").map(String::from) {
            self.set("openslide.comment", comment);
        }
        if let Some(profile) = first.get(Tag::IccProfile) {
            self.set("openslide.icc-size", profile.byte_count());
        }
        Ok(())
    }

    /// It follows [`Self::add_tags`], whose texts go into the hash. Damaged pixels cost the hash,
    /// and no other property.
    pub fn add_quickhash(&mut self, file: &Blob, smallest: &Raster) {
        if let Ok(Some(mut hash)) = hash_of(file, smallest) {
            for (name, _) in TEXT_TAGS {
                hash.update([name, "\0", self.get(name).unwrap_or_default(), "\0"].concat());
            }
            self.set_quickhash(hash);
        }
    }
}

fn hash_of(file: &Blob, raster: &Raster) -> Result<Option<Sha256>> {
    let mut hash = Sha256::new();
    let mut total = 0u64;
    for index in 0..raster.chunks() * raster.layers() as u64 {
        total = total.saturating_add(raster.byte_count(file, index)?);
        if total > HASHED_BYTES || index > HASHED_BYTES {
            return Ok(None);
        }
        hash.update(file.read_range(raster.locate(file, index)?)?);
    }
    Ok(Some(hash))
}
