//! Blends parts of RGB chunks that overlap or lie between pixels, as OpenSlide was measured to.
//!
//! A part is resampled twice: out of its chunk with 7-bit weights, and into its place with 16-bit
//! ones. Parts are added from the top down, and each fills only what those above left transparent.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;
use tilecache_protocol::rgba::{add_saturating, unpremultiplied};
use tilecache_storage::FetchedExtent;

use super::chunks::decode_stream;
use super::target::{Target, Workspace};
use crate::codec::StridedRows;
use crate::read_plan::{CompositePlan, PlacedPart, ReadProgress};
use crate::{Region, Result};

/// Writes a plan's colours or alpha to the target, and notes which chunks are not opaque.
pub fn decode(
    plan: &CompositePlan,
    fetched: &[FetchedExtent],
    progress: &mut ReadProgress,
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<()> {
    let alphas = paint(plan, fetched, workspace, target)?;
    if plan.wants_alpha {
        let pixels = target.bytes().as_chunks_mut::<3>().0.iter_mut();
        pixels.zip(alphas).for_each(|(pixel, alpha)| *pixel = [alpha; 3]);
        return Ok(());
    }
    let region = target.region;
    for cell in region.cells(plan.chunk) {
        let part = region.clip_to_cell(cell, plan.chunk);
        let [width, height, _] = part.shape();
        let rows = alphas[region.offset_of(part.start, 1)..].chunks(region.shape()[0]).take(height);
        let bits = |(all, any): (u8, u8), alpha: &u8| (all & alpha, any | alpha);
        match rows.fold((u8::MAX, 0), |so_far, row| row[..width].iter().fold(so_far, bits)) {
            (u8::MAX, _) => {}
            (_, 0) => progress.missing.push(cell),
            _ => progress.translucent.push(cell),
        }
    }
    Ok(())
}

/// Writes straight RGB to the target, and returns each pixel's alpha.
pub fn paint(
    plan: &CompositePlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
) -> Result<Vec<u8>> {
    let mut alphas = vec![0; target.region.pixels()];
    let is_one_each = plan.parts.len() == plan.chunks.len();
    if is_one_each && plan.parts.iter().all(|part| part.axes.iter().all(|axis| axis.is_whole())) {
        copy_parts(plan, fetched, workspace, target, &mut alphas)?;
    } else {
        blend_parts(plan, fetched, workspace, target, &mut alphas)?;
    }
    Ok(alphas)
}

/// Decodes parts that lie on whole pixels straight into the target, from the bottom up.
fn copy_parts(
    plan: &CompositePlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
    alphas: &mut [u8],
) -> Result<()> {
    let whole = target.region;
    let shape = whole.shape();
    let place = |part: &PlacedPart| [0, 1].map(|axis| part.axes[axis].target_pixels(shape[axis]));
    for [columns, rows] in plan.parts.iter().map(place) {
        rows.for_each(|y| alphas[y * shape[0]..][columns.clone()].fill(u8::MAX));
    }
    if alphas.contains(&0) {
        target.bytes().fill(0);
    }
    for part in plan.parts.iter().rev().filter(|_| !plan.wants_alpha) {
        let mut covered = whole;
        for (axis, pixels) in place(part).into_iter().enumerate() {
            covered.start[axis] = whole.start[axis] + pixels.start as u32;
            covered.end[axis] = whole.start[axis] + pixels.end as u32;
        }
        let out = target.window(&covered);
        decode_stream(&plan.chunks[part.chunk], &fetched[part.chunk], &[], workspace, out)?;
    }
    Ok(())
}

/// RGB pixels of a rectangle, with a spare black row and column so that resampling needs no checks.
struct Raster {
    origin: [usize; 2],
    pitch: usize,
    bytes: Vec<u8>,
}

impl Raster {
    fn black([columns, rows]: &[Range<usize>; 2]) -> Self {
        let pitch = 3 * (columns.len() + 1);
        Self {
            origin: [columns.start, rows.start],
            pitch,
            bytes: vec![0; pitch * (rows.len() + 1)],
        }
    }

    /// The bytes from pixel (`x`, `y`) onwards.
    fn from(&self, x: usize, y: usize) -> &[u8] {
        &self.bytes[(y - self.origin[1]) * self.pitch + 3 * (x - self.origin[0])..]
    }

    fn rows(&mut self) -> StridedRows<'_> {
        let (pitch, rows) = (self.pitch, self.bytes.len() / self.pitch - 1);
        StridedRows { bytes: &mut self.bytes, pitch, row_bytes: pitch - 3, rows }
    }

    /// Resamples one row from pixel (`x`, `y`) onwards. The four `weights` add up to about 2^24.
    fn resample_row(&self, level: Level, x: usize, y: usize, weights: [u32; 4], out: &mut [u8]) {
        let (upper, lower) = (self.from(x, y), self.from(x, y + 1));
        dispatch!(level, simd => interpolate(simd, upper, lower, weights, out));
    }
}

#[simd]
fn interpolate<S: Simd>(_simd: S, upper: &[u8], lower: &[u8], weights: [u32; 4], out: &mut [u8]) {
    let taps = [upper, &upper[3..], lower, &lower[3..]].map(|row| &row[..out.len()]);
    for (at, sample) in out.iter_mut().enumerate() {
        let weighted = |tap: usize| u32::from(taps[tap][at]) * weights[tap];
        *sample = ((weighted(0) + weighted(1) + weighted(2) + weighted(3)) >> 24) as u8;
    }
}

/// The weights of four neighbouring pixels, from those of the right and of the lower ones.
fn bilinear([right, down]: [f32; 2]) -> [f32; 4] {
    [(1.0 - right) * (1.0 - down), right * (1.0 - down), (1.0 - right) * down, right * down]
}

fn blend_parts(
    plan: &CompositePlan,
    fetched: &[FetchedExtent],
    workspace: &mut Workspace,
    target: &mut Target,
    alphas: &mut [u8],
) -> Result<()> {
    let mut chunks = Vec::with_capacity(plan.chunks.len());
    for (number, stream) in plan.chunks.iter().enumerate() {
        let Region { start, end, .. } = stream.region;
        let mut raster =
            Raster::black(&[0, 1].map(|axis| start[axis] as usize..end[axis] as usize));
        if !plan.wants_alpha {
            decode_stream(stream, &fetched[number], &[], workspace, raster.rows())?;
        }
        chunks.push(raster);
    }
    let [width, height, _] = target.region.shape();
    let colours = target.bytes().as_chunks_mut().0;
    colours.fill([0; 3]);
    let mut canvas = Canvas { size: [width, height], colours, alphas, level: Level::new() };
    for part in &plan.parts {
        canvas.add(part, &chunks[part.chunk]);
    }
    for (colour, &alpha) in canvas.colours.iter_mut().zip(&*canvas.alphas) {
        if alpha != u8::MAX {
            let [red, green, blue, _] = unpremultiplied([colour[0], colour[1], colour[2], alpha]);
            *colour = [red, green, blue];
        }
    }
    Ok(())
}

/// Premultiplied pixels, to which parts are added from the top down.
struct Canvas<'a> {
    size: [usize; 2],
    colours: &'a mut [[u8; 3]],
    alphas: &'a mut [u8],
    level: Level,
}

impl Canvas<'_> {
    fn add(&mut self, part: &PlacedPart, chunk: &Raster) {
        let [across, down] = &part.axes;
        let cut_out;
        let (raster, [left, top]) = if across.source_weight == 0 && down.source_weight == 0 {
            (chunk, [across.source, down.source])
        } else {
            cut_out = self.cut_out(part, chunk);
            (&cut_out, [0; 2])
        };
        let pixel = |x: i64, y: i64| match across.coverage(x) * down.coverage(y) {
            0 => [0; 4],
            coverage => {
                let colour = raster.from(left + x as usize, top + y as usize);
                [colour[0], colour[1], colour[2], ((255 * coverage) >> 14) as u8]
            }
        };
        let weights = bilinear([across.weight, down.weight]);
        // The factor 257/256 stands for the rounding in `add_saturating`.
        let fixed = weights.map(|weight| (f64::from(weight) * f64::from(257 << 16)) as u32);
        let (columns, opaque) =
            (across.target_pixels(self.size[0]), across.opaque_pixels(self.size[0]));
        let opaque_rows = down.opaque_pixels(self.size[1]);
        for y in down.target_pixels(self.size[1]) {
            let row = y * self.size[0];
            let (colours, alphas) = (&mut self.colours[row..], &mut self.alphas[row..]);
            let (mut x, v) = (columns.start, y as i64 + down.shift);
            while x < columns.end {
                let u = x as i64 + across.shift;
                if alphas[x] == 0 && opaque.contains(&x) && opaque_rows.contains(&y) {
                    let run = x..x + alphas[x..opaque.end]
                        .iter()
                        .take_while(|&&alpha| alpha == 0)
                        .count();
                    let out = colours[run.clone()].as_flattened_mut();
                    raster.resample_row(
                        self.level,
                        left + u as usize,
                        top + v as usize,
                        fixed,
                        out,
                    );
                    x = run.end;
                    alphas[run].fill(u8::MAX);
                    continue;
                }
                if alphas[x] != u8::MAX {
                    let mut under = [0.0; 4];
                    for (tap, weight) in (0..).zip(weights).filter(|(_, weight)| *weight > 0.0) {
                        let samples = under.iter_mut().zip(pixel(u + tap % 2, v + tap / 2));
                        samples.for_each(|(sum, sample)| *sum += f32::from(sample) * weight);
                    }
                    let [red, green, blue] = colours[x];
                    let [red, green, blue, alpha] =
                        add_saturating([red, green, blue, alphas[x]], under);
                    (colours[x], alphas[x]) = ([red, green, blue], alpha);
                }
                x += 1;
            }
        }
    }

    /// Resamples the pixels that the canvas needs of a part that starts between its chunk's pixels.
    fn cut_out(&self, part: &PlacedPart, chunk: &Raster) -> Raster {
        let needed = [0, 1].map(|axis| part.axes[axis].part_pixels(self.size[axis]));
        let weights = bilinear(part.axes.map(|axis| axis.source_weight as f32 / 128.0));
        let weights = weights.map(|weight| (weight * (1 << 24) as f32) as u32);
        let [left, top] = [0, 1].map(|axis| part.axes[axis].source + needed[axis].start);
        let mut raster = Raster::black(&needed);
        for (y, row) in (top..).zip(raster.rows().each_row()) {
            chunk.resample_row(self.level, left, y, weights, row);
        }
        raster
    }
}
