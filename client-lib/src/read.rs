//! Reading patches into the caller's memory.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::{Error, ErrorKind, ImageKind, Result};

use crate::connection::Connection;
use crate::fill::Fill;
use crate::plan::{Plan, Resize};
use crate::region::Region;
use crate::stitch::{Stitcher, Target};
use crate::{Client, Failures, Patch, ReadOptions, resample};

/// Patches that must be resized or reordered are stitched in groups of this size first.
const STAGING_BYTES: usize = 16 << 20;

impl Client {
    /// Reads one patch.
    pub fn read(&self, patch: &Patch, options: &ReadOptions) -> Result<Vec<u8>> {
        let mut pixels = Vec::new();
        sized(&mut pixels, patch.image.patch_bytes(options.size)?).ok_or_else(out_of_memory)?;
        self.read_into(patch, options, &mut pixels)?;
        Ok(pixels)
    }

    /// Reads one patch into the start of `out`.
    pub fn read_into(&self, patch: &Patch, options: &ReadOptions, out: &mut [u8]) -> Result<()> {
        let failures = self.read_batch(std::slice::from_ref(patch), options, out)?;
        failures.into_values().next().map_or(Ok(()), Err)
    }

    /// Reads patches, one after the other, into the start of `out`. Their misses are decoded
    /// together. The images must agree in kind, channels and sample type.
    pub fn read_batch(
        &self,
        patches: &[Patch],
        options: &ReadOptions,
        out: &mut [u8],
    ) -> Result<Failures> {
        self.with_connection(|connection| read_batch(self, connection, patches, options, out))
    }
}

pub(crate) fn out_of_memory() -> Error {
    Error::new(ErrorKind::Io, "there is not enough memory for a region of this size")
}

/// The first `len` bytes of a buffer that is kept between reads. `None` if memory is short.
pub(crate) fn sized(buffer: &mut Vec<u8>, len: usize) -> Option<&mut [u8]> {
    buffer.try_reserve_exact(len.saturating_sub(buffer.len())).ok()?;
    buffer.resize(len.max(buffer.len()), 0);
    Some(&mut buffer[..len])
}

/// The size of each patch of a batch, once it is known that they have the same.
pub(crate) fn patch_bytes(patches: &[Patch], options: &ReadOptions) -> Result<usize> {
    let Some(first) = patches.first().map(|patch| &patch.image) else { return Ok(0) };
    let pixels = |image: &crate::Image| match image.info() {
        info if info.kind == ImageKind::Volume => (info.planes, info.sample_type.name(), "volume"),
        info => (info.channels, info.sample_type.name(), "slide"),
    };
    if let Some(odd) =
        patches.iter().map(|patch| &patch.image).find(|image| pixels(image) != pixels(first))
    {
        let describe =
            |(channels, sample, kind)| format!("a {kind} of {channels} {sample} channels");
        let (found, expected) = (describe(pixels(odd)), describe(pixels(first)));
        return Err(
            odd.invalid(format_args!("it is {found}, but the batch's first image is {expected}"))
        );
    }
    first.patch_bytes(options.size)
}

pub(crate) fn check_buffer(out: &[u8], needed: usize) -> Result<()> {
    match out.len() {
        found if found < needed => Err(Error::invalid(format!(
            "the buffer is too small: the read needs {needed} bytes, and it has {found}"
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn read_batch(
    client: &Client,
    connection: &mut Connection,
    patches: &[Patch],
    options: &ReadOptions,
    out: &mut [u8],
) -> Result<Failures> {
    let size = patch_bytes(patches, options)?;
    check_buffer(out, size.saturating_mul(patches.len()))?;
    let plans = patches
        .iter()
        .map(|patch| Ok((Plan::new(patch, options)?, Fill::new(&patch.image, &options.fill)?)));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let reorder = options.channels_first
        && patches.first().is_some_and(|patch| patch.image.info().channels > 1);

    let mut batch = Batch { client, options, failures: Failures::new() };
    if reorder || plans.iter().any(|(plan, _)| plan.resize != Resize::None) {
        let mut staging = std::mem::take(&mut connection.staging);
        batch.stitch_staged(
            connection,
            &plans,
            reorder,
            &mut staging,
            out.chunks_exact_mut(size),
        )?;
        if staging.len() <= STAGING_BYTES {
            connection.staging = staging;
        }
        if connection.scratch.len() > STAGING_BYTES {
            connection.scratch = Vec::new();
        }
    } else {
        batch.stitch(connection, &plans, 0, out)?;
    }
    connection.channel.mailbox.add(Counter::Patches, patches.len() as u64);
    Ok(batch.failures)
}

struct Batch<'a> {
    client: &'a Client,
    options: &'a ReadOptions,
    failures: Failures,
}

impl Batch<'_> {
    /// Writes the plans' regions one after the other. `first` is the first plan's index in the batch.
    fn stitch(
        &mut self,
        connection: &mut Connection,
        plans: &[(Plan, Fill)],
        first: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (mut regions, mut targets, mut end) =
            (Vec::<Region>::with_capacity(plans.len()), Vec::with_capacity(plans.len()), 0);
        for (patch, (plan, fill)) in (first..).zip(plans) {
            for region in plan.regions() {
                let bytes = end..end + region.bytes();
                if !region.extent.is_inside(region.level()) {
                    fill.apply(&mut out[bytes.clone()]);
                }
                end = bytes.end;
                targets.push(Target { bytes, fill: fill.clone(), patch });
                regions.push(region);
            }
        }
        let failures = self.options.fill_errors.then_some(&mut self.failures);
        Stitcher { failures, ..Stitcher::new(&targets, out) }.run(
            self.client,
            connection,
            &regions,
        )?;
        for target in targets.iter().filter(|target| self.failures.contains_key(&target.patch)) {
            target.fill.apply(&mut out[target.bytes.clone()]);
        }
        Ok(())
    }

    fn stitch_staged<'o>(
        &mut self,
        connection: &mut Connection,
        plans: &[(Plan, Fill)],
        reorder: bool,
        staging: &mut Vec<u8>,
        mut outs: impl Iterator<Item = &'o mut [u8]>,
    ) -> Result<()> {
        let largest = plans.iter().map(|(plan, _)| plan.region.bytes()).max().unwrap_or(1);
        let group = (STAGING_BYTES / largest).clamp(1, plans.len());
        let to = [0, 1].map(|axis| self.options.size[axis] as usize);
        for (number, plans) in plans.chunks(group).enumerate() {
            let mut staged = sized(staging, group * largest).ok_or_else(out_of_memory)?;
            self.stitch(connection, plans, number * group, staged)?;
            for ((plan, _), out) in plans.iter().zip(&mut outs) {
                let source;
                (source, staged) = staged.split_at_mut(plan.region.bytes());
                let (from, scratch) =
                    ([0, 1].map(|axis| plan.region.extent.shape[axis]), &mut connection.scratch);
                let pixels = match plan.resize {
                    Resize::None if reorder => &*source,
                    resize => {
                        match resize {
                            Resize::None => out.copy_from_slice(source),
                            Resize::Bilinear => resample::bilinear(source, from, out, to, scratch)
                                .ok_or_else(out_of_memory)?,
                            Resize::Nearest { start, step } => {
                                resample::nearest(source, from, out, to, start, step)
                            }
                        }
                        if !reorder {
                            continue;
                        }
                        out.clone_into(scratch);
                        scratch
                    }
                };
                let info = plan.region.image.info();
                resample::to_channels_first(
                    pixels,
                    out,
                    info.channels as usize,
                    info.sample_type.bytes(),
                );
            }
        }
        Ok(())
    }
}
