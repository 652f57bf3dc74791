//! The `hamamatsu.*` properties, which come from NDPI's private tags.

use crate::layout::ifd::{Ifd, Tag};
use crate::layout::properties::Properties;
use crate::{Blob, Result};

/// The tag for the objective power: -1 in the macro image, and -2 in a map of the scanned area.
pub const SOURCE_LENS: Tag = Tag::Unknown(65421);
const OFFSETS: [(&str, Tag); 2] = [
    ("hamamatsu.XOffsetFromSlideCentre", Tag::Unknown(65422)),
    ("hamamatsu.YOffsetFromSlideCentre", Tag::Unknown(65423)),
];
const REFERENCE: Tag = Tag::Unknown(65427);
/// The tag for the scanner's settings, as `key=value` lines.
const SETTINGS: Tag = Tag::Unknown(65449);

pub fn add(properties: &mut Properties, file: &Blob, first: &Ifd) -> Result<()> {
    properties.remove("openslide.icc-size");
    if let Some(lens) = first.float(file, SOURCE_LENS) {
        properties.set_float("hamamatsu.SourceLens", lens);
        properties.set_float("openslide.objective-power", lens);
    }
    for (name, tag) in OFFSETS {
        if let Some(Ok(offset)) = first.get(tag).map(|entry| entry.signed(file)) {
            properties.set(name, offset);
        }
    }
    if let Some(reference) = first.text(file, REFERENCE)? {
        properties.set("hamamatsu.Reference", reference);
    }
    let settings = first.text(file, SETTINGS)?.unwrap_or_default();
    for (key, value) in settings.split("\r\n").filter_map(|line| line.split_once('=')) {
        if !key.is_empty() && !value.is_empty() {
            properties.set(format!("hamamatsu.{key}"), value);
        }
    }
    Ok(())
}
