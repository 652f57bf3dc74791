//! Philips TIFF. Levels are padded to whole tiles, so only the XML gives their scale.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::directory::{Directory, Tag, Tiff};
use super::pages::is_reduced;
use super::pyramid::Pyramid;
use super::raster::{JPEG_2000_YCBCR, Raster};
use super::slide::TiffSlide;
use super::xml::{self, Element};
use crate::codec::jpeg::Outline;
use crate::codec::{Colour, jpeg2000};
use crate::layout::interface::Layout;
use crate::layout::properties::Properties;
use crate::layout::streams;
use crate::recipe::{Progress, Recipe};
use crate::{AssociatedImage, Blob, Description, Level, Metadata, Region, Result};

const IMAGES: &str = "PIM_DP_SCANNED_IMAGES";
const LEVELS: &str = "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE";
const SPACING: &str = "DICOM_PIXEL_SPACING";
/// Our name, its type in the XML, and how its directory's description starts.
const ASSOCIATED: [(&str, &str, &str); 2] =
    [("label", "LABELIMAGE", "Label"), ("macro", "MACROIMAGE", "Macro")];
/// Parsing more than this takes longer than a read.
const QUICK_XML_BYTES: usize = 64 << 10;

/// An element, followed by all that is inside it.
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
        xml::unescape(&self.0[0].spaced_text.replace("\r\n", "\n"))
    }

    /// An object's attribute.
    fn get(self, name: &str) -> Option<Self> {
        self.children().find(|child| child.name().is_some_and(|own| own == name))
    }

    /// The objects in the array that an object's attribute has.
    fn objects(self, name: &str) -> impl Iterator<Item = Self> {
        self.get(name).into_iter().flat_map(Self::children).flat_map(Self::children)
    }

    /// The root's images of one type.
    fn images(self, kind: &str) -> impl Iterator<Item = Self> {
        let is_of_kind = move |own: Self| own.0[0].text == kind;
        self.objects(IMAGES)
            .filter(move |image| image.get("PIM_DP_IMAGE_TYPE").is_some_and(is_of_kind))
    }

    /// An object's millimetres for each pixel, across and down.
    fn spacing(self) -> Option<[f64; 2]> {
        let text = self.get(SPACING)?.text().replace('"', " ");
        let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
        let down = numbers.next()??;
        Some([numbers.next()??, down])
    }

    /// The JPEG of the root's first image of this type.
    fn embedded(self, kind: &str) -> Option<Vec<u8>> {
        let text = self.images(kind).next()?.get("PIM_DP_IMAGE_DATA")?.text();
        STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
    }
}

/// `None` if the file's description is not Philips's XML.
fn with_root<T>(
    file: &Blob,
    first: &Directory,
    look: impl FnOnce(Node) -> Option<T>,
) -> Result<Option<T>> {
    let text = first.text(file, Tag::ImageDescription)?.unwrap_or_default();
    if !text.contains("DPUfsImport") {
        return Ok(None);
    }
    let elements = xml::elements(&text, &["DataObject", "Attribute", "Array"])?;
    Ok(elements.first().and_then(|_| look(Node(&elements))))
}

/// What the XML says of the slide's scale.
struct Scales {
    mpp: Option<[f64; 2]>,
    downsamples: Vec<f64>,
}

fn scales(root: Node) -> Option<Scales> {
    let [image] = root.images("WSI").collect::<Vec<_>>()[..] else { return None };
    let spacings: Vec<_> = image.objects(LEVELS).map(Node::spacing).collect::<Option<_>>()?;
    let base = spacings.first()?;
    let downsample = |own: &[f64; 2]| ((own[0] / base[0] + own[1] / base[1]) / 2.0).round();
    let mpp = image.spacing().map(|spacing| spacing.map(|side| 1000.0 * side));
    Some(Scales { mpp, downsamples: spacings.iter().map(downsample).collect() })
}

/// Gives levels their true scale and size. `None` if those do not suit what is stored.
fn rescale(levels: &mut [Level], downsamples: &[f64]) -> Option<()> {
    if levels.len() != downsamples.len() || !downsamples.is_sorted() || downsamples[0] != 1.0 {
        return None;
    }
    let base = levels[0].size;
    for (level, &downsample) in levels.iter_mut().zip(downsamples) {
        level.downsample = downsample;
        for (axis, stored) in level.size[..2].iter_mut().enumerate() {
            let side = (f64::from(base[axis]) / downsample) as u32;
            // Only whole tiles can be missing.
            if side == 0 || (side > *stored && !stored.is_multiple_of(level.chunk[axis])) {
                return None;
            }
            *stored = side;
        }
    }
    Some(())
}

struct Slide {
    tiff: TiffSlide,
    is_slow_to_open: bool,
}

/// `None` for a variant that is left to OpenSlide.
pub fn open(tiff: &Tiff) -> Result<Option<Box<dyn Layout>>> {
    let file = tiff.file;
    let first = tiff.first();
    let Some(scales) = with_root(file, first, scales)?.filter(|_| first.is_tiled()) else {
        return Ok(None);
    };
    let mut levels = vec![first];
    for directory in tiff.directories[1..].iter().filter(|directory| directory.is_tiled()) {
        if is_reduced(file, directory)? {
            levels.push(directory);
        }
    }
    let mut pyramid = Pyramid::of(levels.iter().map(|directory| Raster::new(file, directory)))?;
    for raster in pyramid.levels.iter_mut().flatten() {
        let is_ycbcr =
            raster.compression == JPEG_2000_YCBCR || raster.encoding.colour == Colour::YCbCr;
        if is_ycbcr && jpeg2000::CODEC.codes.contains(&raster.compression) {
            raster.encoding.colour = Colour::YCbCrOnce;
        }
    }
    let mut slide = TiffSlide::new("philips", tiff, first, pyramid, scales.mpp);
    let info = &mut slide.description.info;
    if !info.is_rgb() || rescale(&mut info.levels, &scales.downsamples).is_none() {
        return Ok(None);
    }
    slide.describe = describe;
    for directory in &tiff.directories[1..] {
        let text = directory.text_start(file, Tag::ImageDescription);
        if let Some((name, ..)) = ASSOCIATED.iter().find(|(.., start)| text.starts_with(start)) {
            slide.associate(name, directory);
        }
    }
    let is_slow_to_open = first.require(Tag::ImageDescription)?.count > QUICK_XML_BYTES as u64;
    Ok(Some(Box::new(Slide { tiff: slide, is_slow_to_open })))
}

fn add_attributes(properties: &mut Properties, prefix: &str, object: Node) {
    for attribute in object.children().filter(|child| child.children().next().is_none()) {
        if let Some(name) = attribute.name() {
            properties.set(format!("{prefix}.{name}"), attribute.text());
        }
    }
}

/// The derivation's `levels=40,20,10` lists magnifications in some files, and codes in others.
fn objective_power(derivation: &str) -> Option<u32> {
    let levels = derivation.split('-').find_map(|field| field.strip_prefix("levels="))?;
    levels.split(',').next()?.parse().ok().filter(|power| (1..=200).contains(power))
}

fn describe(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    for name in ["tiff.ImageDescription", "openslide.comment", "openslide.icc-size"] {
        properties.remove(name);
    }
    with_root(file, &slide.first, |root| {
        let image = root.images("WSI").next()?;
        add_attributes(properties, "philips", root);
        add_attributes(properties, "philips", image);
        for (number, level) in image.objects(LEVELS).enumerate() {
            add_attributes(properties, &format!("philips.{LEVELS}[{number}]"), level);
        }
        for (name, kind, _) in ASSOCIATED {
            if !slide.has_associated(name)
                && let Some(outline) = root.embedded(kind).and_then(|jpeg| Outline::of(&jpeg))
            {
                properties.add_associated(name, outline.size);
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

impl Layout for Slide {
    fn description(&self) -> &Description {
        self.tiff.description()
    }

    fn plan(&self, file: &Blob, region: &Region, progress: &mut Progress) -> Result<Recipe> {
        self.tiff.plan(file, region, progress)
    }

    fn check_missing(&self, file: &Blob, region: &Region) -> Result<()> {
        self.tiff.check_missing(file, region)
    }

    fn weight(&self) -> usize {
        self.tiff.weight()
    }

    fn is_slow_to_open(&self) -> bool {
        self.is_slow_to_open
    }

    fn metadata(&self, file: &Blob) -> Result<Metadata> {
        self.tiff.metadata(file)
    }

    fn associated(&self, file: &Blob, name: &str) -> Result<AssociatedImage> {
        if !self.tiff.has_associated(name)
            && let Some((_, kind, _)) = ASSOCIATED.iter().find(|(own, ..)| *own == name)
            && let Some(jpeg) = with_root(file, &self.tiff.first, |root| root.embedded(kind))?
        {
            return streams::read_jpeg(&jpeg)
                .map_err(|error| error.at(format_args!("the {name} image")));
        }
        self.tiff.associated(file, name)
    }
}
