//! A TIFF that no dialect claims. A stack of equal pages is an image, with reduced IFDs as levels.

use tilecache_protocol::Alignment;

use super::imagej::ImageJ;
use super::pages::{self, Page, Shape, Stack};
use super::pyramid::Pyramid;
use super::raster::Raster;
use super::resolution;
use super::slide::TiffSlide;
use crate::error::damaged;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::layout::properties::Properties;
use crate::{Blob, Result, Selection};

/// MetaMorph's UIC2 tag, which has one value for each page of the stack.
const METAMORPH_PAGES: Tag = Tag::Unknown(33629);
/// The tag that identifies Zeiss LSM, whose reduced IFDs are false-colour previews, not levels.
const LSM_INFO: Tag = Tag::Unknown(34412);

pub fn open(tiff: &Tiff, selection: Selection) -> Result<TiffSlide> {
    let file = tiff.file;
    let first_sub_ifds = tiff.sub_ifds(tiff.first())?;
    let (stack, numbers) = pages::select(stacks(tiff, &first_sub_ifds)?, selection)?;
    let sub_ifds = stack.pages.iter().map(|page| tiff.sub_ifds(page.ifd));
    let sub_ifds = sub_ifds.collect::<Result<Vec<_>>>()?;
    let mut pages = stack.pages;
    for (page, sub_ifds) in pages.iter_mut().zip(&sub_ifds) {
        page.reductions
            .extend(sub_ifds.iter().filter(|sub_ifd| pages::is_level(file, sub_ifd, &stack.shape)));
    }

    let first = pages[0].ifd;
    // ImageJ's ImageDescription applies only to the file's first image.
    let imagej = ImageJ::read(tiff)?.filter(|_| numbers.own == 0);
    let declared = match &imagej {
        Some(imagej) => imagej.pages(),
        None if numbers.own == 0 => declared_page_count(tiff, &stack.shape)?,
        None => 1,
    };
    let pyramid = pyramid(file, &pages, declared, imagej.as_ref())?;
    let mpp = imagej.and_then(|imagej| imagej.mpp(file, first));
    let mut slide = slide(tiff, first, pyramid, mpp.or_else(|| resolution::from_tags(file, first)));
    slide.description.details.numbers = numbers;
    slide.description.details.alignment = alignment(file, first)?;
    Ok(slide)
}

/// The position that `tilecache-stitcher` records in the ImageDescription. Later versions of that
/// JSON keep these fields.
fn alignment(file: &Blob, first: &Ifd) -> Result<Option<Alignment>> {
    if !first.text_prefix(file, Tag::ImageDescription).starts_with("{\"tilecache\"") {
        return Ok(None);
    }
    Ok(first.text(file, Tag::ImageDescription)?.and_then(|text| serde_json::from_str(&text).ok()))
}

pub fn slide(tiff: &Tiff, first: &Ifd, pyramid: Pyramid, mpp: Option<[f64; 2]>) -> TiffSlide {
    let slide = TiffSlide::new("generic-tiff", tiff, first, pyramid, mpp);
    TiffSlide { add_properties, has_bounds: true, ..slide }
}

/// The stacks of the main chain, and of IFD 0's SubIFDs that are neither smaller nor reduced.
fn stacks<'a>(tiff: &'a Tiff, first_sub_ifds: &'a [Ifd]) -> Result<Vec<Stack<'a>>> {
    let file = tiff.file;
    let area = |ifd| Shape::of(file, ifd).map_or(0, |shape| shape.area());
    let has_levels = tiff.first().get(LSM_INFO).is_none();
    let mut ifds = vec![(tiff.first(), false)];
    for ifd in tiff.ifds[1..].iter().filter(|ifd| pages::is_image(file, ifd)) {
        ifds.push((ifd, has_levels && pages::is_reduced(file, ifd)?));
    }
    for sub_ifd in first_sub_ifds.iter().filter(|sub_ifd| pages::is_image(file, sub_ifd)) {
        if area(sub_ifd) >= area(tiff.first()) && !pages::is_reduced(file, sub_ifd)? {
            ifds.push((sub_ifd, false));
        }
    }
    pages::stacks(file, ifds)
}

/// The number of pages that IFD 0 stands for: 1, except from MetaMorph or tifffile's `truncate`.
fn declared_page_count(tiff: &Tiff, shape: &Shape) -> Result<u64> {
    let file = tiff.file;
    let first = tiff.first();
    if let Some(entry) = first.get(METAMORPH_PAGES).filter(|_| tiff.ifds.len() == 1) {
        return Ok(entry.count);
    }
    if !first.text_prefix(file, Tag::ImageDescription).starts_with("{\"shape\"") {
        return Ok(1);
    }
    let text = first.text(file, Tag::ImageDescription)?.unwrap_or_default();
    let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let is_truncated = json["truncated"] == true;
    let Some(sides) = json["shape"].as_array().filter(|_| is_truncated) else { return Ok(1) };
    let samples =
        sides.iter().filter_map(|side| side.as_u64()).map(u128::from).fold(1, u128::saturating_mul);
    let channels = first.integer_or(file, Tag::SamplesPerPixel, 1)?.max(1);
    Ok((samples / shape.area() / u128::from(channels)).try_into().unwrap_or(u64::MAX))
}

/// Builds a stack's pyramid. Its metadata has `declared` pages, which may outnumber its IFDs.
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
        // A page that no others can follow was copied out of a stack, with its ImageDescription.
        if let Some(rasters) = Raster::new(file, page.ifd)?.contiguous_pages(declared)? {
            let (order, planes) = order(rasters.len());
            let level = order.into_iter().map(|page| Ok(rasters[page].clone())).collect();
            return Pyramid::new(vec![level], planes);
        }
    }
    let (order, planes) = order(pages.len());
    let ordered: Vec<_> = order.into_iter().map(|page| pages[page].clone()).collect();
    pages::pyramid(&ordered, planes)
}

/// Adds the `openslide.bounds-*` properties of a sparse image, in level-0 pixels.
fn add_properties(slide: &TiffSlide, _: &Blob, properties: &mut Properties) -> Result<()> {
    slide.pyramid.base().bounds()?.iter().for_each(|area| properties.add_bounds(area));
    Ok(())
}
