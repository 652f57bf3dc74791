//! OME-TIFF. The XML maps each channel, Z and T of each image to a directory. Its smaller levels
//! are its SubIFDs, or follow it in the main chain. Plane `z + t * SizeZ` holds all channels.

use std::collections::{HashMap, HashSet};

use super::axes::Axes;
use super::directory::{Directory, Tag, Tiff};
use super::pages::{self, Page, Shape};
use super::resolution;
use super::slide::TiffSlide;
use super::xml::{self, Element};
use crate::error::{damaged, unsupported};
use crate::layout::properties::Properties;
use crate::{Blob, Error, ImageNumbers, Result, Selection, limits};

const ELEMENTS: &[&str] = &["OME", "BinaryOnly", "Image", "Pixels", "Channel", "TiffData", "UUID"];

/// An image's elements, from its `Image` on.
#[derive(Clone, Copy)]
struct Image<'e, 'a>(&'e [Element<'a>]);

impl<'e, 'a> Image<'e, 'a> {
    fn named(self, name: &'static str) -> impl Iterator<Item = &'e Element<'a>> {
        self.0.iter().filter(move |element| element.name == name)
    }

    fn pixels(self) -> Result<&'e Element<'a>> {
        self.named("Pixels").next().ok_or_else(|| damaged!("the OME-XML has no Pixels element"))
    }

    /// One of its sizes, such as `SizeZ`.
    fn size(self, name: &str) -> Result<usize> {
        Ok(self.pixels()?.number::<u32>(name)?.unwrap_or(1).max(1) as usize)
    }

    /// The directory that its first `TiffData` names.
    fn first_directory<'t>(self, tiff: &'t Tiff) -> Option<&'t Directory> {
        tiff.directories.get(self.named("TiffData").next()?.number::<usize>("IFD").ok()??)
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
            let unit = unit.map_or(Some(1.0), |unit| resolution::micrometres_in(&unit))?;
            Some(pixels.number::<f64>(name).ok()?? * unit)
        };
        let x = along("PhysicalSizeX")?;
        Some([x, along("PhysicalSizeY").unwrap_or(x)])
    }
}

/// Tells which file a `UUID` element names.
struct Files {
    own_uuid: Option<String>,
    own_name: String,
    /// Whether the XML names more than one.
    several: bool,
}

impl Files {
    fn new(file: &Blob, elements: &[Element]) -> Self {
        let links = elements.iter().filter(|element| element.name == "UUID");
        let named: HashSet<_> = links.map(|link| (link.text, link.attribute("FileName"))).collect();
        Self {
            own_uuid: elements.first().and_then(|root| root.attribute("UUID")),
            own_name: file.path().file_name().unwrap_or_default().to_string_lossy().into(),
            several: named.len() > 1,
        }
    }

    /// Files get renamed, so the name counts only where nothing else tells them apart.
    fn is_own(&self, link: &Element) -> bool {
        match &self.own_uuid {
            Some(own) if !link.text.is_empty() => link.text == own,
            _ => !self.several || link.attribute("FileName").as_ref() == Some(&self.own_name),
        }
    }

    /// The images that have pixels in this file. One for each stage position is common.
    fn images<'e, 'a>(&self, elements: &'e [Element<'a>]) -> Vec<Image<'e, 'a>> {
        let all = elements.chunk_by(|_, next| next.name != "Image").map(Image);
        let is_here = |image: &Image| {
            image.named("UUID").next().is_none()
                || image.named("UUID").any(|link| self.is_own(link))
        };
        all.filter(|image| image.0[0].name == "Image").filter(is_here).collect()
    }
}

fn in_several_files() -> Error {
    unsupported!(
        "this OME-TIFF keeps planes or metadata in other files, which is not supported: convert it to one file"
    )
}

fn trimmed(text: &str) -> &str {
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
    if !trimmed(&tiff.first().text_start(file, Tag::ImageDescription)).starts_with('<') {
        return Ok(None);
    }
    let text = tiff.first().text(file, Tag::ImageDescription)?.unwrap_or_default();
    if !["<OME", ":OME ", "OME-XML"].iter().any(|sign| text.contains(sign)) {
        return Ok(None);
    }
    let elements = xml::elements(trimmed(&text), ELEMENTS)?;
    if !elements.iter().any(|element| matches!(element.name, "Image" | "BinaryOnly")) {
        return Ok(None);
    }
    let files = Files::new(file, &elements);
    let images = files.images(&elements);
    if images.is_empty() {
        return Err(in_several_files());
    }
    let own = selection.among(images.len())?;
    let image = images[own];
    if !image.named("UUID").all(|link| files.is_own(link)) {
        return Err(in_several_files());
    }

    let (directories, planes) = directories(tiff, &images[..own], image)?;
    let children = directories.iter().map(|directory| tiff.sub_directories(directory));
    let mut children = children.collect::<Result<Vec<_>>>()?;
    if sub_ifd_levels == SubIfdLevels::Proportional
        && let Ok(shape) = Shape::of(file, directories[0])
    {
        for children in &mut children {
            children.retain(|child| pages::is_level(file, child, &shape));
        }
    }
    let pages = pages(tiff, &directories, &children)?;
    let first = directories[0];
    let mpp = image.mpp().or_else(|| resolution::from_tags(file, first));
    let pyramid = pages::pyramid(file, &pages, planes)?;
    let mut slide = TiffSlide::new("ome-tiff", tiff, first, pyramid, mpp);
    slide.describe = describe;
    if slide.description.info.mpp.is_none()
        && image.pixels()?.number::<f64>("PhysicalSizeX").is_err()
    {
        let warning = damaged!("its PhysicalSizeX is not a number, so its mpp is missing");
        slide.description.details.warnings.push(warning);
    }

    let mut areas = Vec::new();
    for (number, &other) in images.iter().enumerate() {
        let name = other.associated_name().filter(|_| number != own);
        if let Some((name, directory)) = name.zip(other.first_directory(tiff)) {
            slide.associate(name, directory);
        }
        let [width, height] = ["SizeX", "SizeY"].map(|side| other.size(side).unwrap_or(0) as u128);
        areas.push(if name.is_some() { 0 } else { width * height });
    }
    slide.description.details.numbers = ImageNumbers::new(own, &areas);
    Ok(Some(slide))
}

/// Gives each directory its reduced copies: its `children`, or else those in the main chain.
fn pages<'t>(
    tiff: &'t Tiff,
    directories: &[&'t Directory],
    children: &'t [Vec<Directory>],
) -> Result<Vec<Page<'t>>> {
    let mut chained = HashMap::new();
    if children[0].is_empty() {
        let flagged = |directory| (directory, pages::is_reduced(tiff.file, directory) == Ok(true));
        let chain = tiff.directories.iter().filter(|each| pages::is_picture(tiff.file, each));
        for page in
            pages::stacks(tiff.file, chain.map(flagged))?.into_iter().flat_map(|stack| stack.pages)
        {
            chained.insert(std::ptr::from_ref(page.directory), page.copies);
        }
    }
    let page = |(&directory, children): (&&'t Directory, &'t Vec<Directory>)| {
        let copies = chained.get(&std::ptr::from_ref(directory)).cloned();
        Page { directory, copies: copies.unwrap_or_else(|| children.iter().collect()) }
    };
    Ok(directories.iter().zip(children).map(page).collect())
}

/// An image's numbers of channels that have a directory each, of Z and of T.
fn sizes(tiff: &Tiff, image: Image) -> Result<[usize; 3]> {
    let stated =
        image.named("Channel").next().and_then(|channel| channel.number("SamplesPerPixel").ok()?);
    let first = image.first_directory(tiff).unwrap_or(tiff.first());
    let samples =
        stated.map_or_else(|| first.integer_or(tiff.file, Tag::SamplesPerPixel, 1), Ok)?;
    let channels = (image.size("SizeC")? / samples.max(1) as usize).max(1);
    let sizes = [channels, image.size("SizeZ")?, image.size("SizeT")?];
    let total: u128 = sizes.iter().map(|&size| size as u128).product();
    limits::check("the number of directories", total, limits::DIRECTORIES)?;
    Ok(sizes)
}

/// The directory of each channel of each plane, and the number of planes.
fn directories<'t>(
    tiff: &'t Tiff,
    earlier: &[Image],
    image: Image,
) -> Result<(Vec<&'t Directory>, usize)> {
    let own_sizes = sizes(tiff, image)?;
    let total: usize = own_sizes.iter().product();
    let order = image.pixels()?.attribute("DimensionOrder").unwrap_or_else(|| "XYCZT".into());
    let axes = Axes::new(own_sizes, &order)
        .ok_or_else(|| damaged!("the OME-XML has an unknown DimensionOrder"))?;

    // Where nothing names a directory, the images follow each other.
    let mut start = 0;
    if image.named("TiffData").all(|data| data.attribute("IFD").is_none()) {
        for &other in earlier {
            start += sizes(tiff, other)?.iter().product::<usize>();
        }
    }
    let mut stored = vec![None; total];
    let mut budget = 2 * total;
    for data in image.named("TiffData") {
        let number = |name| Ok::<_, Error>(data.number::<u32>(name)?.map(|n| n as usize));
        let at = |name| Ok::<_, Error>(number(name)?.unwrap_or(0));
        let first = axes.index([at("FirstC")?, at("FirstZ")?, at("FirstT")?]);
        let index = number("IFD")?;
        let count =
            number("PlaneCount")?.unwrap_or(if index.is_some() { 1 } else { total }).min(budget);
        for (entry, index) in
            stored.iter_mut().skip(first).take(count).zip(index.unwrap_or(start)..)
        {
            *entry = Some(index);
            budget -= 1;
        }
    }
    if image.named("TiffData").next().is_none() {
        stored = (start..start + total).map(Some).collect();
    }
    let find = |position @ [c, z, t]: [usize; 3]| {
        stored[axes.index(position)]
            .and_then(|index| tiff.directories.get(index))
            .ok_or_else(|| damaged!("no directory holds channel {c} at Z {z} and T {t}"))
    };
    Ok((axes.positions().map(find).collect::<Result<_>>()?, axes.planes()))
}

fn describe(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    let text = slide.header.text(file, Tag::ImageDescription)?.unwrap_or_default();
    let elements = xml::elements(trimmed(&text), ELEMENTS)?;
    let images = Files::new(file, &elements).images(&elements);
    let Some(&image) = images.get(slide.description.details.numbers.own as usize) else {
        return Ok(());
    };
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
