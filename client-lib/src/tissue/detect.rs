//! Finding a slide's tissue.

use tilecache_protocol::{Error, Result, SampleType};

use super::display::Display;
use super::mask::Tissue;
use super::stain::{self, Settings};
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;

/// By default, specks and holes go up to this share of the thumbnail, and up to this area in µm².
const SMALL_SHARE: f64 = 1.0 / 40_000.0;
const SMALL_AREA: f64 = 10_000.0;

/// The controls of [`Client::find_tissue_with`]. `None` is automatic.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TissueOptions {
    /// Count pen ink as tissue.
    pub keep_ink: bool,
    /// Smaller pieces are dropped. In µm².
    pub min_area: Option<f64>,
    /// Holes up to this size are filled. In µm².
    pub max_hole: Option<f64>,
    /// Tissue has more colour than this, in grey levels. In a slide with no colour, it differs
    /// from the background by more than this.
    pub threshold: Option<u8>,
}

/// What [`Client::find_tissue`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Detection {
    /// It has the size of the thumbnail.
    pub tissue: Tissue<'static>,
    /// Why a part of the slide could not be read. That part counts as glass.
    pub damage: Option<Error>,
}

impl Client {
    /// Finds the tissue by its colour, on a thumbnail that fits (width, height).
    pub fn find_tissue(&self, slide: &Image, fit: [u32; 2]) -> Result<Detection> {
        self.find_tissue_with(slide, fit, &TissueOptions::default())
    }

    /// Finds the tissue, with options.
    pub fn find_tissue_with(
        &self,
        slide: &Image,
        fit: [u32; 2],
        options: &TissueOptions,
    ) -> Result<Detection> {
        for (name, area) in [("min_area", options.min_area), ("max_hole", options.max_hole)] {
            if area.is_some_and(|area| area.is_nan() || area < 0.0) {
                return Err(Error::invalid(format!(
                    "{name} is an area in µm², and cannot be negative"
                )));
            }
            if area.is_some_and(|area| area > 0.0) && slide.mpp().is_none() {
                return Err(slide.invalid(format_args!(
                    "{name} is in µm², and the file gives no mpp: supply it, as in `open(path, mpp=0.25)`"
                )));
            }
        }
        let Thumbnail { pixels, size: [width, height], damage } =
            Thumbnail::read(self, slide, fit)?;
        let rgb = Display::new(slide.info(), &pixels).rgb(pixels);
        let [across, down, _] = slide.levels()[0].size.map(f64::from);
        let count = (width * height) as f64;
        let pixel_area =
            slide.mpp().map_or(f64::MIN_POSITIVE, |[x, y]| x * y * across * down / count);
        let small = (SMALL_SHARE * count).min(SMALL_AREA / pixel_area);
        let settings = Settings {
            keep_ink: options.keep_ink,
            min_pixels: options.min_area.map_or(small, |area| area / pixel_area),
            max_hole_pixels: options.max_hole.map_or(small, |area| area / pixel_area),
            threshold: options.threshold,
            // Brightfield scans have 8 bits, and black in any other slide is a lack of fluorescence.
            has_margins: slide.info().sample_type == SampleType::U8 && slide.info().channels <= 4,
        };
        Ok(Detection {
            tissue: Tissue::pack(&stain::tissue(&rgb, width, &settings), width),
            damage,
        })
    }
}
