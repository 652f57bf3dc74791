//! Labels that were saved as RGB: as grey, or in the red channel alone.

use tilecache_protocol::{ErrorKind, Result, Selection, label_in};

use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::{Patch, ReadOptions};

/// A file is judged by a picture of this side.
const SAMPLED_SIDE: u32 = 512;

impl Client {
    /// The same mask with one channel, if it is RGB and its pixels are grey or pure red. A picture
    /// in memory is checked whole. A TIFF is sampled, and a coloured pixel fails the read that meets it.
    pub fn mask_with_one_channel(&self, mask: &Image) -> Result<Option<Image>> {
        let (channels, sample_type) = (mask.info().channels, mask.info().sample_type);
        if !mask.is_mask() || !(3..=4).contains(&channels) {
            return Ok(None);
        }
        let label = |pixel: &[u8], out: &mut Vec<u8>| {
            label_in(pixel, sample_type.bytes()).map(|label| out.extend(label))
        };
        if mask.labels().is_some() {
            return mask.map_runs(1, sample_type, label);
        }
        let labels =
            match self.open_selection(mask.location(), Selection::Labels(mask.numbers().own)) {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
                labels => mask.with_pixels_of(&labels?)?,
            };
        // With an mpp of 1, the mpp of a read is its downsample.
        let [width, height, _] = mask.levels()[0].size;
        let step = width.max(height).div_ceil(SAMPLED_SIDE);
        let whole = Patch::new(&labels.with_mpp(1.0)?, [0, 0]).mpp(step.into());
        match self.read(&whole, &ReadOptions::new([width.div_ceil(step), height.div_ceil(step)])) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            // Damage is reported by the reads that meet it.
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error),
            _ => Ok(Some(labels)),
        }
    }
}
