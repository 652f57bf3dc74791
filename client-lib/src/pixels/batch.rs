//! Reads a batch of patches into the caller's buffer.
//!
//! Patches that need no resizing or reordering are stitched straight into the output. Otherwise
//! their source regions are stitched into a staging buffer, a group at a time, and converted from
//! there. In-memory masks are rasterised instead, and need no tiles.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::{ImageKind, Result};

use super::bilinear::Resizer;
use super::buffer::{check_buffer, grow_to};
use super::fill::Fill;
use super::status::ReadStatus;
use super::stitch::{Destination, Stitcher};
use super::weights::TriangleFilter;
use super::{bands, resample};
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;
use crate::geometry::region::Resize;
use crate::transport::connection::Connection;
use crate::transport::daemon::Daemon;
use crate::transport::wait::check_interrupt;

/// The staging buffer's size per decoder thread, and its limit: enough to keep the decoders busy,
/// yet small enough for the CPU cache. A source region over the limit is resized in bands.
const STAGING_BYTES_PER_DECODER: usize = 1 << 20;
const MAX_STAGING_BYTES: usize = 16 << 20;

/// Checks that a batch's images have the same pixel layout, and returns the bytes per patch.
pub fn patch_bytes(patches: &[Patch], options: &ReadOptions) -> Result<usize> {
    let mut images = patches.iter().map(|patch| &patch.image);
    let Some(first) = images.next() else { return Ok(0) };
    let layout = |image: &Image| match image.info() {
        info if info.kind == ImageKind::Volume => {
            (image.plane_count(options), info.sample_type.name(), "volume")
        }
        info => (info.channels, info.sample_type.name(), "slide"),
    };
    if let Some(other) = images.find(|image| layout(image) != layout(first)) {
        let [found, expected] = [other, first]
            .map(layout)
            .map(|(channels, sample, kind)| format!("a {kind} of {channels} {sample} channels"));
        let message = format!("it is {found}, but the batch's first image is {expected}");
        return Err(other.invalid(message));
    }
    first.output_bytes(options)
}

/// Reads `patches` into consecutive parts of `out`. See the crate's overview for the steps.
pub fn read_batch(
    daemon: &Daemon,
    connection: &mut Connection,
    patches: &[Patch],
    options: &ReadOptions,
    out: &mut [u8],
) -> Result<Failures> {
    let size = patch_bytes(patches, options)?;
    check_buffer(out.len(), size.saturating_mul(patches.len()))?;
    let plans = patches.iter().map(|patch| {
        Ok((PatchPlan::new(patch, options)?, Fill::new(&patch.image, &options.fill)?))
    });
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let has_channels = patches.first().is_some_and(|patch| patch.image.info().channels > 1);
    let mut writer = BatchWriter {
        daemon,
        connection,
        size: [0, 1].map(|axis| options.size[axis] as usize),
        patch_bytes: size,
        reorder: options.channels_first && has_channels,
        resizer: Resizer::default(),
    };
    let mut status = ReadStatus::new(plans.len(), options.fill_errors);
    let is_in_memory = |(plan, _): &(PatchPlan, Fill)| plan.planes == 0;
    let mut first = 0;
    for group in plans.chunk_by(|a, b| is_in_memory(a) == is_in_memory(b)) {
        let out = &mut out[first * size..];
        if is_in_memory(&group[0]) {
            writer.draw(group, out);
        } else {
            writer.write(group, first, out, &mut status)?;
        }
        first += group.len();
    }
    for (index, (plan, fill)) in plans.iter().enumerate() {
        let out = &mut out[index * size..][..size];
        let reread =
            |status: &mut ReadStatus| writer.write(&plans[index..=index], index, out, status);
        status.retry_if_mixed(index, plan.region.image, reread)?;
        if status.has_failed(index) {
            fill.apply(out);
            writer.reorder(plan, out);
        }
    }
    let scratch = &mut connection.state.scratch;
    for buffer in [&mut scratch.staging, &mut scratch.buffer] {
        if buffer.len() > MAX_STAGING_BYTES {
            *buffer = Vec::new();
        }
    }
    connection.state.mailbox().add(Counter::Patches, patches.len() as u64);
    Ok(status.failures)
}

struct BatchWriter<'a> {
    daemon: &'a Daemon,
    connection: &'a mut Connection,
    /// The width and height of a slide's patch.
    size: [usize; 2],
    patch_bytes: usize,
    reorder: bool,
    resizer: Resizer,
}

impl BatchWriter<'_> {
    /// Writes consecutive patches to `out`. `first` is the index in the batch of `plans[0]`.
    fn write(
        &mut self,
        plans: &[(PatchPlan, Fill)],
        first: usize,
        out: &mut [u8],
        status: &mut ReadStatus,
    ) -> Result<()> {
        if !self.reorder && plans.iter().all(|(plan, _)| plan.resize == Resize::None) {
            return self.stitch(plans, first, out, status);
        }
        let largest = plans.iter().map(|(plan, _)| plan.region.bytes()).max().unwrap_or(1);
        let decoders = self.connection.arena.settings().threads;
        let capacity = decoders.saturating_mul(STAGING_BYTES_PER_DECODER).min(MAX_STAGING_BYTES);
        let group = (capacity / largest).max(1);
        let outs = out.chunks_mut(group.saturating_mul(self.patch_bytes));
        let mut staging = std::mem::take(&mut self.connection.state.scratch.staging);
        for ((first, plans), out) in (first..).step_by(group).zip(plans.chunks(group)).zip(outs) {
            match plans {
                [(plan, _)] if plan.region.bytes() > MAX_STAGING_BYTES => {
                    self.write_in_bands(&plans[0], first, &mut out[..self.patch_bytes], status)?;
                    self.reorder(plan, &mut out[..self.patch_bytes]);
                }
                _ => {
                    let bytes = plans.iter().map(|(plan, _)| plan.region.bytes()).sum();
                    let staged = grow_to(&mut staging, bytes)?;
                    self.stitch(plans, first, staged, status)?;
                    self.convert(plans, staged, out)?;
                }
            }
        }
        self.connection.state.scratch.staging = staging;
        Ok(())
    }

    fn draw(&mut self, plans: &[(PatchPlan, Fill)], out: &mut [u8]) {
        for ((plan, fill), out) in plans.iter().zip(out.chunks_exact_mut(self.patch_bytes)) {
            fill.apply(out);
            if let Some(labels) = plan.region.image.labels() {
                labels.draw(&mut plan.canvas(self.size, out));
            }
            self.reorder(plan, out);
        }
    }

    fn write_in_bands(
        &mut self,
        patch: &(PatchPlan, Fill),
        index: usize,
        out: &mut [u8],
        status: &mut ReadStatus,
    ) -> Result<()> {
        let (plan, fill) = patch;
        if plan.resize == Resize::None {
            return self.stitch(std::slice::from_ref(patch), index, out, status);
        }
        bands::resize(plan, out, self.size, |region, band| {
            // If every band is cached, nothing waits, so nothing else would check for interrupts.
            check_interrupt()?;
            self.stitch(&[(PatchPlan { region, ..*plan }, fill.clone())], index, band, status)?;
            Ok(!status.has_failed(index))
        })
    }

    /// Stitches the plans' source regions into consecutive parts of `out`.
    fn stitch(
        &mut self,
        plans: &[(PatchPlan, Fill)],
        first: usize,
        out: &mut [u8],
        status: &mut ReadStatus,
    ) -> Result<()> {
        let mut regions = Vec::with_capacity(plans.len());
        let mut destinations = Vec::with_capacity(plans.len());
        let mut end = 0;
        for (patch, (plan, fill)) in (first..).zip(plans) {
            for region in plan.regions() {
                let bytes = end..end + region.bytes();
                if !region.is_inside() {
                    fill.apply(&mut out[bytes.clone()]);
                }
                end = bytes.end;
                destinations.push(Destination { bytes, fill: fill.clone(), patch });
                regions.push(region);
            }
        }
        Stitcher::new(&destinations, out, status).run(self.daemon, self.connection, &regions)
    }

    /// Resizes and reorders the source regions in `staged` into patches in `out`.
    fn convert(
        &mut self,
        plans: &[(PatchPlan, Fill)],
        mut staged: &[u8],
        out: &mut [u8],
    ) -> Result<()> {
        for ((plan, _), out) in plans.iter().zip(out.chunks_exact_mut(self.patch_bytes)) {
            let source;
            (source, staged) = staged.split_at(plan.region.bytes());
            let from = [0, 1].map(|axis| plan.region.extent.shape[axis]);
            let info = plan.region.image.info();
            if self.reorder && plan.resize == Resize::None {
                resample::to_channels_first(source, out, info);
                continue;
            }
            let buffer = &mut self.connection.state.scratch.buffer;
            let resized = if self.reorder { grow_to(buffer, out.len())? } else { &mut *out };
            match plan.resize {
                Resize::None => resized.copy_from_slice(source),
                Resize::Bilinear(sampling) => {
                    self.resizer.start(TriangleFilter::for_axes(from, self.size, sampling))?;
                    self.resizer.add(source, resized)?;
                }
                Resize::Nearest(sampling) => {
                    let row = |y| sampling.nearest(1, y, from[1]);
                    resample::nearest(source, from[0], resized, self.size, sampling, row);
                }
            }
            if self.reorder {
                resample::to_channels_first(&buffer[..out.len()], out, info);
            }
        }
        Ok(())
    }

    /// Converts a patch to channels-first order in place, if the options ask for that.
    fn reorder(&mut self, plan: &PatchPlan, out: &mut [u8]) {
        if self.reorder {
            let buffer = &mut self.connection.state.scratch.buffer;
            out.clone_into(buffer);
            resample::to_channels_first(buffer, out, plan.region.image.info());
        }
    }
}
