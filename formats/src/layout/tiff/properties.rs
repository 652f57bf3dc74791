//! The properties of a TIFF slide, with the names and strings that OpenSlide gives.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::directory::{Directory, Tag};
use super::pyramid::Pyramid;
use crate::{Blob, ImageInfo, Result};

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

#[derive(Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    pub fn set_real(&mut self, name: impl Into<String>, value: f64) {
        self.set(name, format_real(value));
    }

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
        if let Some(comment) = self.0.get("tiff.ImageDescription").cloned() {
            self.set("openslide.comment", comment);
        }
        if let Some(profile) = first.get(Tag::IccProfile) {
            self.set("openslide.icc-size", profile.byte_count());
        }
        Ok(())
    }

    /// It follows [`Self::add_tags`], whose texts go into the hash.
    pub fn add_levels(&mut self, file: &Blob, info: &ImageInfo, pyramid: &Pyramid) {
        // Damaged pixels cost the hash, not the other properties.
        if let Ok(Some(hash)) = quickhash(pyramid, file, self) {
            self.set("openslide.quickhash-1", hash);
        }
        self.set("openslide.vendor", &info.format);
        self.set("openslide.level-count", info.levels.len());
        for (number, (level, rasters)) in info.levels.iter().zip(&pyramid.levels).enumerate() {
            let name = |what| format!("openslide.level[{number}].{what}");
            self.set(name("width"), level.size[0]);
            self.set(name("height"), level.size[1]);
            self.set_real(name("downsample"), level.downsample);
            if rasters[0].tiled {
                self.set(name("tile-width"), level.chunk[0]);
                self.set(name("tile-height"), level.chunk[1]);
            }
        }
    }
}

/// Formats as C's `%.17g` does.
fn format_real(value: f64) -> String {
    let trim = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{value:.16e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((_, exponent @ -4..17)) => trim(&format!("{value:.*}", (16 - exponent) as usize)),
        Some((digits, exponent)) => format!("{}e{exponent:+03}", trim(digits)),
        None => scientific,
    }
}

/// SHA-256 of the smallest level's stored bytes, then the text tags.
fn quickhash(pyramid: &Pyramid, file: &Blob, tags: &Properties) -> Result<Option<String>> {
    let raster = &pyramid.levels[pyramid.levels.len() - 1][0];
    let mut hash = Sha256::new();
    let mut total = 0u64;
    for index in 0..raster.chunks() * raster.layers() as u64 {
        total = total.saturating_add(raster.byte_count(file, index)?);
        if total > HASHED_BYTES || index > HASHED_BYTES {
            return Ok(None);
        }
        hash.update(file.read_range(raster.locate(file, index)?)?);
    }
    for (name, _) in TEXT_TAGS {
        hash.update([name, "\0", tags.0.get(name).map_or("", String::as_str), "\0"].concat());
    }
    Ok(Some(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn reals_are_written_as_c_writes_them() {
        let cases = [
            (0.4646, "0.46460000000000001"),
            (0.499, "0.499"),
            (20.0, "20"),
            (0.0, "0"),
            (1e-5, "1.0000000000000001e-05"),
            (1e20, "1e+20"),
        ];
        for (value, text) in cases {
            assert_eq!(super::format_real(value), text);
        }
    }
}
