//! OME-TIFF. The OME-XML maps each channel, Z and T of each image to an IFD, whose reduced levels
//! are SubIFDs or follow in the main chain. Plane `z + t * SizeZ` holds all channels.

use std::collections::{HashMap, HashSet};

use super::axes::Axes;
use super::pages::{self, Page, Shape};
use super::resolution;
use super::slide::TiffSlide;
use super::xml::{self, Element};
use crate::error::{damaged, unsupported};
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::properties::Properties;
use crate::{Blob, Error, ImageNumbers, Result, Selection, limits, names};

const ELEMENTS: &[&str] = &["OME", "BinaryOnly", "Image", "Pixels", "Channel", "TiffData", "UUID"];

/// An `Image` element, followed by its descendants.
#[derive(Clone, Copy)]
struct Image<'e, 'a>(&'e [Element<'a>]);

impl<'e, 'a> Image<'e, 'a> {
    fn named(self, name: &'static str) -> impl Iterator<Item = &'e Element<'a>> {
        self.0.iter().filter(move |element| element.name == name)
    }

    fn pixels(self) -> Result<&'e Element<'a>> {
        self.named("Pixels").next().ok_or_else(|| damaged!("the OME-XML has no Pixels element"))
    }

    /// A size attribute of the `Pixels` element, such as `SizeZ`. The default is 1.
    fn size(self, name: &str) -> Result<usize> {
        Ok(self.pixels()?.number::<u32>(name)?.unwrap_or(1).max(1) as usize)
    }

    fn first_ifd<'t>(self, tiff: &'t Tiff) -> Option<&'t Ifd> {
        tiff.ifds.get(self.named("TiffData").next()?.number::<usize>("IFD").ok()??)
    }

    fn associated_name(self) -> Option<&'static str> {
        let title = self.0[0].attribute("Name")?.to_lowercase();
        let word = title.split(|letter: char| !letter.is_alphabetic()).next()?;
        ["label", "macro", "thumbnail"].into_iter().find(|&name| name == word)
    }

    fn mpp(self) -> Option<[f64; 2]> {
        let along = |name: &str| {
            let pixels = self.pixels().ok()?;
            let unit = pixels.attribute(&format!("{name}Unit"));
            let unit = unit.map_or(Some(1.0), |unit| resolution::micrometres_per(&unit))?;
            Some(pixels.number::<f64>(name).ok()?? * unit)
        };
        let x = along("PhysicalSizeX")?;
        Some([x, along("PhysicalSizeY").unwrap_or(x)])
    }
}

/// Decides whether a `UUID` element refers to this file or to another file of the same dataset.
struct FileLinks {
    own_uuid: Option<String>,
    own_name: String,
    /// Whether the OME-XML refers to more than one file.
    is_multi_file: bool,
}

impl FileLinks {
    fn new(file: &Blob, elements: &[Element]) -> Self {
        let links = elements.iter().filter(|element| element.name == "UUID");
        let named: HashSet<_> = links.map(|link| (link.text, link.attribute("FileName"))).collect();
        Self {
            own_uuid: elements.first().and_then(|root| root.attribute("UUID")),
            own_name: names::file_name(file.path()),
            is_multi_file: named.len() > 1,
        }
    }

    /// Files get renamed, so `FileName` matters only among several files without UUIDs.
    fn is_own(&self, link: &Element) -> bool {
        match &self.own_uuid {
            Some(uuid) if !link.text.is_empty() => link.text == uuid,
            _ => !self.is_multi_file || link.attribute("FileName").as_ref() == Some(&self.own_name),
        }
    }

    /// The images with pixel data in this file. Each stage position often has a file of its own.
    fn images<'e, 'a>(&self, elements: &'e [Element<'a>]) -> Vec<Image<'e, 'a>> {
        let all = elements.chunk_by(|_, next| next.name != "Image").map(Image);
        let is_here = |image: &Image| {
            image.named("UUID").next().is_none()
                || image.named("UUID").any(|link| self.is_own(link))
        };
        all.filter(|image| image.0[0].name == "Image").filter(is_here).collect()
    }
}

fn multi_file_error() -> Error {
    unsupported!(
        "this OME-TIFF keeps planes or metadata in other files, which is not supported: convert it to one file"
    )
}

fn trim_xml(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// Which SubIFDs of an IFD are taken as its reduced levels.
#[derive(PartialEq)]
pub enum SubIfdLevels {
    /// Only SubIFDs that pass [`pages::is_level`], which leaves out labels and thumbnails.
    Proportional,
    All,
}

pub fn open(tiff: &Tiff, selection: Selection) -> Result<Option<TiffSlide>> {
    open_with(tiff, selection, SubIfdLevels::Proportional)
}

pub fn open_with(
    tiff: &Tiff,
    selection: Selection,
    sub_ifd_levels: SubIfdLevels,
) -> Result<Option<TiffSlide>> {
    let file = tiff.file;
    if !trim_xml(&tiff.first().text_prefix(file, Tag::ImageDescription)).starts_with('<') {
        return Ok(None);
    }
    let text = tiff.first().text(file, Tag::ImageDescription)?.unwrap_or_default();
    if !["<OME", ":OME ", "OME-XML"].iter().any(|marker| text.contains(marker)) {
        return Ok(None);
    }
    let elements = xml::elements(trim_xml(&text), ELEMENTS)?;
    if !elements.iter().any(|element| matches!(element.name, "Image" | "BinaryOnly")) {
        return Ok(None);
    }
    let files = FileLinks::new(file, &elements);
    let images = files.images(&elements);
    if images.is_empty() {
        return Err(multi_file_error());
    }
    let selected = selection.image_number(images.len())?;
    let image = images[selected];
    if !image.named("UUID").all(|link| files.is_own(link)) {
        return Err(multi_file_error());
    }

    let (ifds, planes) = plane_ifds(tiff, &images[..selected], image)?;
    let sub_ifds = ifds.iter().map(|ifd| tiff.sub_ifds(ifd));
    let mut sub_ifds = sub_ifds.collect::<Result<Vec<_>>>()?;
    if sub_ifd_levels == SubIfdLevels::Proportional
        && let Ok(shape) = Shape::of(file, ifds[0])
    {
        for sub_ifds in &mut sub_ifds {
            sub_ifds.retain(|sub_ifd| pages::is_level(file, sub_ifd, &shape));
        }
    }
    let pages = pages(tiff, &ifds, &sub_ifds)?;
    let first = ifds[0];
    let mpp = image.mpp().or_else(|| resolution::from_tags(file, first));
    let pyramid = pages::pyramid(file, &pages, planes)?;
    let mut slide = TiffSlide::new("ome-tiff", tiff, first, pyramid, mpp);
    slide.add_properties = add_properties;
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
fn pages<'t>(tiff: &'t Tiff, ifds: &[&'t Ifd], sub_ifds: &'t [Vec<Ifd>]) -> Result<Vec<Page<'t>>> {
    let mut chained = HashMap::new();
    if sub_ifds[0].is_empty() {
        let flagged = |ifd| (ifd, pages::is_reduced(tiff.file, ifd) == Ok(true));
        let chain = tiff.ifds.iter().filter(|ifd| pages::is_image(tiff.file, ifd));
        let stacks = pages::stacks(tiff.file, chain.map(flagged))?;
        for page in stacks.into_iter().flat_map(|stack| stack.pages) {
            chained.insert(std::ptr::from_ref(page.ifd), page.reductions);
        }
    }
    let page = |(&ifd, sub_ifds): (&&'t Ifd, &'t Vec<Ifd>)| {
        let reductions = chained.get(&std::ptr::from_ref(ifd)).cloned();
        Page { ifd, reductions: reductions.unwrap_or_else(|| sub_ifds.iter().collect()) }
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

/// The IFD of each channel of each plane, and the plane count. `earlier` images precede `image`.
fn plane_ifds<'t>(
    tiff: &'t Tiff,
    earlier: &[Image],
    image: Image,
) -> Result<(Vec<&'t Ifd>, usize)> {
    let own_sizes = sizes(tiff, image)?;
    let total: usize = own_sizes.iter().product();
    let order = image.pixels()?.attribute("DimensionOrder").unwrap_or_else(|| "XYCZT".into());
    let axes = Axes::new(own_sizes, &order)
        .ok_or_else(|| damaged!("the OME-XML has an unknown DimensionOrder"))?;

    // If no `TiffData` names an IFD, the image's IFDs follow those of the earlier images.
    let mut start = 0;
    if image.named("TiffData").all(|data| data.attribute("IFD").is_none()) {
        for &other in earlier {
            start += sizes(tiff, other)?.iter().product::<usize>();
        }
    }
    let mut ifd_indexes = vec![None; total];
    let mut budget = 2 * total;
    for data in image.named("TiffData") {
        let number = |name| Ok::<_, Error>(data.number::<u32>(name)?.map(|n| n as usize));
        let at = |name| Ok::<_, Error>(number(name)?.unwrap_or(0));
        let first = axes.index([at("FirstC")?, at("FirstZ")?, at("FirstT")?]);
        let index = number("IFD")?;
        let count =
            number("PlaneCount")?.unwrap_or(if index.is_some() { 1 } else { total }).min(budget);
        let entries = ifd_indexes.iter_mut().skip(first).take(count);
        for (entry, index) in entries.zip(index.unwrap_or(start)..) {
            *entry = Some(index);
            budget -= 1;
        }
    }
    if image.named("TiffData").next().is_none() {
        ifd_indexes = (start..start + total).map(Some).collect();
    }
    let find = |position @ [c, z, t]: [usize; 3]| {
        ifd_indexes[axes.index(position)]
            .and_then(|index| tiff.ifds.get(index))
            .ok_or_else(|| damaged!("no directory holds channel {c} at Z {z} and T {t}"))
    };
    Ok((axes.positions().map(find).collect::<Result<_>>()?, axes.planes()))
}

fn add_properties(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    let text = slide.first_ifd.text(file, Tag::ImageDescription)?.unwrap_or_default();
    let elements = xml::elements(trim_xml(&text), ELEMENTS)?;
    let images = FileLinks::new(file, &elements).images(&elements);
    let selected = slide.description.details.numbers.own as usize;
    let Some(&image) = images.get(selected) else { return Ok(()) };
    if let Some(name) = image.0[0].attribute("Name") {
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
