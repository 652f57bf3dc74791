//! Resizes a source region that is too large to hold in memory, such as a whole slide with no
//! pyramid, one band of rows at a time. The result is identical to resizing it in one piece.

use std::ops::Range;

use tilecache_protocol::Result;
use tilecache_transforms::{Pixels, RgbResizer, gather, grow_to};

use crate::geometry::plan::PatchPlan;
use crate::geometry::region::{Resize, SourceRegion};

/// A band is as many whole rows of tiles as fit in `BAND_BYTES`, and at least one. A row of tiles
/// larger than `MAX_BAND_BYTES` is split further.
const BAND_BYTES: usize = 16 << 20;
const MAX_BAND_BYTES: usize = 64 << 20;

/// Splits a source region's rows into bands that end on tile boundaries where possible.
fn split(region: &SourceRegion) -> impl Iterator<Item = Range<usize>> + use<> {
    let height = region.extent.shape[1];
    let top = region.extent.origin[1];
    let row_bytes = region.bytes() / height;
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

/// Resizes a plan's source region into `out`. `read` stitches one band, or returns false to stop.
pub fn resize<'a>(
    plan: &PatchPlan<'a>,
    out: &mut [u8],
    mut read: impl FnMut(SourceRegion<'a>, &mut [u8]) -> Result<bool>,
) -> Result<()> {
    let layout =
        |rows: &Range<usize>| plan.region.image.layout([plan.region.extent.shape[0], rows.len()]);
    let mut buffer = Vec::new();
    let mut read_rows = |rows: &Range<usize>, buffer: &mut Vec<u8>| {
        let mut band = SourceRegion { uncropped: None, ..plan.region };
        band.extent.origin[1] += rows.start as i64;
        band.extent.shape[1] = rows.len();
        read(band, grow_to(buffer, band.bytes())?)
    };
    if let Resize::Nearest(sampling) = plan.resize {
        let [columns, rows_used] = plan.nearest(sampling);
        let row_bytes = out.len() / rows_used.len();
        for band in split(&plan.region) {
            let [first, end] =
                [band.start, band.end].map(|at| rows_used.partition_point(|&row| row < at));
            if first == end {
                continue;
            }
            let band = rows_used[first]..rows_used[end - 1] + 1;
            if !read_rows(&band, &mut buffer)? {
                break;
            }
            let rows: Vec<_> = rows_used[first..end].iter().map(|row| row - band.start).collect();
            let out = &mut out[first * row_bytes..end * row_bytes];
            gather(Pixels::new(&buffer, layout(&band))?, &columns, &rows, &[], out);
        }
        return Ok(());
    }
    let Resize::Bilinear(sampling) = plan.resize else { return Ok(()) };
    let mut resizer = RgbResizer::default();
    resizer.start(&plan.bilinear(sampling))?;
    for band in split(&plan.region) {
        if !read_rows(&band, &mut buffer)? {
            break;
        }
        resizer.add(Pixels::new(&buffer, layout(&band))?, out)?;
    }
    Ok(())
}
