//! One output of a sample: a patch, or the views that a transform makes of it.

use std::sync::Arc;

use tilecache_protocol::{Error, ImageKind, Result};
use tilecache_transforms::{Layout, Pixels, SamplePlan, Transform, check_buffer, grow_to};

use super::assemble::is_stitched_as;
use super::batch::{
    MAX_STAGING_BYTES, patch_bytes, read_batch, read_plans, staged_count, window_layout,
};
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::geometry::plan::PatchPlan;
use crate::transport::connection::Connection;
use crate::transport::daemon::Daemon;
use crate::transport::wait::check_interrupt;

/// How one output of each sample is made, such as its patch or its mask.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How the patch is read. With a transform, `channels_first` is the order of its views.
    pub options: ReadOptions,
    /// Makes views of a slide's or a mask's patch, with parameters drawn from the sample's key.
    pub transform: Option<Arc<Transform>>,
}

impl Output {
    /// An output with one view for each of the transform's, or else the patch as its only view.
    pub fn new(options: ReadOptions, transform: Option<Arc<Transform>>) -> Self {
        Self { options, transform }
    }

    /// The number of views, each of which needs a buffer.
    pub fn view_count(&self) -> usize {
        self.transform.as_ref().map_or(1, |transform| transform.view_count())
    }

    /// The layout of a slide's patch before any transform.
    fn patch_layout(&self, image: &Image) -> Result<Layout> {
        image.expect(ImageKind::Slide)?;
        image.output_bytes(&self.options)?;
        Ok(image.layout([0, 1].map(|axis| self.options.size[axis] as usize)))
    }

    /// The layout of each view of a slide or a mask. Fails if the transform could fail on it.
    pub fn view_layouts(&self, image: &Image) -> Result<Vec<Layout>> {
        let (patch, channels_first) = (self.patch_layout(image)?, self.options.channels_first);
        let Some(transform) = &self.transform else {
            return Ok(vec![Layout { channels_first, ..patch }]);
        };
        transform.outputs(patch, channels_first).map_err(|error| error.at(image.location()))
    }

    /// Checks a batch's patches and keys, and returns the bytes of each view of one patch.
    pub(crate) fn view_bytes(&self, patches: &[Patch], keys: &[u64]) -> Result<Vec<usize>> {
        let bytes = patch_bytes(patches, &self.options)?;
        let Some(first) = patches.first().filter(|_| self.transform.is_some()) else {
            return Ok(vec![bytes; self.view_count()]);
        };
        if keys.len() != patches.len() {
            return Err(Error::invalid("a transform needs a key for each sample"));
        }
        if let Some(other) = patches.iter().find(|it| it.image.is_mask() != first.image.is_mask()) {
            return Err(other.image.invalid("a transform's batch cannot mix slides and masks"));
        }
        Ok(self.view_layouts(&first.image)?.iter().map(Layout::bytes).collect())
    }

    fn draw<'a>(
        &'a self,
        transform: &'a Transform,
        patch: &'a Patch,
        key: u64,
        is_planar: bool,
    ) -> Result<(PatchPlan<'a>, SamplePlan<'a>)> {
        let input = Layout { channels_first: is_planar, ..self.patch_layout(&patch.image)? };
        let drawn = transform.draw(key, input, self.options.channels_first);
        let drawn = drawn.map_err(|error| error.at(patch.image.location()))?;
        Ok((PatchPlan::new(patch, &self.options)?.cropped(drawn.source()), drawn))
    }

    /// Plans the part of a patch that its views need. Only a transform needs the `key`.
    pub(crate) fn plan<'a>(&'a self, patch: &'a Patch, key: Option<u64>) -> Result<PatchPlan<'a>> {
        match self.transform.as_ref().zip(key) {
            Some((transform, key)) => Ok(self.draw(transform, patch, key, false)?.0),
            None => PatchPlan::new(patch, &self.options),
        }
    }

    /// Writes each view of the patches to consecutive parts of that view's buffer.
    pub(crate) fn read(
        &self,
        daemon: &Daemon,
        connection: &mut Connection,
        (patches, keys): (&[Patch], &[u64]),
        view_bytes: &[usize],
        outs: &mut [&mut [u8]],
    ) -> Result<Failures> {
        if outs.len() != view_bytes.len() {
            return Err(Error::invalid(format!(
                "give a buffer for each of the {} views",
                view_bytes.len()
            )));
        }
        let Some(transform) = &self.transform else {
            return read_batch(daemon, connection, patches, &self.options, outs[0]);
        };
        for (out, bytes) in outs.iter().zip(view_bytes) {
            check_buffer(out.len(), bytes.saturating_mul(patches.len()))?;
        }
        // The steps take either order, so the patches are read in the one that needs no conversion.
        let is_planar = patches.first().is_some_and(|patch| !is_stitched_as(&patch.image, false));
        let options = ReadOptions { channels_first: is_planar, ..self.options.clone() };
        let group = staged_count(connection, patch_bytes(patches, &options)?);
        let mut windows = std::mem::take(&mut connection.state.scratch.windows);
        let mut failures = Failures::new();
        for first in (0..patches.len()).step_by(group) {
            // If every tile is cached, nothing waits, so nothing else would check for interrupts.
            check_interrupt()?;
            let samples = patches[first..].iter().zip(&keys[first..]).take(group);
            let drawn = samples.map(|(patch, &key)| self.draw(transform, patch, key, is_planar));
            let drawn = drawn.collect::<Result<Vec<_>>>()?;
            let bytes = drawn.iter().map(|(plan, _)| plan.output_bytes()).sum();
            let plans = drawn.iter().map(|(plan, _)| Ok(*plan));
            let failed =
                read_plans(daemon, connection, plans, &options, grow_to(&mut windows, bytes)?)?;
            failures.extend(failed.into_iter().map(|(at, error)| (first + at, error)));

            let mut rest = &windows[..];
            for (at, (plan, sample)) in (first..).zip(&drawn) {
                let pixels = Pixels::new(rest, window_layout(plan, is_planar))?;
                let views =
                    outs.iter_mut().zip(view_bytes).map(|(out, bytes)| &mut out[at * bytes..]);
                sample.run(pixels, &mut views.collect::<Vec<_>>())?;
                rest = &rest[plan.output_bytes()..];
            }
        }
        if windows.len() <= MAX_STAGING_BYTES {
            connection.state.scratch.windows = windows;
        }
        Ok(failures)
    }
}
