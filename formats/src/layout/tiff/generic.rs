//! Any other TIFF. Each stack of equal pages is an image, and their reduced copies are its levels.

use super::directory::{Directory, Tag, Tiff};
use super::imagej::ImageJ;
use super::pages::{self, Page, Shape, Stack};
use super::pyramid::Pyramid;
use super::raster::Raster;
use super::resolution;
use super::slide::TiffSlide;
use crate::error::damaged;
use crate::layout::properties::Properties;
use crate::{Blob, Result, ScannedArea, Selection};

/// Has one value for each page of a MetaMorph stack.
const METAMORPH_PAGES: Tag = Tag::Unknown(33629);
/// Marks a Zeiss LSM, whose reduced directories are previews in false colour.
const LSM_INFO: Tag = Tag::Unknown(34412);

pub fn open(tiff: &Tiff, selection: Selection) -> Result<TiffSlide> {
    let file = tiff.file;
    let first_children = tiff.sub_directories(tiff.first())?;
    let (stack, numbers) = pages::select(stacks(tiff, &first_children)?, selection)?;
    let children = stack.pages.iter().map(|page| tiff.sub_directories(page.directory));
    let children = children.collect::<Result<Vec<_>>>()?;
    let mut pages = stack.pages;
    for (page, children) in pages.iter_mut().zip(&children) {
        page.copies
            .extend(children.iter().filter(|child| pages::is_level(file, child, &stack.shape)));
    }

    let first = pages[0].directory;
    // A description speaks of the first image.
    let imagej = ImageJ::read(tiff)?.filter(|_| numbers.own == 0);
    let declared = match &imagej {
        Some(imagej) => imagej.pages(),
        None if numbers.own == 0 => pages_behind_one_directory(tiff, &stack.shape)?,
        None => 1,
    };
    let pyramid = pyramid(file, &pages, declared, imagej.as_ref())?;
    let mpp = imagej.and_then(|imagej| imagej.mpp(file, first));
    let mut slide = slide(tiff, first, pyramid, mpp.or_else(|| resolution::from_tags(file, first)));
    slide.description.details.numbers = numbers;
    Ok(slide)
}

pub fn slide(tiff: &Tiff, first: &Directory, pyramid: Pyramid, mpp: Option<[f64; 2]>) -> TiffSlide {
    TiffSlide {
        describe,
        has_bounds: true,
        ..TiffSlide::new("generic-tiff", tiff, first, pyramid, mpp)
    }
}

/// The stacks of the main chain, and of directory 0's SubIFDs that are not smaller than it.
fn stacks<'a>(tiff: &'a Tiff, first_children: &'a [Directory]) -> Result<Vec<Stack<'a>>> {
    let file = tiff.file;
    let area = |directory| Shape::of(file, directory).map_or(0, |shape| shape.area());
    let has_levels = tiff.first().get(LSM_INFO).is_none();
    let mut directories = vec![(tiff.first(), false)];
    for directory in tiff.directories[1..].iter().filter(|each| pages::is_picture(file, each)) {
        directories.push((directory, has_levels && pages::is_reduced(file, directory)?));
    }
    for child in first_children.iter().filter(|child| pages::is_picture(file, child)) {
        if area(child) >= area(tiff.first()) && !pages::is_reduced(file, child)? {
            directories.push((child, false));
        }
    }
    pages::stacks(file, directories)
}

/// How many pages MetaMorph, or tifffile with `truncate`, says that the first directory stands for.
fn pages_behind_one_directory(tiff: &Tiff, shape: &Shape) -> Result<u64> {
    let file = tiff.file;
    let first = tiff.first();
    if let Some(entry) = first.get(METAMORPH_PAGES).filter(|_| tiff.directories.len() == 1) {
        return Ok(entry.count);
    }
    if !first.text_start(file, Tag::ImageDescription).starts_with("{\"shape\"") {
        return Ok(1);
    }
    let text = first.text(file, Tag::ImageDescription)?.unwrap_or_default();
    let said: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let Some(sides) = said["shape"].as_array().filter(|_| said["truncated"] == true) else {
        return Ok(1);
    };
    let samples =
        sides.iter().filter_map(|side| side.as_u64()).map(u128::from).fold(1, u128::saturating_mul);
    let channels = first.integer_or(file, Tag::SamplesPerPixel, 1)?.max(1);
    Ok((samples / shape.area() / u128::from(channels)).try_into().unwrap_or(u64::MAX))
}

/// The file says that the stack has `declared` pages, which may be more than have a directory.
fn pyramid(file: &Blob, pages: &[Page], declared: u64, imagej: Option<&ImageJ>) -> Result<Pyramid> {
    let order = |count: usize| {
        let described = imagej.and_then(|imagej| imagej.order(count));
        described.unwrap_or_else(|| ((0..count).collect(), count))
    };
    if declared > pages.len() as u64 {
        let [page] = pages else {
            return Err(damaged!(
                "its description has {declared} pages, but only {} have a directory",
                pages.len()
            ));
        };
        // If none can follow it, the page was copied out of a stack along with the description.
        if let Some(rasters) = Raster::new(file, page.directory)?.with_followers(file, declared)? {
            let (order, planes) = order(rasters.len());
            let level = order.into_iter().map(|page| Ok(rasters[page].clone())).collect();
            return Pyramid::new(vec![level], planes);
        }
    }
    let (order, planes) = order(pages.len());
    let ordered: Vec<_> = order.into_iter().map(|page| pages[page].clone()).collect();
    pages::pyramid(file, &ordered, planes)
}

/// Gives a sparse image the bounds of the chunks that it has.
fn describe(slide: &TiffSlide, file: &Blob, properties: &mut Properties) -> Result<()> {
    if let Some(ScannedArea { origin: [x, y], size }) = slide.pyramid.base().bounds(file)? {
        let [width, height] = size.map(i64::from);
        for (name, value) in [("x", x), ("y", y), ("width", width), ("height", height)] {
            properties.set(format!("openslide.bounds-{name}"), value);
        }
    }
    Ok(())
}
