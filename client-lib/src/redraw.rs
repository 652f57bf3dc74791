//! Aperio scanners leave out chunks of reduced levels where there is tissue. RGBA reads draw those
//! from the level below, as OpenSlide does.

use tilecache_protocol::{Level, Result};

use crate::Client;
use crate::colour::unpremultiplied;
use crate::connection::Connection;
use crate::read::{out_of_memory, sized};
use crate::region::{Extent, Region};

/// Levels further apart than this would take too much memory, and scanners write none.
const LARGEST_STEP: f64 = 16.0;

/// `pixels` and `opacity` hold the stitched region.
pub fn missing_chunks(
    client: &Client,
    connection: &mut Connection,
    region: Region,
    pixels: &mut [u8],
    opacity: &mut [u8],
) -> Result<()> {
    let (info, level) = (region.image.info(), region.level());
    if region.level == 0 || info.format != "aperio" || !info.is_rgb() || !opacity.contains(&0) {
        return Ok(());
    }
    let step = level.downsample / info.levels[region.level as usize - 1].downsample;
    if !(1.0..=LARGEST_STEP).contains(&step) {
        return Ok(());
    }
    let grid = Level {
        tile: [0, 1, 2].map(|axis| level.chunk[axis].min(level.tile[axis])),
        ..level.clone()
    };
    let index = |x: i64, y: i64| {
        let [left, top, _] = region.extent.origin;
        (y - top) as usize * region.extent.shape[0] + (x - left) as usize
    };
    let mut buffer = Vec::new();
    for piece in region.extent.pieces(&grid) {
        let at = |axis: usize, offset: u16| {
            i64::from(piece.position[axis] * grid.tile[axis]) + i64::from(offset)
        };
        let (xs, ys) = (
            at(0, piece.rect.left)..at(0, piece.rect.right),
            at(1, piece.rect.top)..at(1, piece.rect.bottom),
        );
        if opacity[index(xs.start, ys.start)] != 0 {
            continue;
        }
        let origin = [xs.start, ys.start, 0].map(|start| (start as f64 * step) as i64);
        let side =
            |axis: usize, end: i64| ((end as f64 * step).ceil() as i64 - origin[axis]) as usize;
        let extent = Extent { origin, shape: [side(0, xs.end), side(1, ys.end), 1] };
        let below = Region { level: region.level - 1, extent, ..region };
        let (colours, alphas) = sized(&mut buffer, 4 * extent.pixels())
            .ok_or_else(out_of_memory)?
            .split_at_mut(below.bytes());
        client.stitch_with_opacity(connection, below, colours, alphas)?;
        for (x, y) in ys.flat_map(|y| xs.clone().map(move |x| (x, y))) {
            let mut sum = [0.0; 4];
            for (row, height) in under(y, step, origin[1]) {
                for (column, width) in under(x, step, origin[0]) {
                    let at = row * extent.shape[0] + column;
                    let weight = width * height * f64::from(alphas[at]) / 255.0;
                    let values = [colours[3 * at], colours[3 * at + 1], colours[3 * at + 2], 255];
                    sum.iter_mut()
                        .zip(values)
                        .for_each(|(sum, value)| *sum += weight * f64::from(value));
                }
            }
            let mean = unpremultiplied(sum.map(|value| value.round() as u8));
            pixels[3 * index(x, y)..][..3].copy_from_slice(&mean[..3]);
            opacity[index(x, y)] = mean[3];
        }
    }
    Ok(())
}

/// The pixels below pixel `at`, counted from `origin`, each with its share.
fn under(at: i64, step: f64, origin: i64) -> impl Iterator<Item = (usize, f64)> {
    let (start, end) = (at as f64 * step, (at + 1) as f64 * step);
    (start as i64..end.ceil() as i64).map(move |pixel| {
        ((pixel - origin) as usize, (end.min((pixel + 1) as f64) - start.max(pixel as f64)) / step)
    })
}
