//! Decodes one code block, bit plane by bit plane (EBCOT tier 1). Most decoding time is spent here.
//!
//! A code block is scanned in stripes of four rows, column by column. A *group* is 16 columns of a
//! stripe, so a `u64` mask has one bit for each of its coefficients, in scan order. A coding pass
//! finds its coefficients with a few operations on such masks, and never visits the others.

use std::hint::select_unpredictable as select;

use fearless_simd::{Level, Simd, dispatch};

use super::contexts::{self, Orientation};
use super::mq::{Contexts, MqDecoder, MqInput};
use super::neighbours::{Neighbourhood, Neighbours};

pub const MAX_SIDE: usize = 64;
/// The bit of a decoded coefficient that makes it negative. The others are twice its magnitude.
pub const SIGN_BIT: u32 = 1 << 31;
const MAX_GROUPS: usize = MAX_SIDE * MAX_SIDE / 64;
/// The values from a group's first to its last.
const GROUP_VALUES: usize = 3 * MAX_SIDE + 16;

const TOP: u64 = 0x1111_1111_1111_1111;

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

pub struct CodedBlock<'a> {
    pub bytes: &'a [u8],
    pub size: [usize; 2],
    pub orientation: Orientation,
    /// The number of coded bit planes, from 1 to 30. `passes` is at most `3 * bit_planes - 2`.
    pub bit_planes: u32,
    pub passes: u32,
    /// The rows from the top whose coefficients are wanted. The last pass stops after them.
    pub wanted_rows: usize,
}

/// The state of a group's coefficients.
#[derive(Clone, Copy, Default)]
struct Group {
    /// The masks of those that are inside the code block and not yet significant, and are significant.
    insignificant: u64,
    significant: u64,
    /// The masks of those coded in this plane's significance propagation pass, and already refined.
    visited: u64,
    refined: u64,
    neighbours_offset: u16,
    values_offset: u16,
}

pub struct BlockDecoder {
    /// Each coefficient, taken at the midpoint of the range that its decoded bits allow.
    values: [u32; MAX_SIDE * MAX_SIDE],
    neighbours: Neighbours,
    groups: [Group; MAX_GROUPS],
    contexts: Contexts,
    /// The subband's row of [`contexts::SIGNIFICANCE`].
    significance: [u8; 256],
}

impl Default for BlockDecoder {
    fn default() -> Self {
        Self {
            values: [0; _],
            neighbours: Neighbours::default(),
            groups: [Group::default(); _],
            contexts: Contexts::default(),
            significance: [0; _],
        }
    }
}

impl BlockDecoder {
    /// Row `y` of the decoded coefficients. See [`SIGN_BIT`].
    #[inline(always)]
    pub fn row(&self, y: usize) -> &[u32] {
        &self.values[y * MAX_SIDE..][..MAX_SIDE]
    }

    pub fn decode(&mut self, level: Level, coded: &CodedBlock) {
        self.reset(coded);
        let ([width, height], last_pass) = (coded.size, coded.passes + 1);
        let input = &mut MqInput::new(coded.bytes);
        let mut decoder = MqDecoder::new(input);
        // The first bit plane has only a cleanup pass.
        for pass in 2..=last_pass {
            let rows = if pass == last_pass { coded.wanted_rows } else { height };
            let groups = rows.div_ceil(4) * width.div_ceil(16);
            let bit_value = 1 << (coded.bit_planes - pass / 3);
            // Each pass is a function of its own, so that it has all the registers to itself.
            decoder = match pass % 3 {
                0 => dispatch!(level, simd => self.run::<_, 0>(simd, groups, decoder, input, bit_value)),
                1 => dispatch!(level, simd => self.run::<_, 1>(simd, groups, decoder, input, bit_value)),
                _ => dispatch!(level, simd => self.run::<_, 2>(simd, groups, decoder, input, bit_value)),
            };
        }
    }

    fn reset(&mut self, coded: &CodedBlock) {
        let [width, height] = coded.size;
        let (stripes, across) = (height.div_ceil(4), width.div_ceil(16));
        self.values[..height * MAX_SIDE].fill(0);
        self.neighbours.clear(stripes);
        self.contexts.current[..contexts::INITIAL.len()].copy_from_slice(&contexts::INITIAL);
        self.significance = contexts::SIGNIFICANCE[coded.orientation as usize];
        for (stripe, groups) in self.groups.chunks_mut(across).take(stripes).enumerate() {
            let rows = TOP * ((1 << (height - 4 * stripe).min(4)) - 1);
            for (number, group) in groups.iter_mut().enumerate() {
                *group = Group {
                    insignificant: rows >> (4 * (16 - (width - 16 * number).min(16))),
                    neighbours_offset: Neighbours::offset(stripe, number) as u16,
                    values_offset: (4 * stripe * MAX_SIDE + 16 * number) as u16,
                    ..Group::default()
                };
            }
        }
    }

    #[inline(always)]
    fn run<S: Simd, const PASS: u32>(
        &mut self,
        simd: S,
        groups: usize,
        mut decoder: MqDecoder,
        input: &mut MqInput,
        bit_value: u32,
    ) -> MqDecoder {
        for group in &mut self.groups[..groups] {
            let values = &mut self.values[usize::from(group.values_offset)..];
            let mut pass = Pass {
                simd,
                decoder,
                input,
                contexts: &mut self.contexts,
                significance: &self.significance,
                bit_value,
                values: values.first_chunk_mut().expect("the group is inside the block"),
                neighbours: self.neighbours.around(group.neighbours_offset.into()),
            };
            match PASS {
                0 => pass.propagate(group),
                1 => pass.refine(group),
                _ => pass.clean_up(group),
            }
            decoder = pass.decoder;
        }
        decoder
    }
}

/// A coding pass over one group.
struct Pass<'a, 'b, S> {
    simd: S,
    decoder: MqDecoder,
    input: &'a mut MqInput<'b>,
    contexts: &'a mut Contexts,
    significance: &'a [u8; 256],
    /// Twice the value of a bit in the current bit plane.
    bit_value: u32,
    values: &'a mut [u32; GROUP_VALUES],
    neighbours: Neighbourhood<'a>,
}

/// Removes the first coefficient from a mask that has one, and returns its bit.
#[inline(always)]
fn take_first(mask: &mut u64) -> usize {
    let bit = mask.trailing_zeros();
    *mask &= *mask - 1;
    bit as usize % 64
}

impl<S: Simd> Pass<'_, '_, S> {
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
        &mut self.values[bit % 4 * MAX_SIDE + bit / 4]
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
    fn propagate(&mut self, group: &mut Group) {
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
    fn refine(&mut self, group: &mut Group) {
        let mut pending = group.significant & !group.visited;
        let later = std::mem::replace(&mut group.refined, pending);
        let raised = later | self.neighbours.near_significant(self.simd);
        while pending != 0 {
            let bit = take_first(&mut pending);
            let context = contexts::REFINEMENT + (raised >> bit & 1) as u8 + (later >> bit & 1) as u8;
            let is_larger = self.consume(self.peek(context), context);
            let half = self.bit_value / 2;
            *self.value(bit) ^= select(is_larger, half, 3 * half);
        }
    }

    /// The cleanup pass: the coefficients that the other two passes left out. In run-length mode,
    /// one decision covers a column of four that has no significant neighbour.
    #[inline(always)]
    fn clean_up(&mut self, group: &mut Group) {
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
            let context = select(is_run, contexts::RUN_LENGTH, self.significance[self.neighbours.count(bit)]);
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
