//! PerkinElmer and Akoya QPTIFF: one IFD for each channel of each level, marked by an `ImageType`.

use super::pyramid::Pyramid;
use super::raster::Raster;
use super::slide::TiffSlide;
use super::{resolution, xml};
use crate::error::damaged;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::properties::Properties;
use crate::{Blob, Result, Selection, limits};

fn image_type(file: &Blob, ifd: &Ifd) -> Option<String> {
    let start = ifd.text_prefix(file, Tag::ImageDescription);
    Some(start.split_once("<ImageType>")?.1.split_once('<')?.0.trim().into())
}

/// A channel's `name` and `biomarker`, if it has them, each with its text.
fn labels(file: &Blob, ifd: &Ifd) -> Result<Vec<(String, String)>> {
    let text = ifd.text(file, Tag::ImageDescription)?.unwrap_or_default();
    let elements = xml::elements(text.trim(), &["Name", "Biomarker"]).unwrap_or_default();
    let own = elements.iter().filter(|element| element.depth == 1);
    Ok(own.map(|element| (element.name.to_lowercase(), xml::unescape(element.text))).collect())
}

pub fn open(tiff: &Tiff, _: Selection) -> Result<Option<TiffSlide>> {
    let file = tiff.file;
    let marked = tiff.first().text_prefix(file, Tag::Software).starts_with("PerkinElmer-QPI")
        || tiff.first().text_prefix(file, Tag::ImageDescription).contains("<PerkinElmer-QPI");
    if !marked || image_type(file, tiff.first()).as_deref() != Some("FullResolution") {
        return Ok(None);
    }
    let mut levels = Vec::<Vec<Raster>>::new();
    let mut associated = Vec::new();
    let mut warnings = Vec::new();
    let mut channels = Vec::new();
    for (number, ifd) in tiff.ifds.iter().enumerate() {
        ifd.check_not_truncated(file, Tag::ImageDescription)?;
        match image_type(file, ifd).as_deref() {
            Some("FullResolution" | "ReducedResolution") => {
                let raster = Raster::new(file, ifd)?;
                match levels.last_mut() {
                    Some(level) if level[0].size == raster.size => level.push(raster),
                    _ => levels.push(vec![raster]),
                }
                channels.extend((levels.len() == 1).then_some(ifd));
            }
            Some("Thumbnail") => associated.push(("thumbnail", ifd)),
            Some("Overview") => associated.push(("macro", ifd)),
            Some("Label") => associated.push(("label", ifd)),
            Some(_) => {}
            None => warnings.push(damaged!(
                "directory {number} has no ImageType in its description, so a level may be missing"
            )),
        }
    }
    let levels = levels.into_iter().map(|level| level.into_iter().map(Ok).collect()).collect();
    let mpp = resolution::from_tags(file, tiff.first());
    let mut slide = TiffSlide::new("qptiff", tiff, tiff.first(), Pyramid::new(levels, 1)?, mpp);
    slide.add_properties = add_properties;
    if slide.pyramid.base().channels == 1 {
        // The name is that of a filter, which several cycles may use for different markers.
        let name = |ifd| {
            let labels = labels(file, ifd).ok()?;
            let find = |own| labels.iter().find(|(kind, text)| kind == own && !text.is_empty());
            Some(find("biomarker").or_else(|| find("name"))?.1.clone())
        };
        slide
            .description
            .name_channels(channels.into_iter().map(|ifd| name(ifd).unwrap_or_default()));
    }
    slide.description.details.warnings.extend(warnings.into_iter().take(1));
    associated.into_iter().for_each(|(name, ifd)| slide.associate(name, ifd));
    Ok(Some(slide))
}

fn add_properties(_: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    let ifds = Tiff::open(file)?.map_or_else(Vec::new, |tiff| tiff.ifds);
    let channels =
        ifds.iter().filter(|ifd| image_type(file, ifd).as_deref() == Some("FullResolution"));
    for (index, ifd) in channels.take(limits::MAX_CHANNELS as usize).enumerate() {
        for (kind, text) in labels(file, ifd)? {
            properties.set(format!("qptiff.channel[{index}].{kind}"), text);
        }
    }
    Ok(())
}
