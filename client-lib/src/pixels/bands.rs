//! Writes a patch whose source regions are too large to hold in memory, such as a whole slide with
//! no pyramid, one band of rows at a time. The result is identical to writing it in one piece.

use std::ops::Range;

use tilecache_protocol::Result;
use tilecache_transforms::{Layout, Pixels, Resizer, gather, grow_to};

use super::assemble::{Stitched, is_stitched_as};
use crate::geometry::plan::PatchPlan;
use crate::geometry::region::Resize;

/// A band is as many whole rows of tiles as fit in `BAND_BYTES`, and at least one. A row of tiles
/// larger than `MAX_BAND_BYTES` is split further.
const BAND_BYTES: usize = 16 << 20;
const MAX_BAND_BYTES: usize = 64 << 20;

/// Splits a source region's rows into bands that end on tile boundaries where possible.
fn split(plan: &PatchPlan) -> impl Iterator<Item = Range<usize>> + use<> {
    let region = &plan.region;
    let height = region.extent.shape[1];
    let top = region.extent.origin[1];
    let row_bytes = plan.stitched_bytes() / height;
    let tile = region.level().tile[1] as usize;
    let rows = (BAND_BYTES / row_bytes / tile).max(1) * tile;
    let max_rows = (MAX_BAND_BYTES / row_bytes).max(1);
    let mut start = 0;
    std::iter::from_fn(move || {
        let to_next_edge = rows - (top + start as i64).rem_euclid(rows as i64) as usize;
        let band = start..height.min(start + to_next_edge.min(max_rows));
        start = band.end;
        (!band.is_empty()).then_some(band)
    })
}

/// Writes a plan's patch to `out`, with its channels last unless [`PatchPlan::resizes_planes`].
/// `stitch` stitches the source regions of one band, or returns false to stop.
pub fn write<'a>(
    plan: &PatchPlan<'a>,
    out: &mut [u8],
    mut stitch: impl FnMut(PatchPlan<'a>, &mut [u8]) -> Result<bool>,
) -> Result<()> {
    let (image, width) = (plan.region.image, plan.region.extent.shape[0]);
    let (mut buffer, mut assembled) = (Vec::new(), Vec::new());
    // Stitches some rows of a plan, and passes them to `consume`.
    let mut read = |plan: &PatchPlan<'a>, rows: &Range<usize>, consume: &mut Consumer| {
        let mut band = *plan;
        band.region.uncropped = None;
        band.region.extent.origin[1] += rows.start as i64;
        band.region.extent.shape[1] = rows.len();
        let bytes = grow_to(&mut buffer, band.stitched_bytes())?;
        match stitch(band, bytes)? {
            true => consume(Stitched { image, bytes, size: [width, rows.len()] }).map(|()| true),
            false => Ok(false),
        }
    };
    let row_bytes = out.len() / plan.window.size[1];
    match plan.resize {
        Resize::None => {
            for band in split(plan) {
                let out = &mut out[band.start * row_bytes..band.end * row_bytes];
                if !read(plan, &band, &mut |rows| rows.write(false, out))? {
                    break;
                }
            }
        }
        Resize::Nearest(sampling) => {
            let [columns, rows_used] = plan.nearest(sampling);
            for band in split(plan) {
                let [first, end] =
                    [band.start, band.end].map(|at| rows_used.partition_point(|&row| row < at));
                if first == end {
                    continue;
                }
                let band = rows_used[first]..rows_used[end - 1] + 1;
                let rows = Vec::from_iter(rows_used[first..end].iter().map(|row| row - band.start));
                let out = &mut out[first * row_bytes..end * row_bytes];
                let mut pick = |stitched: Stitched| {
                    let pixels = stitched.pixels(false, &mut assembled);
                    pixels.map(|pixels| gather(pixels, &columns, &rows, &[], out))
                };
                if !read(plan, &band, &mut pick)? {
                    break;
                }
            }
        }
        Resize::Bilinear(sampling) => {
            // Bands of one channel are taller, so that fewer of them need each tile.
            let is_by_channel = plan.resizes_planes() && is_stitched_as(image, true);
            let parts = if is_by_channel { plan.planes as usize } else { 1 };
            let layout = |size| Layout { channels: 1, ..image.layout(size) };
            let mut resizer = Resizer::default();
            for (nth, out) in out.chunks_exact_mut(out.len() / parts).enumerate() {
                let part = if is_by_channel { plan.only_group(nth) } else { *plan };
                resizer.start(&plan.bilinear(sampling), image.layout(plan.window.size))?;
                let mut add = |rows: Stitched| match is_by_channel {
                    true => resizer.add(Pixels::new(rows.bytes, layout(rows.size))?, out),
                    false => resizer.add(rows.pixels(plan.resizes_planes(), &mut assembled)?, out),
                };
                for band in split(&part) {
                    if !read(&part, &band, &mut add)? {
                        return Ok(());
                    }
                }
            }
        }
    }
    Ok(())
}

type Consumer<'a> = dyn FnMut(Stitched) -> Result<()> + 'a;
