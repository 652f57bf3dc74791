//! Hamamatsu's own properties.

use crate::layout::properties::Properties;
use crate::layout::tiff::directory::{Directory, Tag};
use crate::{Blob, Result};

/// The lens's magnification. It is -1 for the macro image, and -2 for a map of the scanned area.
pub const LENS: Tag = Tag::Unknown(65421);
const OFFSETS: [(&str, Tag); 2] = [
    ("hamamatsu.XOffsetFromSlideCentre", Tag::Unknown(65422)),
    ("hamamatsu.YOffsetFromSlideCentre", Tag::Unknown(65423)),
];
const REFERENCE: Tag = Tag::Unknown(65427);
/// Lines of `key=value`.
const SETTINGS: Tag = Tag::Unknown(65449);

pub fn add(properties: &mut Properties, file: &Blob, first: &Directory) -> Result<()> {
    properties.remove("openslide.icc-size");
    if let Some(lens) = first.real(file, LENS) {
        properties.set_real("hamamatsu.SourceLens", lens);
        properties.set_real("openslide.objective-power", lens);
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
