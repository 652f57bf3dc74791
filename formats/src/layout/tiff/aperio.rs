//! Aperio SVS, and Motic files with the same layout. The tiled IFDs are the levels of each focal
//! plane. The thumbnail, label and macro image are normally stored in strips.

use super::pages::{self, Shape};
use super::pyramid::Pyramid;
use super::raster::{JPEG_2000_YCBCR, Raster};
use super::redraw::ChunkMapping;
use super::slide::TiffSlide;
use crate::codec::ColourHint;
use crate::error::damaged;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::properties::Properties;
use crate::{Blob, ImageNumbers, Result, Selection};

/// The `key = value` fields that follow the first `|` of an ImageDescription.
fn fields(description: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = description.split('|').skip(1).filter_map(|field| field.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim()))
}

/// The last field called `name`, as a number. Some scanners write a decimal comma.
fn number(description: &str, name: &str) -> Option<f64> {
    fields(description).filter(|(key, _)| *key == name).last()?.1.replace(',', ".").parse().ok()
}

pub fn detect(tiff: &Tiff) -> Option<&'static str> {
    let description = tiff.first().text_prefix(tiff.file, Tag::ImageDescription);
    let makers = [("Aperio", "aperio"), ("Motic", "motic")];
    let (_, format) = makers.into_iter().find(|(maker, _)| description.starts_with(maker))?;
    tiff.first().is_tiled().then_some(format)
}

/// Opens the selected image. Tiled IFDs of one size are its focal planes.
pub fn open(tiff: &Tiff, selection: Selection) -> Result<Option<TiffSlide>> {
    let file = tiff.file;
    let Some(format) = detect(tiff) else { return Ok(None) };
    let Ifds { tiled, associated } = Ifds::classify(tiff, |_| true)?;
    // Aperio does not flag reduced IFDs, so any size other than IFD 0's counts as reduced.
    let size = |ifd| Shape::of(file, ifd).map(|shape| shape.size).ok();
    let marked = tiled.into_iter().map(|ifd| (ifd, size(ifd) != size(tiff.first())));
    let (stack, numbers) = pages::select(pages::stacks(file, marked)?, selection)?;
    let pyramid = pages::pyramid(&stack.pages, stack.pages.len())?;
    slide(tiff, format, pyramid, numbers, ChunkMapping::ByPixels, &associated).map(Some)
}

/// Opens an Aperio slide as OpenSlide does: every tiled IFD is a level, in file order, even if it
/// is a label or another focal plane. `None` for any other file, Motic's included.
pub fn open_as_one_plane(tiff: &Tiff) -> Result<Option<TiffSlide>> {
    let Some(format @ "aperio") = detect(tiff) else { return Ok(None) };
    let Ifds { tiled, associated } = Ifds::classify(tiff, |ifd| !ifd.is_tiled())?;
    let pyramid = Pyramid::single_plane(tiled.iter().map(|ifd| Raster::new(tiff.file, ifd)))?;
    slide(tiff, format, pyramid, ImageNumbers::ONLY, ChunkMapping::ByChunkCounts, &associated)
        .map(Some)
}

/// A slide's IFDs, by role.
struct Ifds<'a> {
    /// The tiled IFDs that are not associated images, in file order.
    tiled: Vec<&'a Ifd>,
    associated: Vec<(&'static str, &'a Ifd)>,
}

impl<'a> Ifds<'a> {
    fn classify(tiff: &'a Tiff, may_be_associated: fn(&Ifd) -> bool) -> Result<Self> {
        let mut ifds = Self { tiled: vec![tiff.first()], associated: Vec::new() };
        for (index, ifd) in tiff.ifds.iter().enumerate().skip(1) {
            match associated_name(tiff.file, index, ifd)? {
                Some(name) if may_be_associated(ifd) => ifds.associated.push((name, ifd)),
                _ if ifd.is_tiled() => ifds.tiled.push(ifd),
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
    mapping: ChunkMapping,
    associated: &[(&'static str, &Ifd)],
) -> Result<TiffSlide> {
    for raster in pyramid.levels.iter_mut().flatten() {
        if raster.compression == JPEG_2000_YCBCR && raster.encoding.samples == 3 {
            raster.encoding.colour = ColourHint::YCbCr;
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
    slide.add_properties = add_properties;
    slide.redraw = Some(mapping).filter(|_| format == "aperio");
    // A redraw makes whole pixels.
    slide.description.info.channel_group = None;
    for (name, ifd) in associated {
        slide.associate(name, ifd);
    }
    Ok(slide)
}

fn associated_name(file: &Blob, index: usize, ifd: &Ifd) -> Result<Option<&'static str>> {
    let text = ifd.text_prefix(file, Tag::ImageDescription);
    let is_described_as =
        |name: &&str| text.lines().nth(1).is_some_and(|line| line.starts_with(name));
    let named = ["label", "macro"].into_iter().find(is_described_as);
    if named.is_some() || ifd.is_tiled() {
        return Ok(named);
    }
    // Newer scanners mark associated images only by NewSubfileType.
    Ok(match (index, ifd.integer_or(file, Tag::NewSubfileType, 0)?) {
        (1, _) => Some("thumbnail"),
        (_, 1) => Some("label"),
        (_, 9) => Some("macro"),
        _ => None,
    })
}

fn add_properties(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    let description = slide.image_ifd.text(file, Tag::ImageDescription)?.unwrap_or_default();
    for (key, value) in fields(&description) {
        properties.set(format!("{}.{key}", slide.description.info.format), value);
    }
    // The thumbnail embeds no ICC profile, but its ImageDescription may name the slide's.
    let thumbnail = slide.associated_ifd("thumbnail");
    if let Some((thumbnail, profile)) = thumbnail.zip(slide.image_ifd.get(Tag::IccProfile)) {
        let name = |text| fields(text).find(|(key, _)| *key == "ICC Profile");
        let text = thumbnail.text(file, Tag::ImageDescription).ok().flatten().unwrap_or_default();
        if name(&text).is_some_and(|field| Some(field) == name(&description)) {
            properties.set("openslide.associated.thumbnail.icc-size", profile.byte_count());
        }
    }
    if let Some(power) = number(&description, "AppMag") {
        properties.set_float("openslide.objective-power", power);
    }
    Ok(())
}
