//! Micrometres per pixel.

use super::directory::{Directory, Tag};
use crate::Blob;

const INCH: f64 = 25_400.0;
/// No slide is this coarse. The defaults of 72 and 96 dpi, and of one pixel a unit, all are.
const COARSEST: f64 = 260.0;
/// Other resolutions that picture editors write when they know none, in dots per inch.
const DEFAULT_DPI: [f64; 10] = [100., 120., 144., 150., 180., 200., 240., 300., 400., 600.];

/// What the resolution tags say.
pub fn from_tags(file: &Blob, directory: &Directory) -> Option<[f64; 2]> {
    let unit = match directory.integer_or(file, Tag::ResolutionUnit, 2).ok()? {
        2 => INCH,
        3 => 10_000.0,
        _ => return None,
    };
    in_units(file, directory, [unit; 2])
}

/// What they say, if they count the pixels in so many micrometres along x and y.
pub fn in_units(file: &Blob, directory: &Directory, units: [f64; 2]) -> Option<[f64; 2]> {
    let x = units[0] / directory.real(file, Tag::XResolution)?;
    let y = units[1] / directory.real(file, Tag::YResolution)?;
    Some([x, y])
}

/// The micrometres in a unit of length, as OME and ImageJ spell it.
pub fn micrometres_in(unit: &str) -> Option<f64> {
    // ImageJ escapes the micro sign, or writes it in Latin-1, which is no UTF-8.
    Some(match unit.trim().to_lowercase().as_str() {
        "µm" | "μm" | "um" | "\\u00b5m" | "\\u03bcm" | "\u{fffd}m" => 1.0,
        "micron" | "microns" | "micrometer" | "micrometre" => 1.0,
        "nm" | "nanometer" | "nanometre" => 1e-3,
        "mm" | "millimeter" | "millimetre" => 1e3,
        "cm" => 1e4,
        "m" | "meter" | "metre" => 1e6,
        "in" | "inch" | "inches" => INCH,
        _ => return None,
    })
}

/// Whether it is a measurement, and no placeholder.
pub fn is_real(mpp: &[f64; 2]) -> bool {
    let is_default =
        |side: f64| DEFAULT_DPI.iter().any(|dpi| (side * dpi / INCH - 1.0).abs() < 0.002);
    mpp.iter().all(|&side| side.is_normal() && side > 0.0 && side < COARSEST && !is_default(side))
}
