//! Reduces a mask to one channel if its labels were saved as grey RGB or in the red channel.

use tilecache_protocol::{ErrorKind, Result, Selection, pixel_label};

use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::{Patch, ReadOptions};

/// The longer side, in pixels, of the thumbnail on which a mask file is checked for colour.
const SAMPLED_SIDE: u32 = 512;

impl Client {
    /// Returns a one-channel version of an RGB mask whose pixels are all grey or pure red, and
    /// otherwise `None`. An in-memory mask is checked in full. A TIFF is only sampled, so a
    /// coloured pixel that the sample misses fails the read that reaches it.
    pub fn mask_with_one_channel(&self, mask: &Image) -> Result<Option<Image>> {
        let (channels, sample_type) = (mask.info().channels, mask.info().sample_type);
        if !mask.is_mask() || mask.has_selected_channels() || !(3..=4).contains(&channels) {
            return Ok(None);
        }
        let label = |pixel: &[u8], out: &mut Vec<u8>| {
            pixel_label(pixel, sample_type.bytes()).map(|label| out.extend(label))
        };
        if mask.labels().is_some() {
            return mask.map_runs(1, sample_type, label);
        }
        let labels =
            match self.open_selection(mask.location(), Selection::Labels(mask.numbers().own)) {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
                labels => mask.with_pixels_of(&labels?)?,
            };
        // With the image's mpp set to 1, a read's mpp is its downsample.
        let [width, height, _] = mask.levels()[0].size;
        let step = width.max(height).div_ceil(SAMPLED_SIDE);
        let whole = Patch::new(&labels.with_mpp(1.0)?, [0, 0]).mpp(step.into());
        match self.read(&whole, &ReadOptions::new([width.div_ceil(step), height.div_ceil(step)])) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            // Ignore damage here: the reads that reach it will report it.
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error),
            _ => Ok(Some(labels)),
        }
    }
}
