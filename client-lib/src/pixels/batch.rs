//! Reads patches into the caller's memory.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::{ImageKind, Result};

use super::bilinear::Resizer;
use super::buffer::{check_buffer, sized};
use super::fill::Fill;
use super::report::Report;
use super::stitch::{Destination, Stitcher};
use super::triangle::Triangle;
use super::{bands, resample};
use crate::geometry::cutout::Resize;
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::Plan;
use crate::link::connection::Connection;
use crate::link::daemon::Daemon;
use crate::link::wait::check_interrupt;

/// Patches that must be resized or reordered are stitched in groups first: large enough to keep the
/// decoders busy, and else small enough for the CPU's cache. One that is larger than the largest
/// group is resized in bands.
const STAGING_BYTES_PER_DECODER: usize = 1 << 20;
const STAGING_BYTES: usize = 16 << 20;

/// The size of each patch of a batch, once it is known that they have the same.
pub fn patch_bytes(patches: &[Patch], options: &ReadOptions) -> Result<usize> {
    let mut images = patches.iter().map(|patch| &patch.image);
    let Some(first) = images.next() else { return Ok(0) };
    let pixels = |image: &Image| match image.info() {
        info if info.kind == ImageKind::Volume => {
            (image.planes_with(options), info.sample_type.name(), "volume")
        }
        info => (info.channels, info.sample_type.name(), "slide"),
    };
    if let Some(odd) = images.find(|image| pixels(image) != pixels(first)) {
        let [found, expected] = [odd, first]
            .map(pixels)
            .map(|(channels, sample, kind)| format!("a {kind} of {channels} {sample} channels"));
        return Err(
            odd.invalid(format_args!("it is {found}, but the batch's first image is {expected}"))
        );
    }
    first.bytes_with(options)
}

pub fn read_batch(
    daemon: &Daemon,
    connection: &mut Connection,
    patches: &[Patch],
    options: &ReadOptions,
    out: &mut [u8],
) -> Result<Failures> {
    let size = patch_bytes(patches, options)?;
    check_buffer(out.len(), size.saturating_mul(patches.len()))?;
    let plans = patches
        .iter()
        .map(|patch| Ok((Plan::new(patch, options)?, Fill::new(&patch.image, &options.fill)?)));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let has_channels = patches.first().is_some_and(|patch| patch.image.info().channels > 1);
    let mut batch = Batch {
        daemon,
        connection,
        size: [0, 1].map(|axis| options.size[axis] as usize),
        patch_bytes: size,
        reorder: options.channels_first && has_channels,
        resizer: Resizer::default(),
    };
    let mut report = Report::new(plans.len(), options.fill_errors);
    let is_drawn = |(plan, _): &(Plan, Fill)| plan.planes == 0;
    let mut first = 0;
    for alike in plans.chunk_by(|a, b| is_drawn(a) == is_drawn(b)) {
        let out = &mut out[first * size..];
        if is_drawn(&alike[0]) {
            batch.draw(alike, out);
        } else {
            batch.write(alike, first, out, &mut report)?;
        }
        first += alike.len();
    }
    for (index, (plan, fill)) in plans.iter().enumerate() {
        let out = &mut out[index * size..][..size];
        let again = |report: &mut Report| batch.write(&plans[index..=index], index, out, report);
        report.unmix(index, plan.cutout.image, again)?;
        if report.has_failed(index) {
            fill.apply(out);
            batch.reorder(plan, out);
        }
    }
    let kept = &mut connection.wire.kept;
    for buffer in [&mut kept.staging, &mut kept.scratch] {
        if buffer.len() > STAGING_BYTES {
            *buffer = Vec::new();
        }
    }
    connection.wire.mailbox().add(Counter::Patches, patches.len() as u64);
    Ok(report.failures)
}

struct Batch<'a> {
    daemon: &'a Daemon,
    connection: &'a mut Connection,
    /// The width and height of a slide's patch.
    size: [usize; 2],
    patch_bytes: usize,
    reorder: bool,
    resizer: Resizer,
}

impl Batch<'_> {
    /// Writes the patches one after the other. `first` is the first one's index in the batch.
    fn write(
        &mut self,
        plans: &[(Plan, Fill)],
        first: usize,
        out: &mut [u8],
        report: &mut Report,
    ) -> Result<()> {
        if !self.reorder && plans.iter().all(|(plan, _)| plan.resize == Resize::None) {
            return self.stitch(plans, first, out, report);
        }
        let largest = plans.iter().map(|(plan, _)| plan.cutout.bytes()).max().unwrap_or(1);
        let decoders = self.connection.arena.settings().threads;
        let room = decoders.saturating_mul(STAGING_BYTES_PER_DECODER).min(STAGING_BYTES);
        let group = (room / largest).max(1);
        let outs = out.chunks_mut(group.saturating_mul(self.patch_bytes));
        let mut staging = std::mem::take(&mut self.connection.wire.kept.staging);
        for ((first, plans), out) in (first..).step_by(group).zip(plans.chunks(group)).zip(outs) {
            match plans {
                [(plan, _)] if plan.cutout.bytes() > STAGING_BYTES => {
                    self.write_large(&plans[0], first, &mut out[..self.patch_bytes], report)?;
                    self.reorder(plan, &mut out[..self.patch_bytes]);
                }
                _ => {
                    let bytes = plans.iter().map(|(plan, _)| plan.cutout.bytes()).sum();
                    let staged = sized(&mut staging, bytes)?;
                    self.stitch(plans, first, staged, report)?;
                    self.finish(plans, staged, out)?;
                }
            }
        }
        self.connection.wire.kept.staging = staging;
        Ok(())
    }

    fn draw(&mut self, plans: &[(Plan, Fill)], out: &mut [u8]) {
        for ((plan, fill), out) in plans.iter().zip(out.chunks_exact_mut(self.patch_bytes)) {
            fill.apply(out);
            if let Some(labels) = plan.cutout.image.labels() {
                labels.draw(&mut plan.canvas(self.size, out));
            }
            self.reorder(plan, out);
        }
    }

    fn write_large(
        &mut self,
        patch: &(Plan, Fill),
        index: usize,
        out: &mut [u8],
        report: &mut Report,
    ) -> Result<()> {
        let (plan, fill) = patch;
        if plan.resize == Resize::None {
            return self.stitch(std::slice::from_ref(patch), index, out, report);
        }
        bands::resize(plan, out, self.size, |cutout, band| {
            // The bands may all be cached, so that nothing ever waits.
            check_interrupt()?;
            self.stitch(&[(Plan { cutout, ..*plan }, fill.clone())], index, band, report)?;
            Ok(!report.has_failed(index))
        })
    }

    /// Writes the plans' cutouts one after the other.
    fn stitch(
        &mut self,
        plans: &[(Plan, Fill)],
        first: usize,
        out: &mut [u8],
        report: &mut Report,
    ) -> Result<()> {
        let mut cutouts = Vec::with_capacity(plans.len());
        let mut destinations = Vec::with_capacity(plans.len());
        let mut end = 0;
        for (patch, (plan, fill)) in (first..).zip(plans) {
            for cutout in plan.cutouts() {
                let bytes = end..end + cutout.bytes();
                if !cutout.is_inside() {
                    fill.apply(&mut out[bytes.clone()]);
                }
                end = bytes.end;
                destinations.push(Destination { bytes, fill: fill.clone(), patch });
                cutouts.push(cutout);
            }
        }
        Stitcher::new(&destinations, out, report).run(self.daemon, self.connection, &cutouts)
    }

    /// Makes patches of stitched cutouts.
    fn finish(&mut self, plans: &[(Plan, Fill)], mut staged: &[u8], out: &mut [u8]) -> Result<()> {
        for ((plan, _), out) in plans.iter().zip(out.chunks_exact_mut(self.patch_bytes)) {
            let source;
            (source, staged) = staged.split_at(plan.cutout.bytes());
            let from = [0, 1].map(|axis| plan.cutout.extent.shape[axis]);
            let info = plan.cutout.image.info();
            if self.reorder && plan.resize == Resize::None {
                resample::to_channels_first(source, out, info);
                continue;
            }
            let scratch = &mut self.connection.wire.kept.scratch;
            let resized = if self.reorder { sized(scratch, out.len())? } else { &mut *out };
            match plan.resize {
                Resize::None => resized.copy_from_slice(source),
                Resize::Bilinear(sampling) => {
                    self.resizer.start(Triangle::both(from, self.size, sampling))?;
                    self.resizer.add(source, resized)?;
                }
                Resize::Nearest(sampling) => {
                    let row = |y| sampling.pick(1, y, from[1]);
                    resample::nearest(source, from[0], resized, self.size, sampling, row);
                }
            }
            if self.reorder {
                resample::to_channels_first(&scratch[..out.len()], out, info);
            }
        }
        Ok(())
    }

    /// Puts the channels first, if that was asked for.
    fn reorder(&mut self, plan: &Plan, out: &mut [u8]) {
        if self.reorder {
            let scratch = &mut self.connection.wire.kept.scratch;
            out.clone_into(scratch);
            resample::to_channels_first(scratch, out, plan.cutout.image.info());
        }
    }
}
