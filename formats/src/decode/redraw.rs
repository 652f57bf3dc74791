//! Rebuilds chunks from a finer level by area averaging (a box filter). Pixels that are missing
//! from the finest level stay transparent, so a redrawn chunk can have holes.

use tilecache_storage::FetchedExtent;

use super::chunks;
use super::target::{Target, Workspace};
use crate::read_plan::{Canvas, PopAction, ReadProgress, RedrawPlan, RedrawStep};
use crate::{Region, Result, limits};

pub fn run(
    redraw: &RedrawPlan,
    mut fetched: &[FetchedExtent],
    progress: &mut ReadProgress,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    let count = redraw.channels + 1;
    let pixel_bytes = target.pixel_bytes;
    let canvases = &mut progress.canvases;
    for step in &redraw.steps {
        match step {
            RedrawStep::Blank(region) => {
                canvases.push(Canvas { region: *region, values: Vec::new() })
            }
            RedrawStep::Stored(region, stored) => {
                let mut values = transparent(region, count)?;
                let mut pixels = vec![0; region.pixels() * pixel_bytes];
                let mut chunk_target = Target::new(&mut pixels, *region, pixel_bytes);
                chunks::decode(stored, fetched, workspace, &mut chunk_target)?;
                fetched = &fetched[stored.streams.len()..];
                for (pixel, values) in pixels.chunks(pixel_bytes).zip(values.chunks_mut(count)) {
                    read_pixel(pixel, values);
                }
                canvases.push(Canvas { region: *region, values });
            }
            RedrawStep::Pop(PopAction::Shrink(downscale)) => {
                if let Some(finer) = canvases.pop().filter(|finer| !finer.values.is_empty())
                    && let Some(sum) = canvases.last_mut()
                {
                    allocate(sum, count)?;
                    add_downscaled(&finer, *downscale, count, sum);
                }
            }
            RedrawStep::Pop(PopAction::Write(cell)) => {
                let Some(mut canvas) = canvases.pop() else { continue };
                allocate(&mut canvas, count)?;
                if !write(&canvas, redraw, target) && !redraw.wants_alpha {
                    progress.translucent.push(*cell);
                }
            }
        }
    }
    Ok(())
}

fn transparent(region: &Region, count: usize) -> Result<Vec<f32>> {
    let values = region.pixels() * count;
    limits::check("a redrawn chunk's size in bytes", 4 * values as u64, limits::MAX_REDRAWN_BYTES)?;
    Ok(vec![0.0; values])
}

fn allocate(canvas: &mut Canvas, count: usize) -> Result<()> {
    if canvas.values.is_empty() {
        canvas.values = transparent(&canvas.region, count)?;
    }
    Ok(())
}

/// Writes a canvas to the target, and returns whether it is fully opaque.
fn write(canvas: &Canvas, redraw: &RedrawPlan, target: &mut Target) -> bool {
    let pixel_bytes = target.pixel_bytes;
    let mut window = target.window(&canvas.region);
    let pixels = window.each_row().flat_map(|row| row.chunks_exact_mut(pixel_bytes));
    let mut is_opaque = true;
    for (values, pixel) in canvas.values.chunks_exact(redraw.channels + 1).zip(pixels) {
        let alpha = write_pixel(values, pixel);
        is_opaque &= alpha == u8::MAX;
        if redraw.wants_alpha {
            pixel.fill(alpha);
        }
    }
    is_opaque
}

/// Lists the overlaps of fine pixels in `from` with coarse pixels in `to`, along one axis. Each is
/// (index in `from`, index in `to`, fraction of the coarse pixel that is covered).
fn overlaps(from: &Region, to: &Region, axis: usize, downscale: f64) -> Vec<(usize, usize, f32)> {
    let mut found = Vec::new();
    for (target, at) in (to.start[axis]..to.end[axis]).enumerate() {
        let start = f64::from(at) * downscale;
        let end = start + downscale;
        for pixel in (start as u32).max(from.start[axis])..(end.ceil() as u32).min(from.end[axis]) {
            let length = end.min(f64::from(pixel + 1)) - start.max(pixel.into());
            found.push(((pixel - from.start[axis]) as usize, target, (length / downscale) as f32));
        }
    }
    found
}

/// Downscales `finer` and adds it to `sum`. Each pixel has `count` values, including alpha.
fn add_downscaled(finer: &Canvas, downscale: f64, count: usize, sum: &mut Canvas) {
    let [columns, rows] = [0, 1].map(|axis| overlaps(&finer.region, &sum.region, axis, downscale));
    for (source_row, target_row, height) in rows {
        let source = &finer.values[source_row * finer.region.shape()[0] * count..];
        let target = &mut sum.values[target_row * sum.region.shape()[0] * count..];
        for &(from, to, width) in &columns {
            let totals = &mut target[to * count..][..count];
            for (total, value) in totals.iter_mut().zip(&source[from * count..]) {
                *total += value * width * height;
            }
        }
    }
}

/// Converts a stored pixel to opaque canvas values.
fn read_pixel(pixel: &[u8], values: &mut [f32]) {
    let channels = values.len() - 1;
    for (value, sample) in values.iter_mut().zip(pixel.chunks(pixel.len() / channels)) {
        *value = match *sample {
            [first, second] => u16::from_ne_bytes([first, second]).into(),
            _ => sample[0].into(),
        };
    }
    values[channels] = 1.0;
}

/// Converts canvas values to a stored pixel, and returns its alpha. To match OpenSlide, samples and
/// alpha are both rounded before unpremultiplying.
fn write_pixel(values: &[f32], pixel: &mut [u8]) -> u8 {
    let channels = values.len() - 1;
    let alpha = (255.0 * values[channels]).round() as u8;
    let sample_bytes = pixel.len() / channels;
    for (value, sample) in values.iter().zip(pixel.chunks_mut(sample_bytes)) {
        let straight = (255 * value.round() as u32).checked_div(alpha.into()).unwrap_or(0);
        match sample {
            [byte] => *byte = straight.min(u8::MAX.into()) as u8,
            _ => sample.copy_from_slice(&(straight.min(u16::MAX.into()) as u16).to_ne_bytes()),
        }
    }
    alpha
}
