//! The samples of a JPEG's components, between the IDCT and colour conversion.

use fearless_simd::{Level, dispatch};

use super::idct::{self, GROUP_BLOCKS, Group, Quantisers};
use crate::codec::colour::ROW_PADDING;
use crate::codec::{Window, scratch_slice};

/// One component's samples in a rectangle of MCUs.
///
/// A batch goes on from one row of MCUs to the next, so that none is left partly empty. The samples
/// are therefore stored as a strip that is one MCU high, with the rows of MCUs one after another.
#[derive(Default)]
pub struct Plane {
    /// The strip, with padding before and after it.
    strip: Vec<u8>,
    pitch: usize,
    /// The samples along one side of a block: 8, or 4 at half resolution.
    block_side: usize,
    /// The samples down an MCU, and across the rectangle.
    mcu_height: usize,
    width: usize,
    /// The position of the first sample in the whole component.
    origin: [usize; 2],
    quantisers: Quantisers,
}

impl Plane {
    pub fn capacity(&self) -> usize {
        self.strip.capacity()
    }

    /// Prepares for a rectangle of MCUs, in each of which the component has `sampling` blocks.
    pub fn start(&mut self, mcus: &Window, sampling: [u32; 2], table: &[u8; 64], is_halved: bool) {
        self.block_side = if is_halved { 4 } else { 8 };
        let [mcu_width, mcu_height] = sampling.map(|count| count as usize * self.block_side);
        self.origin = [mcus.left as usize * mcu_width, mcus.top as usize * mcu_height];
        (self.width, self.mcu_height) = (mcus.width() * mcu_width, mcu_height);
        self.quantisers = idct::quantisers(table);
        // An odd number of batches keeps the strip's rows from sharing sets of the CPU cache.
        self.pitch = (mcus.area().div_ceil(GROUP_BLOCKS) | 1) * GROUP_BLOCKS * mcu_width;
        scratch_slice(&mut self.strip, self.pitch * mcu_height + 3 * ROW_PADDING);
    }

    /// Transforms `groups` into the strip, from the block at column `x` and row `y` of it on.
    pub fn transform(
        &mut self,
        level: Level,
        groups: &mut [Group],
        [x, y]: [usize; 2],
    ) -> Option<()> {
        let out = &mut self.strip[ROW_PADDING + (y * self.pitch + x) * self.block_side..];
        let is_halved = self.block_side == 4;
        dispatch!(level, simd => {
            idct::transform(simd, groups, &self.quantisers, is_halved, out, self.pitch)
        })
    }

    /// The samples of row `y` from column `x - 1` on. Those outside the rectangle are stale, and at
    /// least [`ROW_PADDING`] of them follow it.
    #[inline(always)]
    pub fn row_around(&self, x: usize, y: usize) -> &[u8] {
        let y = y - self.origin[1];
        let start =
            (y >> self.mcu_height.ilog2()) * self.width + (y & (self.mcu_height - 1)) * self.pitch;
        &self.strip[ROW_PADDING - 1 + start + x - self.origin[0]..]
    }
}
