//! Collects the coefficients of decoded MCUs into whole groups for the IDCT.

use fearless_simd::Level;

use super::idct::{GROUP_BLOCKS, GROUP_LEN, Group};
use super::planes::Plane;
use super::scan::{Block, MAX_BLOCKS_PER_MCU};

/// The number of MCUs that are transformed together.
const BATCH_MCUS: usize = GROUP_BLOCKS;

/// The coefficients of the MCUs that wait for the IDCT.
pub struct Batch {
    /// The groups of each row of blocks in an MCU, and then a spare one.
    groups: Groups,
    /// For each block of each MCU, the index in `groups` of its first coefficient.
    places: [[u16; MAX_BLOCKS_PER_MCU]; BATCH_MCUS],
    len: usize,
    /// The number of MCUs in earlier batches.
    transformed: usize,
}

#[repr(align(64))]
struct Groups([Group; MAX_BLOCKS_PER_MCU + 1]);

impl Batch {
    pub fn new(mcu: &[Block]) -> Self {
        let mut places = [[0; _]; _];
        for (number, block) in mcu.iter().enumerate() {
            let first_group = number - block.position[0];
            for (column, places) in places.iter_mut().enumerate() {
                let x = column * block.sampling[0] + block.position[0];
                places[number] =
                    ((first_group + x / GROUP_BLOCKS) * GROUP_LEN + x % GROUP_BLOCKS * 2) as u16;
            }
        }
        Self { groups: Groups([[0; _]; _]), places, len: 0, transformed: 0 }
    }

    pub fn room(&self) -> usize {
        BATCH_MCUS - self.len
    }

    /// Adds zeroed MCUs. Returns all coefficients, and where each of the new blocks starts in them.
    #[inline(always)]
    pub fn add(&mut self, count: usize) -> (&mut [i16], &[[u16; MAX_BLOCKS_PER_MCU]]) {
        self.len += count;
        (self.groups.0.as_flattened_mut(), &self.places[self.len - count..self.len])
    }

    /// Empties the batch into the planes. `None` if a coefficient is too large.
    pub fn transform(&mut self, level: Level, mcu: &[Block], planes: &mut [Plane]) -> Option<()> {
        for (number, block) in mcu.iter().enumerate() {
            if let ([0, row], [across, _]) = (block.position, block.sampling) {
                let groups = &mut self.groups.0[number..][..across];
                planes[block.component].transform(
                    level,
                    groups,
                    [self.transformed * across, row],
                )?;
            }
        }
        self.transformed += std::mem::take(&mut self.len);
        Some(())
    }
}
