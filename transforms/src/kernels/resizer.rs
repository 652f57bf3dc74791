//! Chooses the kernel that resizes an image.

use tilecache_protocol::{Result, SampleType};

use super::resize_planes::PlaneResizer;
use super::resize_rgb::RgbResizer;
use super::weights::Resize;
use crate::image::{Layout, Pixels};

/// Resizes an image of any type, whose rows may arrive in several parts. Reusing a resizer saves
/// its allocations, and its weights while the filters stay the same.
#[derive(Default)]
pub struct Resizer {
    rgb: RgbResizer,
    planes: PlaneResizer,
}

impl Resizer {
    /// Whether the source and the output must have their channels first. If not, they are last.
    pub fn needs_planes(layout: Layout) -> bool {
        (layout.channels, layout.sample_type) != (3, SampleType::U8)
    }

    /// Prepares for the rows of [`Resize::source`], whose pixels are those of `layout`.
    pub fn start(&mut self, resize: &Resize, layout: Layout) -> Result<()> {
        if Self::needs_planes(layout) { self.planes.start(resize) } else { self.rgb.start(resize) }
    }

    /// Consumes the next source rows, and writes every row of `out` that they complete.
    pub fn add(&mut self, rows: Pixels, out: &mut [u8]) -> Result<()> {
        match Self::needs_planes(rows.layout) {
            true => self.planes.add(rows, out),
            false => self.rgb.add(rows, out),
        }
    }
}
