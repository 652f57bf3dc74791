//! OME-TIFF. The OME-XML maps each channel, Z and T of each image to an IFD, whose reduced levels
//! are SubIFDs or follow in the main chain. Plane `z + t * SizeZ` holds all channels.
//! The IFDs may be in several `files`, each of which has all of the `metadata`.

mod files;
mod metadata;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::files::{members, without_other_members};
use self::metadata::{Document, Image};
use super::axes::Axes;
use super::pages::{self, Page, Shape};
use super::slide::TiffSlide;
use super::xml::Element;
use super::{padding, resolution};
use crate::channel_names::are_rgb;
use crate::error::{damaged, unsupported};
use crate::layout::format::{Candidate, Parsed};
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::properties::Properties;
use crate::{Blob, Colouring, Error, ImageNumbers, Result, Selection, limits};

/// An IFD, and the index of its file among an image's files.
type Located<'t> = (usize, &'t Ifd);

fn multi_file_error() -> Error {
    unsupported!(
        "this OME-TIFF keeps its metadata in other files, or has planes in other files and is not named .ome.tif: convert it to one file"
    )
}

/// Which SubIFDs of an IFD are taken as its reduced levels.
#[derive(PartialEq)]
pub enum SubIfdLevels {
    /// Only SubIFDs that pass [`pages::is_level`], which leaves out labels and thumbnails.
    Proportional,
    All,
}

pub fn open(tiff: &Tiff, selection: Selection) -> Result<Option<TiffSlide>> {
    open_with(tiff, &[], selection, SubIfdLevels::Proportional)
}

/// Whether [`members`] has found several files. Other formats of TIFF files come earlier.
pub fn has_several_files(candidate: &Candidate) -> Result<bool> {
    Ok(candidate.files.open_files().len() > 1 && super::detect(candidate)?)
}

pub fn open_several_files(candidate: &Candidate) -> Result<Parsed> {
    let others = candidate.files.open_files()[1..].iter().map(|file| {
        let tiff = Tiff::open(file).and_then(|it| it.ok_or_else(|| damaged!("it is not a TIFF")));
        tiff.map_err(|error| error.at(file.path().display()))
    });
    let (others, selection) = (others.collect::<Result<Vec<_>>>()?, candidate.selection);
    let slide = open_with(candidate.tiff()?, &others, selection, SubIfdLevels::Proportional)?;
    let mut slide = slide.ok_or_else(multi_file_error)?;
    padding::trim(&slide.pyramid, &mut slide.description.info.levels);
    Ok(Parsed::Opened((Arc::new(slide), selection)))
}

/// `others` are the image's other files, in the order of [`Document::other_files`].
pub fn open_with(
    tiff: &Tiff,
    others: &[Tiff],
    selection: Selection,
    sub_ifd_levels: SubIfdLevels,
) -> Result<Option<TiffSlide>> {
    let file = tiff.file;
    let Some(text) = metadata::read(file, tiff.first())? else { return Ok(None) };
    let Some(document) = Document::parse(file, &text)? else { return Ok(None) };
    let images = document.images();
    if images.is_empty() {
        return Err(multi_file_error());
    }
    let selected = selection.image_number(images.len())?;
    let image = images[selected];
    let other_names = Vec::from_iter(document.other_files(image));
    if other_names.len() != others.len() {
        return Err(multi_file_error());
    }
    let tiffs = Vec::from_iter([tiff].into_iter().chain(others));
    let uuids = Vec::from_iter(others.iter().map(metadata::own_uuid));
    let file_of = |link: &Element| {
        let name = link.attribute("FileName").filter(|_| !document.is_own(link));
        let Some(at) = name.and_then(|name| other_names.binary_search(&name).ok()) else {
            return Ok(0);
        };
        if uuids[at].as_ref().is_some_and(|uuid| !link.text.is_empty() && uuid != link.text) {
            let name = &other_names[at];
            return Err(damaged!("{name:?} belongs to another image: its UUID differs"));
        }
        Ok(at + 1)
    };

    let (ifds, planes) = plane_ifds(&tiffs, file_of, &images[..selected], image)?;
    let sub_ifds = ifds.iter().map(|&(at, ifd)| tiffs[at].sub_ifds(ifd));
    let mut sub_ifds = sub_ifds.collect::<Result<Vec<_>>>()?;
    let (first_tiff, first) = (tiffs[ifds[0].0], ifds[0].1);
    if sub_ifd_levels == SubIfdLevels::Proportional
        && let Ok(shape) = Shape::of(first_tiff.file, first)
    {
        for (&(at, _), sub_ifds) in ifds.iter().zip(&mut sub_ifds) {
            sub_ifds.retain(|sub_ifd| pages::is_level(tiffs[at].file, sub_ifd, &shape));
        }
    }
    let pages = pages(&tiffs, &ifds, &sub_ifds)?;
    // The tags of the image's first IFD in this file stand for those of all.
    let first = ifds.iter().find(|(at, _)| *at == 0).map_or(tiff.first(), |&(_, ifd)| ifd);
    let mpp = image.mpp().or_else(|| resolution::from_tags(file, first));
    let mut slide = TiffSlide::new("ome-tiff", tiff, first, pages::pyramid(&pages, planes)?, mpp);
    slide.add_properties = add_properties;
    let names = image.channel_names();
    // Converters split brightfield scans into a grey page for each colour.
    if slide.description.info.colouring == Colouring::Grey
        && slide.pyramid.channels() == 3
        && are_rgb(&names)
    {
        slide.description.info.colouring = Colouring::Rgb;
    }
    slide.description.name_channels(names);
    let lacks_mpp = slide.description.info.mpp.is_none();
    if lacks_mpp && image.pixels()?.number::<f64>("PhysicalSizeX").is_err() {
        let warning = damaged!("its PhysicalSizeX is not a number, so its mpp is missing");
        slide.description.details.warnings.push(warning);
    }

    let mut areas = Vec::new();
    for (number, &other) in images.iter().enumerate() {
        let name = other.associated_name().filter(|_| number != selected);
        if let Some((name, ifd)) = name.zip(other.first_ifd(tiff)) {
            slide.associate(name, ifd);
        }
        let [width, height] = ["SizeX", "SizeY"].map(|side| other.size(side).unwrap_or(0) as u128);
        areas.push(if name.is_some() { 0 } else { width * height });
    }
    slide.description.details.numbers = ImageNumbers::new(selected, &areas);
    Ok(Some(slide))
}

/// Pairs each IFD with its reductions: its SubIFDs, or else its reduced IFDs in the main chain.
fn pages<'t>(
    tiffs: &[&'t Tiff],
    ifds: &[Located<'t>],
    sub_ifds: &'t [Vec<Ifd>],
) -> Result<Vec<Page<'t>>> {
    let mut chained = HashMap::new();
    for tiff in tiffs.iter().filter(|_| sub_ifds[0].is_empty()) {
        let flagged = |ifd| (ifd, pages::is_reduced(tiff.file, ifd) == Ok(true));
        let chain = tiff.ifds.iter().filter(|ifd| pages::is_image(tiff.file, ifd));
        let stacks = pages::stacks(tiff.file, chain.map(flagged))?;
        for page in stacks.into_iter().flat_map(|stack| stack.pages) {
            chained.insert(std::ptr::from_ref(page.ifd), page.reductions);
        }
    }
    let page = |(&(at, ifd), sub_ifds): (&Located<'t>, &'t Vec<Ifd>)| {
        let reductions = chained.get(&std::ptr::from_ref(ifd)).cloned();
        let reductions = reductions.unwrap_or_else(|| sub_ifds.iter().collect());
        Page { file: tiffs[at].file, ifd, reductions }
    };
    Ok(ifds.iter().zip(sub_ifds).map(page).collect())
}

/// An image's size in IFDs along C, Z and T. Channels that are interleaved in one IFD count once.
fn sizes(tiff: &Tiff, image: Image) -> Result<[usize; 3]> {
    let stated =
        image.named("Channel").next().and_then(|channel| channel.number("SamplesPerPixel").ok()?);
    let first = image.first_ifd(tiff).unwrap_or(tiff.first());
    let samples =
        stated.map_or_else(|| first.integer_or(tiff.file, Tag::SamplesPerPixel, 1), Ok)?;
    let channels = (image.size("SizeC")? / samples.max(1) as usize).max(1);
    let sizes = [channels, image.size("SizeZ")?, image.size("SizeT")?];
    let total: u128 = sizes.iter().map(|&size| size as u128).product();
    limits::check("the number of directories", total, limits::MAX_DIRECTORIES)?;
    Ok(sizes)
}

/// The IFD of each channel of each plane, and the plane count. `earlier` images precede `image`,
/// and `file_of` gives the index in `tiffs` of the file that a `UUID` element names.
fn plane_ifds<'t>(
    tiffs: &[&'t Tiff],
    file_of: impl Fn(&Element) -> Result<usize>,
    earlier: &[Image],
    image: Image,
) -> Result<(Vec<Located<'t>>, usize)> {
    let tiff = tiffs[0];
    let own_sizes = sizes(tiff, image)?;
    let total: usize = own_sizes.iter().product();
    let order = image.pixels()?.attribute("DimensionOrder").unwrap_or_else(|| "XYCZT".into());
    let axes = Axes::new(own_sizes, &order)
        .ok_or_else(|| damaged!("the OME-XML has an unknown DimensionOrder"))?;

    // If no `TiffData` names an IFD, the image's IFDs follow those of the earlier images.
    let mut start = 0;
    if tiffs.len() == 1 && image.named("TiffData").all(|data| data.attribute("IFD").is_none()) {
        for &other in earlier {
            start += sizes(tiff, other)?.iter().product::<usize>();
        }
    }
    let mut ifd_indexes = vec![None; total];
    let mut budget = 2 * total;
    for (data, link) in image.tiff_data() {
        let file = link.map_or(Ok(0), &file_of)?;
        let number = |name| Ok::<_, Error>(data.number::<u32>(name)?.map(|n| n as usize));
        let at = |name| Ok::<_, Error>(number(name)?.unwrap_or(0));
        let first = axes.index([at("FirstC")?, at("FirstZ")?, at("FirstT")?]);
        let index = number("IFD")?;
        let usual_count = if index.is_some() { 1 } else { tiffs[file].ifds.len() };
        let count = number("PlaneCount")?.unwrap_or(usual_count).min(budget);
        let entries = ifd_indexes.iter_mut().skip(first).take(count);
        for (entry, index) in entries.zip(index.unwrap_or(start)..) {
            *entry = Some((file, index));
            budget -= 1;
        }
    }
    if image.named("TiffData").next().is_none() {
        ifd_indexes = (start..start + total).map(|index| Some((0, index))).collect();
    }
    let find = |position @ [c, z, t]: [usize; 3]| {
        ifd_indexes[axes.index(position)]
            .and_then(|(file, index)| Some((file, tiffs[file].ifds.get(index)?)))
            .ok_or_else(|| damaged!("no directory holds channel {c} at Z {z} and T {t}"))
    };
    Ok((axes.positions().map(find).collect::<Result<_>>()?, axes.planes()))
}

fn add_properties(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    let text = metadata::read(file, &slide.first_ifd)?.unwrap_or_default();
    let Some(document) = Document::parse(file, &text)? else { return Ok(()) };
    let images = document.images();
    let selected = slide.description.details.numbers.own as usize;
    let Some(&image) = images.get(selected) else { return Ok(()) };
    if let Some(name) = image.name() {
        properties.set("ome.Name", name);
    }
    for name in ["SizeC", "SizeZ", "SizeT"] {
        if let Some(value) = image.pixels()?.attribute(name) {
            properties.set(format!("ome.{name}"), value);
        }
    }
    for (index, channel) in image.named("Channel").enumerate() {
        if let Some(name) = channel.attribute("Name") {
            properties.set(format!("ome.channel[{index}].name"), name);
        }
    }
    Ok(())
}
