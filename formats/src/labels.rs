//! Reads an RGB mask as one channel of labels: see [`Selection::Labels`](crate::Selection::Labels).

use tilecache_protocol::pixel_label;

use crate::error::unsupported;
use crate::{Colouring, Description, Result};

/// Rewrites the description of an RGB image as that of a one-channel label image.
pub fn describe(description: &mut Description) -> Result<()> {
    let Description { info, costs, .. } = description;
    // Other formats may need several read plans for a region, and `Source::decode` does not keep
    // the RGB buffer between plans.
    let has_one_plan = matches!(&*info.format, "generic-tiff" | "ome-tiff" | "ome-zarr");
    if !info.colouring.is_colour() || !has_one_plan || info.opacity || info.channels > 4 {
        return Err(unsupported!(
            "it is not an RGB TIFF or Zarr, so its channels cannot be merged"
        ));
    }
    let channels = info.channels as f32;
    for cost in costs {
        cost.stored_ratio *= channels;
        cost.working_ratio = (cost.working_ratio + 1.0) * channels;
    }
    info.channels = 1;
    info.colouring = Colouring::Grey;
    Ok(())
}

pub fn extract(stored: &[u8], labels: &mut [u8], sample_bytes: usize) -> Result<()> {
    let pixels = stored.chunks_exact(stored.len() / labels.len() * sample_bytes);
    for (pixel, label) in pixels.zip(labels.chunks_exact_mut(sample_bytes)) {
        label.copy_from_slice(pixel_label(pixel, sample_bytes).ok_or_else(|| {
            unsupported!(
                "the mask is read as one channel, but some of its pixels are neither grey nor red: to keep its colours, open it with `tilecache.open(path, mask_of=slide)`"
            )
        })?);
    }
    Ok(())
}
