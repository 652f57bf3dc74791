//! Philips TIFF. Levels are padded to whole tiles, so downsamples come from the XML's spacings.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::pages::tiled_levels;
use super::pyramid::Pyramid;
use super::raster::{JPEG_2000_YCBCR, Raster};
use super::slide::TiffSlide;
use super::xml::{self, Element};
use crate::codec::jpeg::JpegSummary;
use crate::codec::{ColourHint, jpeg2000};
use crate::error::unsupported;
use crate::layout::format::{Candidate, Parsed};
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::interface::Layout;
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::read_plan::{ReadPlan, ReadProgress};
use crate::{AssociatedImage, Blob, Description, Level, Metadata, Region, Result};

const IMAGES: &str = "PIM_DP_SCANNED_IMAGES";
const LEVELS: &str = "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE";
const SPACING: &str = "DICOM_PIXEL_SPACING";
/// Each associated image's name, its type in the XML, and the start of its ImageDescription.
const ASSOCIATED: [(&str, &str, &str); 2] =
    [("label", "LABELIMAGE", "Label"), ("macro", "MACROIMAGE", "Macro")];
/// Parsing more XML than this takes longer than a read, so the slide counts as slow to open.
const MAX_FAST_XML_BYTES: u64 = 64 << 10;

/// An XML element, followed by its descendants.
#[derive(Clone, Copy)]
struct Node<'a>(&'a [Element<'a>]);

impl<'a> Node<'a> {
    fn children(self) -> impl Iterator<Item = Self> {
        let depth = self.0[0].depth + 1;
        self.0[1..].chunk_by(move |_, next| next.depth > depth).map(Self)
    }

    fn name(self) -> Option<String> {
        self.0[0].attribute("Name")
    }

    fn text(self) -> String {
        xml::unescape(&self.0[0].untrimmed_text.replace("\r\n", "\n"))
    }

    /// The `Attribute` child of a `DataObject` that has this `Name`.
    fn get(self, name: &str) -> Option<Self> {
        self.children().find(|child| child.name().is_some_and(|other| other == name))
    }

    /// The `DataObject`s in the `Array` of the attribute called `name`.
    fn objects(self, name: &str) -> impl Iterator<Item = Self> {
        self.get(name).into_iter().flat_map(Self::children).flat_map(Self::children)
    }

    /// The root object's scanned images of type `kind`.
    fn images(self, kind: &str) -> impl Iterator<Item = Self> {
        let is_of_kind = move |other: Self| other.0[0].text == kind;
        self.objects(IMAGES)
            .filter(move |image| image.get("PIM_DP_IMAGE_TYPE").is_some_and(is_of_kind))
    }

    /// An object's pixel spacing in millimetres, as `[x, y]`. The XML lists y first.
    fn spacing(self) -> Option<[f64; 2]> {
        let text = self.get(SPACING)?.text().replace('"', " ");
        let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
        let down = numbers.next()??;
        Some([numbers.next()??, down])
    }

    /// The base64-encoded JPEG of the root object's first image of type `kind`, decoded to bytes.
    fn embedded_jpeg(self, kind: &str) -> Option<Vec<u8>> {
        let text = self.images(kind).next()?.get("PIM_DP_IMAGE_DATA")?.text();
        STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
    }
}

/// Parses the ImageDescription and calls `f` with its root. `None` if it is not Philips XML.
fn with_root<T>(file: &Blob, ifd: &Ifd, f: impl FnOnce(Node) -> Option<T>) -> Result<Option<T>> {
    let text = ifd.text(file, Tag::ImageDescription)?.unwrap_or_default();
    if !text.contains("DPUfsImport") {
        return Ok(None);
    }
    let elements = xml::elements(&text, &["DataObject", "Attribute", "Array"])?;
    Ok(elements.first().and_then(|_| f(Node(&elements))))
}

/// Level 0's mpp and each level's downsample, according to the XML.
struct Scales {
    mpp: Option<[f64; 2]>,
    downsamples: Vec<f64>,
}

fn scales(root: Node) -> Option<Scales> {
    let [image] = root.images("WSI").collect::<Vec<_>>()[..] else { return None };
    let spacings: Vec<_> = image.objects(LEVELS).map(Node::spacing).collect::<Option<_>>()?;
    let base = spacings.first()?;
    let downsample = |other: &[f64; 2]| ((other[0] / base[0] + other[1] / base[1]) / 2.0).round();
    let mpp = image.spacing().map(|spacing| spacing.map(|side| 1000.0 * side));
    Some(Scales { mpp, downsamples: spacings.iter().map(downsample).collect() })
}

/// Sets each level's true downsample and size. `None` if those do not fit the stored levels.
fn rescale(levels: &mut [Level], downsamples: &[f64]) -> Option<()> {
    if levels.len() != downsamples.len() || !downsamples.is_sorted() || downsamples[0] != 1.0 {
        return None;
    }
    let base = levels[0].size;
    for (level, &downsample) in levels.iter_mut().zip(downsamples) {
        level.downsample = downsample;
        for (axis, stored) in level.size[..2].iter_mut().enumerate() {
            let side = (f64::from(base[axis]) / downsample) as u32;
            // A level can be larger than its stored raster only if whole tiles were omitted.
            if side == 0 || (side > *stored && !stored.is_multiple_of(level.chunk[axis])) {
                return None;
            }
            *stored = side;
        }
    }
    Some(())
}

struct PhilipsSlide {
    tiff: TiffSlide,
    is_slow_to_open: bool,
}

pub fn open(candidate: &Candidate) -> Result<Parsed> {
    Parsed::or_declined(candidate.file, parse(candidate.tiff()?))
}

fn parse(tiff: &Tiff) -> Result<PhilipsSlide> {
    let file = tiff.file;
    let first = tiff.first();
    let scales = with_root(file, first, scales)?.filter(|_| first.is_tiled());
    let scales =
        scales.ok_or_else(|| unsupported!("it is not tiled, or its XML has no spacings"))?;
    let levels = tiled_levels(tiff)?;
    let mut pyramid = Pyramid::single_plane(levels.iter().map(|ifd| Raster::new(file, ifd)))?;
    for raster in pyramid.levels.iter_mut().flatten() {
        let is_ycbcr =
            raster.compression == JPEG_2000_YCBCR || raster.encoding.colour == ColourHint::YCbCr;
        if is_ycbcr && jpeg2000::CODEC.codes.contains(&raster.compression) {
            raster.encoding.colour = ColourHint::YCbCrUnlessRgb;
        }
    }
    let mut slide = TiffSlide::new("philips", tiff, first, pyramid, scales.mpp);
    let info = &mut slide.description.info;
    if !info.is_rgb() || rescale(&mut info.levels, &scales.downsamples).is_none() {
        return Err(unsupported!(
            "it is not RGB, or its levels do not fit the spacings in its XML"
        ));
    }
    slide.add_properties = add_properties;
    for ifd in &tiff.ifds[1..] {
        let text = ifd.text_prefix(file, Tag::ImageDescription);
        if let Some((name, ..)) = ASSOCIATED.iter().find(|(.., start)| text.starts_with(start)) {
            slide.associate(name, ifd);
        }
    }
    let is_slow_to_open = first.require(Tag::ImageDescription)?.count > MAX_FAST_XML_BYTES;
    Ok(PhilipsSlide { tiff: slide, is_slow_to_open })
}

fn add_attributes(properties: &mut Properties, prefix: &str, object: Node) {
    for attribute in object.children().filter(|child| child.children().next().is_none()) {
        if let Some(name) = attribute.name() {
            properties.set(format!("{prefix}.{name}"), attribute.text());
        }
    }
}

/// The objective power from a derivation description. Its `levels=40,20,10` field lists
/// magnifications in some files and codes in others, so only 1 to 200 is accepted.
fn objective_power(derivation: &str) -> Option<u32> {
    let levels = derivation.split('-').find_map(|field| field.strip_prefix("levels="))?;
    levels.split(',').next()?.parse().ok().filter(|power| (1..=200).contains(power))
}

fn add_properties(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    for name in ["tiff.ImageDescription", "openslide.comment", "openslide.icc-size"] {
        properties.remove(name);
    }
    with_root(file, &slide.image_ifd, |root| {
        let image = root.images("WSI").next()?;
        add_attributes(properties, "philips", root);
        add_attributes(properties, "philips", image);
        for (number, level) in image.objects(LEVELS).enumerate() {
            add_attributes(properties, &format!("philips.{LEVELS}[{number}]"), level);
        }
        for (name, kind, _) in ASSOCIATED {
            if slide.associated_ifd(name).is_none()
                && let Some(jpeg) = root.embedded_jpeg(kind)
                && let Some(summary) = JpegSummary::parse(&jpeg)
            {
                properties.add_associated(name, summary.size);
            }
        }
        Some(())
    })?;
    let derivation = properties.get("philips.DICOM_DERIVATION_DESCRIPTION");
    if let Some(power) = derivation.and_then(objective_power) {
        properties.set("openslide.objective-power", power);
    }
    Ok(())
}

impl Layout for PhilipsSlide {
    fn description(&self) -> &Description {
        self.tiff.description()
    }

    fn plan(
        &self,
        file: &Blob,
        region: &Region,
        channels: Range<u32>,
        progress: &mut ReadProgress,
    ) -> Result<ReadPlan> {
        self.tiff.plan(file, region, channels, progress)
    }

    fn check_missing(&self, region: &Region, channels: Range<u32>) -> Result<()> {
        self.tiff.check_missing(region, channels)
    }

    fn memory_bytes(&self) -> usize {
        self.tiff.memory_bytes()
    }

    fn is_slow_to_open(&self) -> bool {
        self.is_slow_to_open
    }

    fn metadata(&self, file: &Blob) -> Result<Metadata> {
        self.tiff.metadata(file)
    }

    fn associated(&self, file: &Blob, name: &str) -> Result<AssociatedImage> {
        if self.tiff.associated_ifd(name).is_none()
            && let Some((_, kind, _)) = ASSOCIATED.iter().find(|(other, ..)| *other == name)
            && let Some(jpeg) =
                with_root(file, &self.tiff.image_ifd, |root| root.embedded_jpeg(kind))?
        {
            return streams::decode_jpeg(&jpeg)
                .map_err(|error| error.at(format_args!("the {name} image")));
        }
        self.tiff.associated(file, name)
    }
}
