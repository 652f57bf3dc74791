//! The parts of the OME-XML that locate an image's pixels.

use std::collections::{BTreeSet, HashSet};

use crate::error::damaged;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::tiff::resolution;
use crate::layout::tiff::xml::{self, Element};
use crate::{Blob, Result, names};

const ELEMENTS: &[&str] = &["OME", "BinaryOnly", "Image", "Pixels", "Channel", "TiffData", "UUID"];

fn trim_xml(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// The OME-XML in a file's first IFD, if it has any.
pub fn read(file: &Blob, first: &Ifd) -> Result<Option<String>> {
    if !trim_xml(&first.text_prefix(file, Tag::ImageDescription)).starts_with('<') {
        return Ok(None);
    }
    let is_ome = |text: &String| ["<OME", ":OME ", "OME-XML"].iter().any(|it| text.contains(it));
    Ok(first.text(file, Tag::ImageDescription)?.filter(is_ome))
}

/// The UUID that a file's OME-XML gives the file itself.
pub fn own_uuid(tiff: &Tiff) -> Option<String> {
    let start = tiff.first().text_prefix(tiff.file, Tag::ImageDescription);
    xml::root_attribute(trim_xml(&start), "UUID")
}

/// A file's OME-XML, which may describe other files of the same dataset too.
pub struct Document<'a> {
    elements: Vec<Element<'a>>,
    /// `None` if the file has no UUID, or if its writer gave several files the same one.
    own_uuid: Option<String>,
    own_name: String,
    /// Whether the OME-XML refers to more than one file.
    is_multi_file: bool,
}

impl<'a> Document<'a> {
    /// `None` if `text` neither describes an image nor refers to a description.
    pub fn parse(file: &Blob, text: &'a str) -> Result<Option<Self>> {
        let elements = xml::elements(trim_xml(text), ELEMENTS)?;
        if !elements.iter().any(|element| matches!(element.name, "Image" | "BinaryOnly")) {
            return Ok(None);
        }
        let links = elements.iter().filter(|element| element.name == "UUID");
        let named: HashSet<_> = links.map(|link| (link.text, link.attribute("FileName"))).collect();
        let is_unique = |uuid: &String| {
            named.iter().filter(|(other, name)| other == uuid && name.is_some()).count() < 2
        };
        let own_uuid = elements[0].attribute("UUID").filter(is_unique);
        let (own_name, is_multi_file) = (names::file_name(file.path()), named.len() > 1);
        Ok(Some(Self { elements, own_uuid, own_name, is_multi_file }))
    }

    /// Whether a `UUID` element refers to this file. Files get renamed, so `FileName` matters only
    /// among several files without UUIDs.
    pub fn is_own(&self, link: &Element) -> bool {
        match &self.own_uuid {
            Some(uuid) if !link.text.is_empty() => link.text == uuid,
            _ => !self.is_multi_file || link.attribute("FileName").as_ref() == Some(&self.own_name),
        }
    }

    /// The images with pixel data in this file. Each stage position often has a file of its own.
    pub fn images(&self) -> Vec<Image<'_, 'a>> {
        let all = self.elements.chunk_by(|_, next| next.name != "Image").map(Image);
        let is_here = |image: &Image| {
            image.named("UUID").next().is_none()
                || image.named("UUID").any(|link| self.is_own(link))
        };
        all.filter(|image| image.0[0].name == "Image").filter(is_here).collect()
    }

    /// The names of the other files that have planes of `image`. A missing name is empty.
    pub fn other_files(&self, image: Image) -> BTreeSet<String> {
        let links = image.named("UUID").filter(|link| !self.is_own(link));
        links.map(|link| link.attribute("FileName").unwrap_or_default()).collect()
    }
}

/// An `Image` element, followed by its descendants.
#[derive(Clone, Copy)]
pub struct Image<'e, 'a>(&'e [Element<'a>]);

impl<'e, 'a> Image<'e, 'a> {
    pub fn named(self, name: &'static str) -> impl Iterator<Item = &'e Element<'a>> {
        self.0.iter().filter(move |element| element.name == name)
    }

    pub fn pixels(self) -> Result<&'e Element<'a>> {
        self.named("Pixels").next().ok_or_else(|| damaged!("the OME-XML has no Pixels element"))
    }

    /// A size attribute of the `Pixels` element, such as `SizeZ`. The default is 1.
    pub fn size(self, name: &str) -> Result<usize> {
        Ok(self.pixels()?.number::<u32>(name)?.unwrap_or(1).max(1) as usize)
    }

    pub fn name(self) -> Option<String> {
        self.0[0].attribute("Name")
    }

    /// Each `TiffData` element, with the `UUID` element that names its file.
    pub fn tiff_data(self) -> impl Iterator<Item = (&'e Element<'a>, Option<&'e Element<'a>>)> {
        let link = |at: usize| self.0.get(at + 1).filter(|next| next.name == "UUID");
        let all = self.0.iter().enumerate().filter(|(_, element)| element.name == "TiffData");
        all.map(move |(at, data)| (data, link(at)))
    }

    /// The name of each channel. A `Channel` element of several samples names none of them.
    pub fn channel_names(self) -> Vec<String> {
        let is_single = |channel: &Element| {
            channel.number::<u32>("SamplesPerPixel").is_ok_and(|count| count.unwrap_or(1) <= 1)
        };
        let channels = self.named("Channel").take_while(|channel| is_single(channel));
        channels.map(|channel| channel.attribute("Name").unwrap_or_default()).collect()
    }

    pub fn first_ifd<'t>(self, tiff: &'t Tiff) -> Option<&'t Ifd> {
        tiff.ifds.get(self.named("TiffData").next()?.number::<usize>("IFD").ok()??)
    }

    pub fn associated_name(self) -> Option<&'static str> {
        let title = self.name()?.to_lowercase();
        let word = title.split(|letter: char| !letter.is_alphabetic()).next()?;
        ["label", "macro", "thumbnail"].into_iter().find(|&name| name == word)
    }

    pub fn mpp(self) -> Option<[f64; 2]> {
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
