//! The photometric interpretation of a TIFF's samples: their colour space, and how to display them.

use super::pyramid::Pyramid;
use super::raster::Raster;
use crate::codec::ColourHint;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::{Blob, Colouring, Result, SampleType};

// Values of PhotometricInterpretation.
const WHITE_IS_ZERO: u64 = 0;
const BLACK_IS_ZERO: u64 = 1;
const RGB: u64 = 2;
const PALETTE: u64 = 3;
const YCBCR: u64 = 6;
/// A value of ExtraSamples.
const UNASSOCIATED_ALPHA: u64 = 2;
/// A value of Compression.
const JPEG_2000_LOSSY: u64 = 33004;
/// How far lossy compression may push a real colour outside the RGB range, in 8-bit levels.
const GAMUT_TOLERANCE: f32 = 32.0;

/// Corrects the rasters' colour space for libvips and Bio-Formats, whose PhotometricInterpretation
/// describes the decoded pixels and not the stored samples.
pub fn correct_for_writer(tiff: &Tiff, pyramid: &mut Pyramid) {
    let software = tiff.first().text_prefix(tiff.file, Tag::Software);
    let description = tiff.first().text_prefix(tiff.file, Tag::ImageDescription);
    let is_bio_formats_ome = description.contains("<OME") && description.contains("Bio-Formats");
    // libvips stores YCbCr under Compression 33004, which other writers use for RGB. It sets no
    // Software tag, so it is detected by ruling out the others.
    let is_tifffile = software.starts_with("tifffile")
        && (description.starts_with("{\"shape\"") || description.contains("Creator=\"tifffile"));
    let is_libvips = pyramid.base().compression == JPEG_2000_LOSSY
        && pyramid.base().encoding.samples == 3
        && !is_tifffile
        && !software.contains("Bio-Formats")
        && !is_surely_rgb(pyramid);
    for raster in pyramid.levels.iter_mut().flatten() {
        let encoding = &mut raster.encoding;
        if raster.compression == JPEG_2000_LOSSY && is_libvips {
            encoding.colour = ColourHint::YCbCr;
        } else if encoding.colour == ColourHint::AsStored && is_bio_formats_ome {
            encoding.colour = ColourHint::FromMarkers;
        }
    }
}

/// Whether the smallest level's first chunk must be RGB. Read as YCbCr, white glass, black and most
/// stains fall outside the RGB gamut.
fn is_surely_rgb(pyramid: &Pyramid) -> bool {
    let level = pyramid.levels.len() - 1;
    let raster = &pyramid.levels[level][0];
    if raster.encoding.colour != ColourHint::AsStored || raster.encoding.sample != SampleType::U8 {
        return false;
    }
    let size = [0, 1].map(|axis| raster.size[axis].min(raster.encoding.chunk[axis]));
    let Some(pixels) = pyramid.sample(level, size) else { return false };
    let is_out_of_gamut = |pixel: &&[u8; 3]| {
        let [luma, blue, red] = pixel.map(f32::from);
        let [blue, red] = [blue - 128.0, red - 128.0];
        let rgb = [1.402 * red, -0.344 * blue - 0.714 * red, 1.772 * blue].map(|term| luma + term);
        rgb.iter().any(|value| !(-GAMUT_TOLERANCE..=255.0 + GAMUT_TOLERANCE).contains(value))
    };
    let pixels = pixels.as_chunks().0;
    pixels.iter().filter(is_out_of_gamut).count() > pixels.len() / 10
}

pub fn colouring(file: &Blob, first: &Ifd, base: &Raster) -> Result<Colouring> {
    let bits = base.encoding.bits;
    let usual = if base.channels == 3 { RGB } else { BLACK_IS_ZERO };
    let photometric = first.integer_or(file, Tag::PhotometricInterpretation, usual)?;
    Ok(match (photometric, base.channels, bits) {
        (BLACK_IS_ZERO, _, 8 | 16) => Colouring::Grey,
        (WHITE_IS_ZERO | BLACK_IS_ZERO, _, ..=8) => {
            let last = (1u32 << bits) - 1;
            // The CCITT codec has already inverted WhiteIsZero pixels.
            let is_inverted = photometric == WHITE_IS_ZERO && !base.encoding.ccitt.is_white_zero;
            let flip = if is_inverted { 255 } else { 0 };
            Colouring::Palette((0..=last).map(|at| [(at * 255 / last) as u8 ^ flip; 3]).collect())
        }
        (PALETTE, _, ..=8) => {
            let map = first.require(Tag::ColorMap)?;
            let count = 1usize << bits;
            let values = (0..3 * count).map(|at| map.integer(file, at as u64));
            let values = values.collect::<Result<Vec<_>>>()?;
            // Some writers store 8-bit values in the ColorMap, which should have 16-bit values.
            let shift = if values.iter().any(|&value| value > 255) { 8 } else { 0 };
            let colour =
                |at| [0, 1, 2].map(|channel| (values[channel * count + at] >> shift) as u8);
            Colouring::Palette((0..count).map(colour).collect())
        }
        (RGB | YCBCR, 3, 8 | 16) => Colouring::Rgb,
        (RGB, 4.., 8 | 16) => Colouring::Rgba {
            premultiplied: first.integer_or(file, Tag::ExtraSamples, 0)? != UNASSOCIATED_ALPHA,
        },
        _ => Colouring::Unknown,
    })
}
