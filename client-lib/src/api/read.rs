//! Reading patches.

use tilecache_protocol::Result;
use tilecache_transforms::grow_to;

use super::client::Client;
use crate::geometry::image::Image;
use crate::geometry::patch::{Failures, Patch, ReadOptions};
use crate::openslide::paint::read_rgba;
use crate::pixels::batch::read_batch;
use crate::pixels::output::Output;

impl Client {
    /// Reads one patch into a new buffer. [`ReadOptions`] describes the layout.
    pub fn read(&self, patch: &Patch, options: &ReadOptions) -> Result<Vec<u8>> {
        let mut pixels = Vec::new();
        self.read_into(patch, options, grow_to(&mut pixels, patch.image.output_bytes(options)?)?)?;
        Ok(pixels)
    }

    /// Reads one patch into the start of `out`.
    pub fn read_into(&self, patch: &Patch, options: &ReadOptions, out: &mut [u8]) -> Result<()> {
        let failures = self.read_batch(std::slice::from_ref(patch), options, out)?;
        failures.into_values().next().map_or(Ok(()), Err)
    }

    /// Reads patches into consecutive parts of `out`. Their cache misses are decoded in parallel.
    /// The images must agree in kind, channel count and sample type.
    pub fn read_batch(
        &self,
        patches: &[Patch],
        options: &ReadOptions,
        out: &mut [u8],
    ) -> Result<Failures> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        let daemon = &self.daemon;
        daemon.with_connection(|connection| read_batch(daemon, connection, patches, options, out))
    }

    /// Like [`Self::read_batch`], with the output's transform. `keys` has a number for each patch,
    /// from which its random parameters follow. `outs` has a buffer for each view.
    pub fn read_views(
        &self,
        patches: &[Patch],
        keys: &[u64],
        output: &Output,
        outs: &mut [&mut [u8]],
    ) -> Result<Failures> {
        self.bind(patches.iter().map(|patch| &patch.image))?;
        let (daemon, bytes) = (&self.daemon, output.view_bytes(patches, keys)?);
        daemon.with_connection(|connection| {
            output.read(daemon, connection, (patches, keys), &bytes, outs)
        })
    }

    /// Reads (height, width, 4) bytes, as openslide-python's `read_region` does. A level that does
    /// not exist is transparent. The image must be grey, palette, RGB or RGBA, of up to 16 bits.
    pub fn read_rgba(
        &self,
        image: &Image,
        location: [i64; 2],
        level: u32,
        size: [u32; 2],
        out: &mut [u8],
    ) -> Result<()> {
        self.bind([image])?;
        read_rgba(&self.daemon, image, location, level, size, out)
    }
}
