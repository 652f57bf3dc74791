//! Derives micrometres per pixel (mpp) from resolution tags and units of length.

use crate::Blob;
use crate::layout::ifd::{Ifd, Tag};

const MICROMETRES_PER_INCH: f64 = 25_400.0;
/// An mpp this large is a placeholder, such as 72 dpi, 96 dpi or one pixel per unit.
const MAX_MPP: f64 = 260.0;
/// Finer resolutions that image editors write as defaults, in dots per inch.
const DEFAULT_DPI: [f64; 10] = [100., 120., 144., 150., 180., 200., 240., 300., 400., 600.];

/// The mpp along x and y, from XResolution, YResolution and ResolutionUnit.
pub fn from_tags(file: &Blob, ifd: &Ifd) -> Option<[f64; 2]> {
    let unit = match ifd.integer_or(file, Tag::ResolutionUnit, 2).ok()? {
        2 => MICROMETRES_PER_INCH,
        3 => 10_000.0,
        _ => return None,
    };
    in_units(file, ifd, [unit; 2])
}

/// The mpp along x and y, when XResolution and YResolution count pixels per `units` micrometres.
pub fn in_units(file: &Blob, ifd: &Ifd, units: [f64; 2]) -> Option<[f64; 2]> {
    let x = units[0] / ifd.float(file, Tag::XResolution)?;
    let y = units[1] / ifd.float(file, Tag::YResolution)?;
    Some([x, y])
}

/// The number of micrometres in a unit of length, spelled as in OME-XML or ImageJ.
pub fn micrometres_per(unit: &str) -> Option<f64> {
    // ImageJ escapes the micro sign, or writes it in Latin-1, which decodes to U+FFFD.
    Some(match unit.trim().to_lowercase().as_str() {
        "µm" | "μm" | "um" | "\\u00b5m" | "\\u03bcm" | "\u{fffd}m" => 1.0,
        "micron" | "microns" | "micrometer" | "micrometre" => 1.0,
        "nm" | "nanometer" | "nanometre" => 1e-3,
        "mm" | "millimeter" | "millimetre" => 1e3,
        "cm" => 1e4,
        "m" | "meter" | "metre" => 1e6,
        "in" | "inch" | "inches" => MICROMETRES_PER_INCH,
        _ => return None,
    })
}

/// Whether an mpp looks like a measurement, and not like a writer's default.
pub fn is_plausible(mpp: &[f64; 2]) -> bool {
    let is_default = |side: f64| {
        DEFAULT_DPI.iter().any(|dpi| (side * dpi / MICROMETRES_PER_INCH - 1.0).abs() < 0.002)
    };
    mpp.iter().all(|&side| side.is_normal() && side > 0.0 && side < MAX_MPP && !is_default(side))
}
