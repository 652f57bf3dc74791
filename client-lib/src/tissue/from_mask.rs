//! Converts a label mask to a tissue mask.

use tilecache_protocol::allocation::ensure_room;
use tilecache_protocol::{ImageInfo, Result};
use tilecache_transforms::sample;

use super::mask::Tissue;
use super::thumbnail::Thumbnail;
use crate::api::client::Client;
use crate::geometry::image::Image;
use crate::labels::Labels;

/// A run-length mask with at most this many pixels is converted at its full resolution.
const MAX_EXACT_PIXELS: u64 = 1 << 26;

/// Returns 1 if any of a pixel's first three channels is non-zero. A fourth channel is alpha.
fn is_tissue(info: &ImageInfo, pixel: &[u8]) -> u8 {
    sample::values(info.sample_type, pixel).take(3).any(|value| value != 0.0).into()
}

impl Client {
    /// Treats the non-zero pixels of a label mask as tissue. A mask made from up to 2^26 pixels in
    /// memory keeps its resolution if it covers the whole slide. Any other mask is downscaled to at
    /// most `fit` (width, height).
    pub fn tissue_from_mask(&self, mask: &Image, fit: [u32; 2]) -> Result<Tissue<'static>> {
        let info = mask.info();
        let [width, height, _] = info.levels[0].size;
        if let Some(Labels::Runs(runs)) = mask.labels()
            && mask.spans_slide()
            && u64::from(width) * u64::from(height) <= MAX_EXACT_PIXELS
        {
            ensure_room(2 * width as usize * height as usize)?;
            let mut flags = vec![0; width as usize * height as usize];
            for (runs, row) in runs.by_row().zip(flags.chunks_exact_mut(width as usize)) {
                let mut start = 0;
                for (end, pixel) in runs {
                    row.get_mut(start..end).unwrap_or_default().fill(is_tissue(info, pixel));
                    start = end;
                }
            }
            return Ok(Tissue::pack(&flags, width as usize));
        }
        let Thumbnail { pixels, size: [width, _], damage } = Thumbnail::read(self, mask, 0, fit)?;
        damage.map_or(Ok(()), Err)?;
        ensure_room(2 * pixels.len() / info.pixel_bytes())?;
        let flags = match info.pixel_bytes() {
            1 => Vec::from_iter(pixels.into_iter().map(|label| u8::from(label != 0))),
            bytes => pixels.chunks_exact(bytes).map(|pixel| is_tissue(info, pixel)).collect(),
        };
        Ok(Tissue::pack(&flags, width))
    }
}
