//! The entry points of tissue detection.

use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{Error, Result};

use super::cache::TissueCache;
use super::display::RgbConverter;
use super::mask::Tissue;
use super::segment::{self, Settings};
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;

/// Part of the key of cached tissue. Raise it when a change gives any slide another mask.
const DETECTION_VERSION: u32 = 2;
/// The most memory that detection needs for each pixel of the thumbnail.
const WORKING_BYTES_PER_PIXEL: usize = 24;
/// By default, specks and holes are smaller than this part of the thumbnail and `SMALL_AREA` µm².
const SMALL_FRACTION: f64 = 1.0 / 40_000.0;
const SMALL_AREA: f64 = 10_000.0;

/// Options for [`Client::find_tissue_with`]. A value of `None` is chosen automatically.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TissueOptions {
    /// Count pen ink as tissue.
    pub keep_ink: bool,
    /// Remove connected components of tissue that are smaller than this area, in µm².
    pub min_area: Option<f64>,
    /// Fill holes in the tissue up to this area, in µm².
    pub max_hole: Option<f64>,
    /// The chroma (highest minus lowest channel) above which a pixel is tissue, in grey levels. In
    /// a greyscale slide, the threshold applies to the difference from the background.
    pub threshold: Option<u8>,
}

/// The result of [`Client::find_tissue`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Detection {
    /// The tissue mask, at the size of the thumbnail.
    pub tissue: Tissue<'static>,
    /// The error, if part of the slide was unreadable. The unreadable part counts as background.
    pub damage: Option<Error>,
}

impl Client {
    /// Detects tissue by its colour, on a thumbnail no larger than `fit` (width, height).
    ///
    /// The result is cached on disk for this version of the file, unless part of it is unreadable.
    /// The variables `TILECACHE_TISSUE` and `TILECACHE_TISSUE_SIZE` set the folder and its limit.
    pub fn find_tissue(&self, slide: &Image, fit: [u32; 2]) -> Result<Detection> {
        self.find_tissue_with(slide, fit, &TissueOptions::default())
    }

    /// Like [`Self::find_tissue`], with options.
    pub fn find_tissue_with(
        &self,
        slide: &Image,
        fit: [u32; 2],
        options: &TissueOptions,
    ) -> Result<Detection> {
        for (name, area) in [("min_area", options.min_area), ("max_hole", options.max_hole)] {
            if area.is_some_and(|area| area.is_nan() || area < 0.0) {
                let message = format!("{name} is an area in µm², and cannot be negative");
                return Err(Error::invalid(message));
            }
            if area.is_some_and(|area| area > 0.0) && slide.mpp().is_none() {
                return Err(slide.invalid(format_args!(
                    "{name} is in µm², and the file gives no mpp: supply it, as in `open(path, mpp=0.25)`"
                )));
            }
        }
        // Stains are told from glass by all their colours, whichever of them a model is given.
        if slide.has_selected_channels() && slide.stored().colouring.is_colour() {
            return self.find_tissue_with(&slide.with_all_channels()?, fit, options);
        }
        // A mask's pixels depend on more than its file.
        let Some(cache) = TissueCache::from_env()?.filter(|_| !slide.is_mask()) else {
            return self.detect(slide, fit, options);
        };
        let version = self.file_version(slide)?;
        let TissueOptions { keep_ink, min_area, max_hole, threshold } = options;
        let description = (
            (DETECTION_VERSION, env!("CARGO_PKG_VERSION")),
            (version, slide.descriptor().selection, slide.mpp(), slide.info()),
            &slide.descriptor().channels,
            (fit, keep_ink, min_area, max_hole, threshold),
        );
        let entry = cache.entry(&postcard::to_stdvec(&description).expect("plain data serialises"));
        let cached = || entry.read().map(|tissue| Detection { tissue, damage: None });
        if let Some(found) = cached() {
            return Ok(found);
        }
        let Some(writer) = entry.lock()? else { return self.detect(slide, fit, options) };
        if let Some(found) = cached() {
            return Ok(found);
        }
        let found = self.detect(slide, fit, options)?;
        if found.damage.is_none() && self.file_version(slide).is_ok_and(|now| now == version) {
            writer.write(&found.tissue);
        }
        Ok(found)
    }

    fn detect(&self, slide: &Image, fit: [u32; 2], options: &TissueOptions) -> Result<Detection> {
        let Thumbnail { pixels, size: [width, height], damage } =
            Thumbnail::read(self, slide, 0, fit)?;
        ensure_room(width * height * WORKING_BYTES_PER_PIXEL)?;
        let converter = RgbConverter::new(slide, &pixels);
        let rgb = converter.convert(pixels);
        let [across, down, _] = slide.levels()[0].size.map(f64::from);
        let count = (width * height) as f64;
        let pixel_area =
            slide.mpp().map_or(f64::MIN_POSITIVE, |[x, y]| x * y * across * down / count);
        let small = (SMALL_FRACTION * count).min(SMALL_AREA / pixel_area);
        let settings = Settings {
            keep_ink: options.keep_ink,
            min_pixels: options.min_area.map_or(small, |area| area / pixel_area),
            max_hole_pixels: options.max_hole.map_or(small, |area| area / pixel_area),
            threshold: options.threshold,
            is_fluorescence: converter.is_fluorescence,
        };
        let tissue = Tissue::pack(&segment::segment(&rgb, width, &settings), width);
        Ok(Detection { tissue, damage })
    }
}
