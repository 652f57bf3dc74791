//! Assembles a slide's channels, in either order, from its stitched source regions.

use tilecache_protocol::Result;
use tilecache_transforms::{Layout, Pixels, grow_to, reorder};

use crate::geometry::image::Image;

/// The number of pixels whose channels are picked at once, and so stay in the CPU's cache.
const RUN_PIXELS: usize = 256;

/// A patch's source regions, stitched one after another.
#[derive(Clone, Copy)]
pub struct Stitched<'a> {
    pub image: &'a Image,
    pub bytes: &'a [u8],
    /// The width and height of each region.
    pub size: [usize; 2],
}

/// Whether `image`'s stitched source regions are already its pixels, with the channels so ordered.
pub fn is_stitched_as(image: &Image, channels_first: bool) -> bool {
    let map = image.channel_map();
    map.is_none_or(|map| map.picks.is_none())
        && (channels_first == map.is_some() || image.info().channels == 1)
}

impl<'a> Stitched<'a> {
    fn layout(&self, channels_first: bool) -> Layout {
        Layout { channels_first, ..self.image.layout(self.size) }
    }

    /// The pixels with their channels so ordered. They are copied to `buffer` only if necessary.
    pub fn pixels(self, channels_first: bool, buffer: &'a mut Vec<u8>) -> Result<Pixels<'a>> {
        let layout = self.layout(channels_first);
        if is_stitched_as(self.image, channels_first) {
            return Pixels::new(self.bytes, layout);
        }
        let out = grow_to(buffer, layout.bytes())?;
        self.write(channels_first, out)?;
        Pixels::new(out, layout)
    }

    /// Fills `out` with the pixels, with their channels so ordered.
    pub fn write(self, channels_first: bool, out: &mut [u8]) -> Result<()> {
        match self.image.channel_map().and_then(|map| map.picks.as_deref()) {
            Some(picks) => match self.image.info().sample_type.bytes() {
                1 => self.pick::<1>(picks, channels_first, out),
                2 => self.pick::<2>(picks, channels_first, out),
                4 => self.pick::<4>(picks, channels_first, out),
                _ => self.pick::<8>(picks, channels_first, out),
            },
            None if is_stitched_as(self.image, channels_first) => out.copy_from_slice(self.bytes),
            None => reorder(Pixels::new(self.bytes, self.layout(!channels_first))?, out),
        }
        Ok(())
    }

    /// Copies the samples, of `N` bytes each, that `picks` name.
    fn pick<const N: usize>(self, picks: &[[usize; 2]], channels_first: bool, out: &mut [u8]) {
        let (count, stride) =
            (self.size[0] * self.size[1], self.image.stored().tile_channels() as usize);
        let (source, out) = (self.bytes.as_chunks::<N>().0, out.as_chunks_mut::<N>().0);
        let (pixel_step, channel_step) = if channels_first { (1, count) } else { (picks.len(), 1) };
        for start in (0..count).step_by(RUN_PIXELS) {
            for (channel, [group, place]) in picks.iter().enumerate() {
                let from = &source[(group * count + start) * stride + place..];
                let to = &mut out[start * pixel_step + channel * channel_step..];
                (0..RUN_PIXELS.min(count - start))
                    .for_each(|at| to[at * pixel_step] = from[at * stride]);
            }
        }
    }
}
