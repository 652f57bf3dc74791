//! Finds and validates the true sequence of strides through a scan, some MCUs at a time.
//!
//! A *round* cuts the next bytes into one stretch for each of the `lanes`, and runs them all. From
//! a place that is known to be right, the walk then takes single strides until it reaches a place
//! that a lane has recorded. The rest of that lane's trail must be right too, so the walk adopts
//! it, and goes on to the next lane. A lane's wrong guess costs time, but never changes the result.
//!
//! Every function returns `None` for a stream that may be invalid.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u64x8};
use fearless_simd_macros::simd;

use super::lanes::{LANES, Lanes};
use super::scan::{EntropyCodedData, Scan};
use super::stride::{Place, Strider};

/// The bits in a lane's stretch.
const STRETCH_BITS: Range<usize> = 256..32_768;
/// How far a lane runs into the next stretch, for each block in the period of the Huffman tables.
const OVERLAP_BITS: usize = 96;

#[derive(Default)]
pub struct WalkBuffers {
    lanes: Option<Box<Lanes>>,
    block_starts: Vec<Place>,
}

impl WalkBuffers {
    pub fn capacity(&self) -> usize {
        size_of::<Lanes>() + 8 * self.block_starts.capacity()
    }
}

#[derive(Clone, Copy)]
struct Stretch {
    start: Place,
    end: Place,
    ends_interval: bool,
}

pub struct Walk<'a> {
    level: Level,
    strider: Strider<'a>,
    /// The bit at which each restart interval ends.
    interval_ends: &'a [usize],
    mcu_blocks: usize,
    interval_blocks: usize,
    total_blocks: usize,
    place: Place,
    /// The restart interval that `place` is in.
    interval: usize,
    /// The number in the scan of this round's first block, and of the next block to start.
    blocks: Range<usize>,
    lanes: Option<&'a mut Lanes>,
    block_starts: &'a mut Vec<Place>,
}

impl<'a> Walk<'a> {
    pub fn new(
        level: Level,
        scan: &Scan<'a>,
        coded: &'a EntropyCodedData,
        buffers: &'a mut WalkBuffers,
    ) -> Self {
        let mcu_blocks = scan.blocks().len();
        Self {
            level,
            strider: Strider::new(coded.bits(), scan.blocks()),
            interval_ends: &coded.interval_ends,
            mcu_blocks,
            interval_blocks: scan.interval * mcu_blocks,
            total_blocks: scan.mcus * mcu_blocks,
            place: Place::at(0),
            interval: 0,
            blocks: 0..0,
            lanes: Some(buffers.lanes.get_or_insert_default()),
            block_starts: &mut buffers.block_starts,
        }
    }

    /// The MCUs of this round.
    pub fn mcus(&self) -> Range<usize> {
        self.blocks.start / self.mcu_blocks..self.blocks.end / self.mcu_blocks
    }

    /// The start of each block of this round from MCU `mcu` on, and then the end of the last.
    pub fn block_starts(&self, mcu: usize) -> &[Place] {
        &self.block_starts[mcu * self.mcu_blocks - self.blocks.start..]
    }

    /// Walks one or more whole MCUs from number `mcu`, which starts at `bit`. Tries not to go far
    /// past MCU number `goal`.
    pub fn run_round(&mut self, mcu: usize, bit: usize, goal: usize) -> Option<()> {
        self.blocks = mcu * self.mcu_blocks..mcu * self.mcu_blocks;
        (self.place, self.interval) = (Place::at(bit), self.blocks.start / self.interval_blocks);
        let stretches = self.plan(goal)?;
        let first = stretches[0]?;
        let all = stretches.map(|stretch| stretch.unwrap_or(first));
        let lanes = self.lanes.take()?;
        let (starts, ends) = (all.map(|it| it.start), all.map(|it| it.end));
        let trails = lanes.run(self.level, &self.strider, starts, ends);

        self.block_starts.clear();
        for (stretch, trail) in stretches.iter().flatten().zip(trails) {
            self.follow(trail)?;
            if stretch.ends_interval {
                self.finish_interval()?;
            }
        }
        self.lanes = Some(lanes);
        self.stride_to(self.blocks.end.next_multiple_of(self.mcu_blocks))?;
        if self.interval < self.interval_ends.len() && self.blocks.end >= self.interval_limit() {
            self.finish_interval()?;
        }
        self.block_starts.push(self.place);
        Some(())
    }

    /// Cuts the next bits into stretches of similar lengths, none of which spans two intervals.
    fn plan(&self, goal: usize) -> Option<[Option<Stretch>; LANES]> {
        let bits_left = self.interval_ends.last()?.checked_sub(self.place.bit())?;
        let blocks_wanted = goal * self.mcu_blocks - self.blocks.end;
        let per_lane = bits_left * blocks_wanted / (self.total_blocks - self.blocks.end) / LANES;
        let rounds = per_lane.div_ceil(STRETCH_BITS.end).max(1);
        let ideal = (per_lane / rounds).max(STRETCH_BITS.start);
        let overlap = OVERLAP_BITS * self.strider.period;

        let (mut next, mut interval) = (self.place, self.interval);
        Some(std::array::from_fn(|_| {
            let interval_end = *self.interval_ends.get(interval)?;
            let length = interval_end - next.bit();
            let parts = ((length + ideal / 2) / ideal).max(1);
            let end = next.bit() + length / parts;
            interval += usize::from(parts == 1);
            Some(Stretch {
                start: std::mem::replace(&mut next, Place::at(end)),
                end: Place::at(interval_end.min(end + overlap)),
                ends_interval: parts == 1,
            })
        }))
    }

    /// Takes strides until it meets a trail, and adopts that up to the end of the restart interval.
    fn follow(&mut self, trail: &[Place]) -> Option<()> {
        // The interval's last byte may be padding, which only the number of blocks can tell.
        let last_byte = self.interval_ends[self.interval].saturating_sub(8);
        let mut trail = &trail[..trail.partition_point(|place| place.bit() < last_byte)];
        while let [first, rest @ ..] = trail {
            if self.place.bit() < first.bit() {
                self.stride()?;
            } else if self.strider.are_in_step(self.place, *first) {
                let (last, taken) = trail.split_last()?;
                self.place = last.without_flag();
                self.blocks.end += dispatch!(self.level, simd => {
                    append_block_starts(simd, taken, self.block_starts)
                })?;
                break;
            } else {
                trail = rest;
            }
        }
        Some(())
    }

    /// The number of blocks up to the end of the current restart interval.
    fn interval_limit(&self) -> usize {
        self.total_blocks.min((self.interval + 1) * self.interval_blocks)
    }

    /// Strides through the rest of a restart interval, whose last block must end in its last byte.
    fn finish_interval(&mut self) -> Option<()> {
        let limit = self.interval_limit();
        self.stride_to(limit)?;
        let unread = self.interval_ends[self.interval] - self.place.bit();
        (self.place, self.interval) =
            (Place::at(self.interval_ends[self.interval]), self.interval + 1);
        (self.blocks.end == limit && unread < 8).then_some(())
    }

    /// Takes strides to the end of a block, once at least `blocks` blocks of the scan have started.
    fn stride_to(&mut self, blocks: usize) -> Option<()> {
        while self.blocks.end < blocks || !self.place.starts_block() {
            self.stride()?;
        }
        Some(())
    }

    fn stride(&mut self) -> Option<()> {
        let mut record = self.place;
        self.place = self.strider.skip(record, &mut record);
        if record.starts_block() {
            self.block_starts.push(record);
            self.blocks.end += 1;
        }
        (!record.is_invalid() && self.place.bit() <= self.interval_ends[self.interval])
            .then_some(())
    }
}

/// Appends the block starts in a trail, and returns their number. `None` if a stride is invalid.
#[simd]
fn append_block_starts<S: Simd>(
    simd: S,
    trail: &[Place],
    starts: &mut Vec<Place>,
) -> Option<usize> {
    let (before, mut count) = (starts.len(), 0);
    starts.extend_from_slice(trail);
    let out = bytemuck::cast_slice_mut(&mut starts[before..]);
    let (vectors, rest) = bytemuck::cast_slice(trail).as_chunks::<8>();
    let mut flags = u64x8::splat(simd, 0);
    for places in vectors {
        let places = u64x8::from_slice(simd, places);
        let is_start = (places & Place::POSITION).simd_eq(0);
        places.compress(is_start).store_slice(&mut out[count..count + 8]);
        count += is_start.to_bitmask().count_ones() as usize;
        flags |= places;
    }
    for &place in rest {
        out[count] = place;
        count += usize::from(place & Place::POSITION == 0);
        flags |= place;
    }
    starts.truncate(before + count);
    (flags & Place::INVALID).simd_eq(0).all_true().then_some(count)
}
