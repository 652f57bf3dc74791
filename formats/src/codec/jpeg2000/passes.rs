//! The three coding passes of a bit plane.
//!
//! A code block is scanned in stripes of four rows, column by column. A *group* is 16 columns of a
//! stripe, so a `u64` mask has one bit for each of its coefficients, in scan order. A pass finds
//! its coefficients with a few operations on such masks, and never visits the others.

use std::hint::select_unpredictable as select;

use fearless_simd::Simd;

use super::contexts;
use super::mq::{Contexts, MqDecoder, MqInput};
use super::neighbours::Neighbourhood;
use super::{MAX_BLOCK_SIDE, SIGN_BIT};

/// The values from a group's first to its last.
const GROUP_VALUES: usize = 3 * MAX_BLOCK_SIDE + 16;
/// The mask of a group's top row.
pub const TOP: u64 = 0x1111_1111_1111_1111;

/// For each coefficient of a group, the mask of its neighbours that come later in scan order.
static LATER_NEIGHBOURS: [u64; 64] = {
    let in_first_column: [u64; 4] = [0x32, 0x74, 0xE8, 0xC0];
    let mut later = [0; 64];
    let mut at = 0;
    while at < 64 {
        later[at] = in_first_column[at % 4] << (at / 4 * 4);
        at += 1;
    }
    later
};

/// The state of a group's coefficients.
#[derive(Clone, Copy, Default)]
pub struct Group {
    /// The mask of those that are inside the code block, and not yet significant.
    pub insignificant: u64,
    pub significant: u64,
    /// The masks of those coded in this plane's significance propagation pass, and already refined.
    pub visited: u64,
    pub refined: u64,
    /// Where the group is in the code block's neighbours and values.
    pub neighbours_offset: u16,
    pub values_offset: u16,
}

/// A coding pass over one group.
pub struct Pass<'a, S> {
    pub simd: S,
    pub decoder: MqDecoder,
    pub input: &'a mut MqInput,
    pub contexts: &'a mut Contexts,
    pub significance: &'a [u8; 256],
    /// Twice the value of a bit in the current bit plane.
    pub bit_value: u32,
    pub values: &'a mut [u32; GROUP_VALUES],
    pub neighbours: Neighbourhood<'a>,
}

/// Removes the first coefficient from a mask that has one, and returns its bit.
#[inline(always)]
fn take_first(mask: &mut u64) -> usize {
    let bit = mask.trailing_zeros();
    *mask &= *mask - 1;
    bit as usize % 64
}

impl<S: Simd> Pass<'_, S> {
    #[inline(always)]
    fn peek(&self, context: u8) -> bool {
        self.decoder.peek(self.contexts.current[usize::from(context)])
    }

    #[inline(always)]
    fn consume(&mut self, decision: bool, context: u8) -> bool {
        self.decoder.consume(decision, self.contexts, context, self.input);
        decision
    }

    #[inline(always)]
    fn value(&mut self, bit: usize) -> &mut u32 {
        &mut self.values[bit % 4 * MAX_BLOCK_SIDE + bit / 4]
    }

    /// Decodes the sign of a newly significant coefficient, and tells its neighbours.
    #[inline(always)]
    fn decode_sign(&mut self, bit: usize) {
        let (context, xor_bit) = contexts::SIGN[self.neighbours.sum_of_signs(bit)];
        self.neighbours.add_significant(self.simd, bit);
        let is_negative = self.consume(self.peek(context), context) != xor_bit;
        self.neighbours.add_sign(self.simd, bit, is_negative);
        *self.value(bit) = u32::from(is_negative) * SIGN_BIT + self.bit_value / 2 * 3;
    }

    /// The significance propagation pass: insignificant coefficients with a significant neighbour.
    #[inline(always)]
    pub fn propagate(&mut self, group: &mut Group) {
        let mut pending = group.insignificant & self.neighbours.near_significant(self.simd);
        let (mut visited, mut found) = (pending, 0);
        while pending != 0 {
            let bit = take_first(&mut pending);
            let context = self.significance[self.neighbours.count(bit)];
            if !self.peek(context) {
                self.consume(false, context);
                continue;
            }
            pending |= LATER_NEIGHBOURS[bit] & group.insignificant;
            self.consume(true, context);
            self.decode_sign(bit);
            found |= 1 << bit;
            visited |= pending;
        }
        group.visited = visited;
        group.significant |= found;
        group.insignificant ^= found;
    }

    /// The magnitude refinement pass: one more bit of coefficients significant in an earlier plane.
    #[inline(always)]
    pub fn refine(&mut self, group: &mut Group) {
        let mut pending = group.significant & !group.visited;
        let later = std::mem::replace(&mut group.refined, pending);
        let raised = later | self.neighbours.near_significant(self.simd);
        while pending != 0 {
            let bit = take_first(&mut pending);
            let context =
                contexts::REFINEMENT + (raised >> bit & 1) as u8 + (later >> bit & 1) as u8;
            let is_larger = self.consume(self.peek(context), context);
            let half = self.bit_value / 2;
            *self.value(bit) ^= select(is_larger, half, 3 * half);
        }
    }

    /// The cleanup pass: the coefficients that the other two passes left out. In run-length mode,
    /// one decision covers a column of four that has no significant neighbour.
    #[inline(always)]
    pub fn clean_up(&mut self, group: &mut Group) {
        let candidates = group.insignificant & !group.visited;
        let mut not_run_length = self.neighbours.near_significant(self.simd) | !candidates;
        not_run_length |= not_run_length >> 1;
        not_run_length |= not_run_length >> 2;
        let mut runs = TOP & !not_run_length;
        // For a run-length column, visit only the top coefficient.
        let mut pending = candidates & !(runs * 0b1110);
        let run_context = self.contexts.current[usize::from(contexts::RUN_LENGTH)];
        if pending == runs && self.decoder.skip_zero_decisions(run_context, runs.count_ones()) {
            return;
        }
        let mut found = 0;
        while pending != 0 {
            let mut bit = take_first(&mut pending);
            let is_run = runs >> bit & 1 == 1;
            let context =
                select(is_run, contexts::RUN_LENGTH, self.significance[self.neighbours.count(bit)]);
            if !self.peek(context) {
                self.consume(false, context);
                continue;
            }
            self.consume(true, context);
            if is_run {
                bit |= 2 * usize::from(self.decoder.decode_uniform(self.input));
                bit |= usize::from(self.decoder.decode_uniform(self.input));
            }
            // The new significant coefficient ends run-length mode for this column and the next.
            let columns = 0xFF << (bit & !3);
            runs &= !columns;
            pending |= candidates & columns & (!1 << bit);
            self.decode_sign(bit);
            found |= 1 << bit;
        }
        group.significant |= found;
        group.insignificant ^= found;
    }
}
