//! Aperio SVS, and Motic's files of the same layout. The tiled directories are the levels of each
//! focal plane. The rest are striped.

use super::directory::{Directory, Tag, Tiff};
use super::pages::{self, Shape};
use super::pyramid::Pyramid;
use super::raster::{JPEG_2000_YCBCR, Raster};
use super::redraw::Spread;
use super::slide::TiffSlide;
use crate::codec::Colour;
use crate::error::damaged;
use crate::layout::properties::Properties;
use crate::{Blob, ImageNumbers, Result, Selection};

/// The `key = value` fields that follow the description's first `|`.
fn fields(description: &str) -> impl Iterator<Item = (&str, &str)> {
    description
        .split('|')
        .skip(1)
        .filter_map(|field| field.split_once('='))
        .map(|(key, value)| (key.trim(), value.trim()))
}

/// The last field of that name, which some scanners write with a decimal comma.
fn number(description: &str, name: &str) -> Option<f64> {
    fields(description).filter(|(key, _)| *key == name).last()?.1.replace(',', ".").parse().ok()
}

pub fn format_of(tiff: &Tiff) -> Option<&'static str> {
    let description = tiff.first().text_start(tiff.file, Tag::ImageDescription);
    let makers = [("Aperio", "aperio"), ("Motic", "motic")];
    let (_, format) = makers.into_iter().find(|(maker, _)| description.starts_with(maker))?;
    tiff.first().is_tiled().then_some(format)
}

/// Opens the selected image. Tiled IFDs of one size are its focal planes.
pub fn open(tiff: &Tiff, selection: Selection) -> Result<Option<TiffSlide>> {
    let file = tiff.file;
    let Some(format) = format_of(tiff) else { return Ok(None) };
    let Ifds { tiled, associated } = Ifds::classify(tiff, |_| true)?;
    // No tag marks the reduced directories, but their size does.
    let size = |directory| Shape::of(file, directory).map(|shape| shape.size).ok();
    let marked = tiled.into_iter().map(|each| (each, size(each) != size(tiff.first())));
    let (stack, numbers) = pages::select(pages::stacks(file, marked)?, selection)?;
    let pyramid = pages::pyramid(file, &stack.pages, stack.pages.len())?;
    slide(tiff, format, pyramid, numbers, Spread::ByPixels, &associated).map(Some)
}

/// Opens an Aperio slide as OpenSlide does: every tiled IFD is a level, in file order, even if it
/// is a label or another focal plane. `None` for any other file, Motic's included.
pub fn open_as_one_plane(tiff: &Tiff) -> Result<Option<TiffSlide>> {
    let Some(format @ "aperio") = format_of(tiff) else { return Ok(None) };
    let Ifds { tiled, associated } = Ifds::classify(tiff, |directory| !directory.is_tiled())?;
    let pyramid = Pyramid::of(tiled.iter().map(|directory| Raster::new(tiff.file, directory)))?;
    slide(tiff, format, pyramid, ImageNumbers::ONLY, Spread::ByCounts, &associated).map(Some)
}

/// A slide's IFDs, by role.
struct Ifds<'a> {
    /// The tiled IFDs that are not associated images, in file order.
    tiled: Vec<&'a Directory>,
    associated: Vec<(&'static str, &'a Directory)>,
}

impl<'a> Ifds<'a> {
    fn classify(tiff: &'a Tiff, may_be_associated: fn(&Directory) -> bool) -> Result<Self> {
        let mut ifds = Self { tiled: vec![tiff.first()], associated: Vec::new() };
        for (index, directory) in tiff.directories.iter().enumerate().skip(1) {
            match associated_name(tiff.file, index, directory)? {
                Some(name) if may_be_associated(directory) => {
                    ifds.associated.push((name, directory))
                }
                _ if directory.is_tiled() => ifds.tiled.push(directory),
                _ => {}
            }
        }
        Ok(ifds)
    }
}

fn slide(
    tiff: &Tiff,
    format: &str,
    mut pyramid: Pyramid,
    numbers: ImageNumbers,
    spread: Spread,
    associated: &[(&'static str, &Directory)],
) -> Result<TiffSlide> {
    for raster in pyramid.levels.iter_mut().flatten() {
        if raster.compression == JPEG_2000_YCBCR && raster.encoding.samples == 3 {
            raster.encoding.colour = Colour::YCbCr;
        }
    }
    let description = tiff.first().text(tiff.file, Tag::ImageDescription)?.unwrap_or_default();
    let mpp = number(&description, "MPP").filter(|_| numbers.own == 0).map(|mpp| [mpp; 2]);
    let mut slide = TiffSlide::new(format, tiff, tiff.first(), pyramid, mpp);
    slide.description.details.numbers = numbers;
    if numbers.own == 0 && mpp.is_none() && fields(&description).any(|(key, _)| key == "MPP") {
        let warning = damaged!("the MPP in its description is not a number, so its mpp is missing");
        slide.description.details.warnings.push(warning);
    }
    slide.describe = describe;
    slide.redraw = Some(spread).filter(|_| format == "aperio");
    for (name, directory) in associated {
        slide.associate(name, directory);
    }
    Ok(slide)
}

fn associated_name(
    file: &Blob,
    index: usize,
    directory: &Directory,
) -> Result<Option<&'static str>> {
    let text = directory.text_start(file, Tag::ImageDescription);
    let says = |name: &&str| text.lines().nth(1).is_some_and(|line| line.starts_with(name));
    let named = ["label", "macro"].into_iter().find(says);
    if named.is_some() || directory.is_tiled() {
        return Ok(named);
    }
    // Newer scanners give the kind, and no longer the name.
    Ok(match (index, directory.integer_or(file, Tag::NewSubfileType, 0)?) {
        (1, _) => Some("thumbnail"),
        (_, 1) => Some("label"),
        (_, 9) => Some("macro"),
        _ => None,
    })
}

fn describe(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    let description = slide.first.text(file, Tag::ImageDescription)?.unwrap_or_default();
    for (key, value) in fields(&description) {
        properties.set(format!("{}.{key}", slide.description.info.format), value);
    }
    // The thumbnail has no profile of its own, but may name the slide's.
    let thumbnail = slide.associated.iter().find(|(name, _)| *name == "thumbnail");
    if let Some(((_, thumbnail), profile)) = thumbnail.zip(slide.first.get(Tag::IccProfile)) {
        let name = |text| fields(text).find(|(key, _)| *key == "ICC Profile");
        let own = thumbnail.text(file, Tag::ImageDescription).ok().flatten().unwrap_or_default();
        if name(&own).is_some_and(|own| Some(own) == name(&description)) {
            properties.set("openslide.associated.thumbnail.icc-size", profile.byte_count());
        }
    }
    if let Some(power) = number(&description, "AppMag") {
        properties.set_real("openslide.objective-power", power);
    }
    Ok(())
}
