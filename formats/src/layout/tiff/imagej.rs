//! ImageJ's ImageDescription: `key=value` lines that give a stack's axes and unit of length.

use super::axes::Axes;
use super::resolution;
use crate::layout::ifd::{Ifd, Tag, Tiff};
use crate::{Blob, Result};

pub struct ImageJ(String);

impl ImageJ {
    pub fn read(tiff: &Tiff) -> Result<Option<Self>> {
        let start = tiff.first().text_prefix(tiff.file, Tag::ImageDescription);
        if !start.starts_with("ImageJ=") && !start.starts_with("SCIFIO=") {
            return Ok(None);
        }
        Ok(tiff.first().text(tiff.file, Tag::ImageDescription)?.map(Self))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim()))
    }

    fn count(&self, key: &str) -> u64 {
        self.text(key).and_then(|text| text.parse().ok()).unwrap_or(1u32).max(1).into()
    }

    pub fn pages(&self) -> u64 {
        self.count("images")
    }

    /// The page index of each channel of each plane, where plane numbers are `z + t * slices`, and
    /// the number of planes. `None` if the axes do not describe exactly `pages` pages.
    pub fn order(&self, pages: usize) -> Option<(Vec<usize>, usize)> {
        let sizes = ["channels", "slices", "frames"].map(|key| self.count(key) as usize);
        if sizes.into_iter().try_fold(1, usize::checked_mul) != Some(pages) {
            return None;
        }
        let axes = Axes::new(sizes, &self.text("order").unwrap_or("czt").to_uppercase())?;
        Some((axes.positions().map(|position| axes.index(position)).collect(), axes.planes()))
    }

    pub fn mpp(&self, file: &Blob, ifd: &Ifd) -> Option<[f64; 2]> {
        let x = self.text("unit")?;
        let y = self.text("yunit").unwrap_or(x);
        let units = [resolution::micrometres_per(x)?, resolution::micrometres_per(y)?];
        resolution::in_units(file, ifd, units)
    }
}
