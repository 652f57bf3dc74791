//! Resizes a cutout that is too large to hold, such as all of a slide with no pyramid, a band of
//! rows at a time. The pixels are those of a resize in one piece.

use std::ops::Range;

use tilecache_protocol::Result;

use super::bilinear::Resizer;
use super::buffer::sized;
use super::resample;
use super::triangle::Triangle;
use crate::geometry::cutout::{Cutout, Resize};
use crate::geometry::plan::Plan;

/// A band is as many rows of tiles as fit the first size. One row of tiles may take the second.
const BAND_BYTES: usize = 16 << 20;
const MOST_BAND_BYTES: usize = 64 << 20;

/// A cutout's rows, split where tiles end.
fn split(cutout: &Cutout) -> impl Iterator<Item = Range<usize>> + use<> {
    let height = cutout.extent.shape[1];
    let top = cutout.extent.origin[1];
    let row_bytes = cutout.bytes() / height;
    let tile = cutout.level().tile[1] as usize;
    let rows = (BAND_BYTES / row_bytes / tile).max(1) * tile;
    let most = (MOST_BAND_BYTES / row_bytes).max(1);
    let mut start = 0;
    std::iter::from_fn(move || {
        let to_next_edge = rows - (top + start as i64).rem_euclid(rows as i64) as usize;
        let band = start..height.min(start + to_next_edge.min(most));
        start = band.end;
        (!band.is_empty()).then_some(band)
    })
}

/// `read` stitches a band, and returns false to give up.
pub fn resize<'a>(
    plan: &Plan<'a>,
    out: &mut [u8],
    to: [usize; 2],
    mut read: impl FnMut(Cutout<'a>, &mut [u8]) -> Result<bool>,
) -> Result<()> {
    let [width, height, _] = plan.cutout.extent.shape;
    let mut buffer = Vec::new();
    let mut read_rows = |rows: &Range<usize>, buffer: &mut Vec<u8>| {
        let mut band = plan.cutout;
        band.extent.origin[1] += rows.start as i64;
        band.extent.shape[1] = rows.len();
        read(band, sized(buffer, band.bytes())?)
    };
    if let Resize::Nearest(sampling) = plan.resize {
        let picks: Vec<usize> = (0..to[1]).map(|y| sampling.pick(1, y, height)).collect();
        let row_bytes = out.len() / to[1];
        for band in split(&plan.cutout) {
            let [first, end] =
                [band.start, band.end].map(|at| picks.partition_point(|&row| row < at));
            if first == end {
                continue;
            }
            if !read_rows(&(picks[first]..picks[end - 1] + 1), &mut buffer)? {
                break;
            }
            let rows = &mut out[first * row_bytes..end * row_bytes];
            let row = |y: usize| picks[first + y] - picks[first];
            resample::nearest(&buffer, width, rows, [to[0], end - first], sampling, row);
        }
        return Ok(());
    }
    let Resize::Bilinear(sampling) = plan.resize else { return Ok(()) };
    let mut resizer = Resizer::default();
    resizer.start(Triangle::both([width, height], to, sampling))?;
    for band in split(&plan.cutout) {
        if !read_rows(&band, &mut buffer)? {
            break;
        }
        resizer.add(&buffer[..width * band.len() * 3], out)?;
    }
    Ok(())
}
