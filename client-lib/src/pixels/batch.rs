//! Reads a batch of patches into the caller's buffer.
//!
//! Patches that need no resizing or reordering are stitched straight into the output. Otherwise
//! their source regions are stitched into a staging buffer, a group at a time, and converted from
//! there. In-memory masks are rasterised instead, and need no tiles.

use tilecache_protocol::allocation::{ensure_room, reserve, try_collect};
use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::{ImageKind, Result};
use tilecache_transforms::{Layout, Pixels, check_buffer, gather, grow_to, reorder};

use super::assemble::{Stitched, is_stitched_as};
use super::bands;
use super::fill::Fill;
use super::status::ReadStatus;
use super::stitch::{Destination, RegionStitcher};
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;
use crate::geometry::region::Resize;
use crate::transport::connection::{Connection, Scratch};
use crate::transport::daemon::Daemon;
use crate::transport::wait::check_interrupt;

/// The staging buffer's size per decoder thread, and its limit: enough to keep the decoders busy,
/// yet small enough for the CPU cache. A source region over the limit is resized in bands.
const STAGING_BYTES_PER_DECODER: usize = 1 << 20;
pub const MAX_STAGING_BYTES: usize = 16 << 20;

/// The memory that tracking one patch takes, beside its plan and its regions.
const STATUS_BYTES: usize = 64;

/// How many patches to stage at once, if each takes `bytes`.
pub fn staged_count(connection: &Connection, bytes: usize) -> usize {
    let decoders = connection.arena.settings().threads;
    let capacity = decoders.saturating_mul(STAGING_BYTES_PER_DECODER).min(MAX_STAGING_BYTES);
    (capacity / bytes.max(1)).max(1)
}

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
    let plans = patches.iter().map(|patch| PatchPlan::new(patch, options));
    read_plans(daemon, connection, plans, options, out)
}

/// Writes the plans' windows to consecutive parts of `out`, which must have room for them.
pub fn read_plans<'a>(
    daemon: &Daemon,
    connection: &mut Connection,
    plans: impl Iterator<Item = Result<PatchPlan<'a>>>,
    options: &ReadOptions,
    out: &mut [u8],
) -> Result<Failures> {
    let with_fill = |plan: PatchPlan<'a>| Ok((plan, Fill::new(plan.region.image, &options.fill)?));
    let plans = try_collect(plans.map(|plan| with_fill(plan?)))?;
    ensure_room(plans.len() * STATUS_BYTES)?;
    let mut writer = BatchWriter { daemon, connection, channels_first: options.channels_first };
    let mut status = ReadStatus::new(plans.len(), options.fill_errors);
    let is_in_memory = |(plan, _): &(PatchPlan, Fill)| plan.planes == 0;
    let (mut first, mut rest) = (0, &mut *out);
    for group in plans.chunk_by(|a, b| is_in_memory(a) == is_in_memory(b)) {
        let out = take_output(&mut rest, group);
        if is_in_memory(&group[0]) {
            writer.draw(group, out)?;
        } else {
            writer.write(group, first, out, &mut status)?;
        }
        first += group.len();
    }
    let mut rest = out;
    for (index, (plan, fill)) in plans.iter().enumerate() {
        let out = take_output(&mut rest, &plans[index..=index]);
        let reread =
            |status: &mut ReadStatus| writer.write(&plans[index..=index], index, out, status);
        status.retry_if_mixed(index, plan.region.image, reread)?;
        if status.has_failed(index) {
            fill.apply(out);
            writer.reorder(plan, false, out)?;
        }
    }
    let scratch = &mut connection.state.scratch;
    for buffer in [&mut scratch.staging, &mut scratch.assembled, &mut scratch.buffer] {
        if buffer.len() > MAX_STAGING_BYTES {
            *buffer = Vec::new();
        }
    }
    connection.state.mailbox().add(Counter::Patches, plans.len() as u64);
    Ok(status.failures)
}

/// Splits the part that `plans` write off the start of `out`.
fn take_output<'a>(out: &mut &'a mut [u8], plans: &[(PatchPlan, Fill)]) -> &'a mut [u8] {
    let bytes: usize = plans.iter().map(|(plan, _)| plan.output_bytes()).sum();
    out.split_off_mut(..bytes).expect("the buffer's size was checked")
}

struct BatchWriter<'a> {
    daemon: &'a Daemon,
    connection: &'a mut Connection,
    channels_first: bool,
}

impl BatchWriter<'_> {
    /// Writes consecutive patches to `out`. `first` is the index in the batch of `plans[0]`.
    fn write(
        &mut self,
        plans: &[(PatchPlan, Fill)],
        first: usize,
        mut out: &mut [u8],
        status: &mut ReadStatus,
    ) -> Result<()> {
        if plans.iter().all(|(plan, _)| needs_only_stitching(plan, self.channels_first)) {
            return self.stitch(plans, first, out, status);
        }
        let largest = plans.iter().map(|(plan, _)| plan.stitched_bytes()).max().unwrap_or(1);
        let group = staged_count(self.connection, largest);
        let mut staging = std::mem::take(&mut self.connection.state.scratch.staging);
        for (first, plans) in (first..).step_by(group).zip(plans.chunks(group)) {
            let out = take_output(&mut out, plans);
            match plans {
                [(plan, _)] if plan.stitched_bytes() > MAX_STAGING_BYTES => {
                    self.write_in_bands(&plans[0], first, out, status)?;
                    self.reorder(plan, plan.resizes_planes(), out)?;
                }
                _ => {
                    let bytes = plans.iter().map(|(plan, _)| plan.stitched_bytes()).sum();
                    let staged = grow_to(&mut staging, bytes)?;
                    self.stitch(plans, first, staged, status)?;
                    self.convert(plans, staged, out)?;
                }
            }
        }
        self.connection.state.scratch.staging = staging;
        Ok(())
    }

    fn draw(&mut self, plans: &[(PatchPlan, Fill)], mut out: &mut [u8]) -> Result<()> {
        for patch @ (plan, fill) in plans {
            let out = take_output(&mut out, std::slice::from_ref(patch));
            fill.apply(out);
            if let Some(labels) = plan.region.image.labels() {
                labels.draw(&mut plan.canvas(out));
            }
            self.reorder(plan, false, out)?;
        }
        Ok(())
    }

    fn write_in_bands(
        &mut self,
        patch: &(PatchPlan, Fill),
        index: usize,
        out: &mut [u8],
        status: &mut ReadStatus,
    ) -> Result<()> {
        let (plan, fill) = patch;
        if needs_only_stitching(plan, false) {
            return self.stitch(std::slice::from_ref(patch), index, out, status);
        }
        bands::write(plan, out, |part, band| {
            // If every band is cached, nothing waits, so nothing else would check for interrupts.
            check_interrupt()?;
            self.stitch(&[(part, fill.clone())], index, band, status)?;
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
        let count = plans.iter().map(|(plan, _)| plan.planes as usize).sum();
        let (mut regions, mut destinations) = (Vec::new(), Vec::new());
        reserve(&mut regions, count)?;
        reserve(&mut destinations, count)?;
        let mut end = 0;
        for (patch, (plan, fill)) in (first..).zip(plans) {
            for (nth, region) in plan.regions() {
                let fill = fill.for_group(region.image, nth);
                let bytes = end..end + region.bytes();
                if !region.is_inside() {
                    fill.apply(&mut out[bytes.clone()]);
                }
                end = bytes.end;
                destinations.push(Destination { bytes, fill, patch });
                regions.push(region);
            }
        }
        RegionStitcher::new(&destinations, out, status).run(self.daemon, self.connection, &regions)
    }

    /// Resizes and reorders the source regions in `staged` into patches in `out`.
    fn convert(
        &mut self,
        plans: &[(PatchPlan, Fill)],
        mut staged: &[u8],
        mut out: &mut [u8],
    ) -> Result<()> {
        for patch @ (plan, _) in plans {
            let out = take_output(&mut out, std::slice::from_ref(patch));
            let bytes;
            (bytes, staged) = staged.split_at(plan.stitched_bytes());
            let image = plan.region.image;
            let stitched = Stitched { image, bytes, size: plan.region.extent.size() };
            if plan.resize == Resize::None {
                stitched.write(self.channels_first, out)?;
                continue;
            }
            let Scratch { buffer, assembled, resizer, .. } = &mut self.connection.state.scratch;
            let layout = window_layout(plan, plan.resizes_planes());
            let source = stitched.pixels(layout.channels_first, assembled)?;
            let must_reorder = layout.channels_first != self.channels_first && layout.channels > 1;
            let resized = if must_reorder { grow_to(buffer, out.len())? } else { &mut *out };
            if let Resize::Bilinear(sampling) = plan.resize {
                resizer.start(&plan.bilinear(sampling), layout)?;
                resizer.add(source, resized)?;
            } else if let Resize::Nearest(sampling) = plan.resize {
                let [columns, rows] = plan.nearest(sampling);
                gather(source, &columns, &rows, &[], resized);
            }
            if must_reorder {
                reorder(Pixels::new(buffer, layout)?, out);
            }
        }
        Ok(())
    }

    /// Puts a patch's channels, which `is_planar` if they are first, in the batch's order in place.
    fn reorder(&mut self, plan: &PatchPlan, is_planar: bool, out: &mut [u8]) -> Result<()> {
        if is_planar != self.channels_first && plan.region.image.info().channels > 1 {
            let buffer = grow_to(&mut self.connection.state.scratch.buffer, out.len())?;
            buffer.copy_from_slice(out);
            reorder(Pixels::new(buffer, window_layout(plan, is_planar))?, out);
        }
        Ok(())
    }
}

fn needs_only_stitching(plan: &PatchPlan, channels_first: bool) -> bool {
    plan.resize == Resize::None && is_stitched_as(plan.region.image, channels_first)
}

/// The layout of the part of a slide's patch that a plan writes.
pub fn window_layout(plan: &PatchPlan, channels_first: bool) -> Layout {
    Layout { channels_first, ..plan.region.image.layout(plan.window.size) }
}
