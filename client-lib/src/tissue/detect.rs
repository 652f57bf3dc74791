//! Finding a slide's tissue.

use tilecache_protocol::{Error, Result, SampleType};

use super::display::Display;
use super::mask::Tissue;
use super::stain;
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;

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
    /// Finds the tissue by Otsu's threshold on a thumbnail that fits (width, height).
    pub fn find_tissue(&self, slide: &Image, fit: [u32; 2]) -> Result<Detection> {
        let Thumbnail { pixels, size: [width, _], damage } = Thumbnail::read(self, slide, fit)?;
        let rgb = Display::new(slide.info(), &pixels).rgb(pixels);
        // Brightfield scans have 8 bits, and black in any other slide is a lack of fluorescence.
        let has_margins = slide.info().sample_type == SampleType::U8 && slide.info().channels <= 4;
        let flags = stain::tissue(&rgb, width, has_margins);
        Ok(Detection { tissue: Tissue::pack(&flags, width), damage })
    }
}
