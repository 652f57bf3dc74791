//! Decodes one code block, bit plane by bit plane (EBCOT tier 1). Most decoding time is spent here.
//!
//! A code block is scanned in stripes of four rows, column by column. A *group* is 16 columns of a
//! stripe, so a `u64` mask has one bit for each of its coefficients, in scan order. A coding pass
//! finds its coefficients with a few operations on such masks, and never visits the others.

use std::hint::select_unpredictable as select;

use super::contexts::{self, Contexts, DIAGONAL, HORIZONTAL, Orientation, VERTICAL};
use super::mq::{MqDecoder, MqInput};

pub const MAX_SIDE: usize = 64;
/// The row stride of the per-coefficient arrays, in cells, including a margin.
const PITCH: usize = MAX_SIDE + 8;
const STRIPES: usize = MAX_SIDE / 4;
const GROUPS: usize = MAX_SIDE / 16;
/// The cells from a group's top left neighbour to just past its bottom right neighbour.
const GROUP_CELLS: usize = 5 * PITCH + 20;
const CELLS: usize = (MAX_SIDE + 2) * PITCH;

const TOP: u64 = 0x1111_1111_1111_1111;
const BOTTOM: u64 = TOP << 3;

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
}

pub struct BlockDecoder {
    /// Twice each coefficient, taken at the midpoint of the range that its decoded bits allow.
    values: [i32; CELLS],
    /// For each coefficient, the weighted count of its significant neighbours.
    neighbour_counts: [u8; CELLS],
    signs: [i8; CELLS],
    /// The masks of significant coefficients, by stripe and group, with a margin of one.
    significant: [[u64; GROUPS + 2]; STRIPES + 2],
    /// The masks of the coefficients coded in this bit plane's significance propagation pass.
    visited: [[u64; GROUPS]; STRIPES],
}

impl Default for BlockDecoder {
    fn default() -> Self {
        Self {
            values: [0; _],
            neighbour_counts: [0; _],
            signs: [0; _],
            significant: [[0; _]; _],
            visited: [[0; _]; _],
        }
    }
}

struct PassState<'a> {
    decoder: MqDecoder,
    input: &'a mut MqInput<'a>,
    contexts: &'a mut Contexts,
    significance: &'static [u8; 256],
    /// Twice the value of a bit in the current bit plane.
    bit_value: i32,
}

impl PassState<'_> {
    #[inline(always)]
    fn decode(&mut self, context: usize) -> bool {
        self.decoder.decode(&mut self.contexts[context % 32], self.input)
    }
}

/// The per-coefficient arrays for one group and its neighbours.
struct Group<'a> {
    values: &'a mut [i32; GROUP_CELLS],
    neighbour_counts: &'a mut [u8; GROUP_CELLS],
    signs: &'a mut [i8; GROUP_CELLS],
}

/// The index in a [`Group`]'s arrays of the coefficient at mask position `bit`.
#[inline(always)]
fn cell(bit: u32) -> usize {
    let bit = bit as usize % 64;
    (bit % 4 + 1) * PITCH + bit / 4 + 1
}

impl Group<'_> {
    #[inline(always)]
    fn context(&self, bit: u32, state: &PassState) -> usize {
        state.significance[usize::from(self.neighbour_counts[cell(bit)])].into()
    }

    /// Decodes the sign of a newly significant coefficient, and updates its neighbours' counts.
    #[inline(always)]
    fn decode_sign(&mut self, bit: u32, state: &mut PassState) {
        const ABOVE: u32 = u32::from_ne_bytes([DIAGONAL, VERTICAL, DIAGONAL, 0]);
        const BESIDE: u32 = u32::from_ne_bytes([HORIZONTAL, 0, HORIZONTAL, 0]);
        let at = cell(bit);
        for (middle, weights) in [(at - PITCH, ABOVE), (at, BESIDE), (at + PITCH, ABOVE)] {
            let neighbour_counts = &mut self.neighbour_counts[middle - 1..middle + 3];
            let sums = bytemuck::pod_read_unaligned::<u32>(neighbour_counts) + weights;
            neighbour_counts.copy_from_slice(&sums.to_ne_bytes());
        }
        let signs = &mut *self.signs;
        let (context, xor_bit) = contexts::sign_context(
            signs[at - 1] + signs[at + 1],
            signs[at - PITCH] + signs[at + PITCH],
        );
        let sign = select(state.decode(context) != xor_bit, -1, 1);
        signs[at] = sign;
        self.values[at] = i32::from(sign) * (state.bit_value + state.bit_value / 2);
    }
}

impl BlockDecoder {
    /// Row `y` of the decoded coefficients, each doubled.
    #[inline(always)]
    pub fn row(&self, y: usize) -> &[i32] {
        &self.values[(y + 1) * PITCH + 1..][..MAX_SIDE]
    }

    #[inline(always)]
    pub fn decode(&mut self, coded: &CodedBlock) {
        let [width, height] = coded.size;
        let cells = (height + 2) * PITCH;
        self.values[..cells].fill(0);
        self.neighbour_counts[..cells].fill(0);
        self.signs[..cells].fill(0);
        self.significant = [[0; _]; _];
        self.visited = [[0; _]; _];

        let mut input = MqInput::new(coded.bytes);
        let mut contexts = contexts::INITIAL;
        let mut state = PassState {
            decoder: MqDecoder::new(&mut input),
            input: &mut input,
            contexts: &mut contexts,
            significance: &contexts::SIGNIFICANCE[coded.orientation as usize],
            bit_value: 0,
        };
        // The first bit plane has only a cleanup pass.
        for pass in 2..coded.passes + 2 {
            state.bit_value = 1 << (coded.bit_planes - pass / 3);
            for stripe in 0..height.div_ceil(4).min(STRIPES) {
                let rows = TOP * ((1 << (height - 4 * stripe).min(4)) - 1);
                for group in 0..width.div_ceil(16).min(GROUPS) {
                    let inside = rows >> (4 * (16 - (width - 16 * group).min(16)));
                    match pass % 3 {
                        0 => self.propagation_pass(stripe, group, inside, &mut state),
                        1 => self.refinement_pass(stripe, group, &mut state),
                        _ => self.cleanup_pass(stripe, group, inside, &mut state),
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn group(&mut self, stripe: usize, group: usize) -> Group<'_> {
        #[inline(always)]
        fn from<T>(cells: &mut [T], corner: usize) -> &mut [T; GROUP_CELLS] {
            cells[corner..].first_chunk_mut().expect("a block has a margin")
        }
        let corner = 4 * stripe * PITCH + 16 * group;
        Group {
            values: from(&mut self.values, corner),
            neighbour_counts: from(&mut self.neighbour_counts, corner),
            signs: from(&mut self.signs, corner),
        }
    }

    /// The mask of a group's coefficients that are significant or have a significant neighbour.
    #[inline(always)]
    fn near_significant(&self, stripe: usize, group: usize) -> u64 {
        let spread = |group: usize| {
            let above = self.significant[stripe][group];
            let own = self.significant[stripe + 1][group];
            let below = self.significant[stripe + 2][group];
            own | (own << 1 & !TOP)
                | (own >> 1 & !BOTTOM)
                | (above >> 3 & TOP)
                | (below << 3 & BOTTOM)
        };
        let own = spread(group + 1);
        own | own << 4 | own >> 4 | spread(group) >> 60 | spread(group + 2) << 60
    }

    /// The significance propagation pass: insignificant coefficients with a significant neighbour.
    #[inline(always)]
    fn propagation_pass(
        &mut self,
        stripe: usize,
        group: usize,
        inside: u64,
        state: &mut PassState,
    ) {
        let candidates = inside & !self.significant[stripe + 1][group + 1];
        let mut pending = candidates & self.near_significant(stripe, group);
        let mut visited = pending;
        let mut newly_significant = 0;
        let mut cells = self.group(stripe, group);
        while pending != 0 {
            let bit = pending.trailing_zeros();
            pending &= pending - 1;
            if state.decode(cells.context(bit, state)) {
                cells.decode_sign(bit, state);
                newly_significant |= 1 << bit;
                pending |= LATER_NEIGHBOURS[bit as usize] & candidates;
                visited |= pending;
            }
        }
        self.significant[stripe + 1][group + 1] |= newly_significant;
        self.visited[stripe][group] = visited;
    }

    /// The magnitude refinement pass: one more bit of coefficients significant in an earlier plane.
    #[inline(always)]
    fn refinement_pass(&mut self, stripe: usize, group: usize, state: &mut PassState) {
        let mut pending = self.significant[stripe + 1][group + 1] & !self.visited[stripe][group];
        let cells = self.group(stripe, group);
        let half = state.bit_value / 2;
        while pending != 0 {
            let at = cell(pending.trailing_zeros());
            pending &= pending - 1;
            let value = cells.values[at];
            let is_first = value.abs() / 4 < state.bit_value;
            let kind = select(is_first, usize::from(cells.neighbour_counts[at] != 0), 2);
            let is_larger = state.decode(contexts::REFINEMENT + kind);
            cells.values[at] = value + select(is_larger != (value < 0), half, -half);
        }
    }

    /// The cleanup pass: the coefficients that the other two passes left out. In run-length mode,
    /// one decision covers a column of four that has no significant neighbour.
    #[inline(always)]
    fn cleanup_pass(&mut self, stripe: usize, group: usize, inside: u64, state: &mut PassState) {
        let candidates =
            inside & !self.significant[stripe + 1][group + 1] & !self.visited[stripe][group];
        let mut not_run_length = self.near_significant(stripe, group) | !candidates;
        not_run_length |= not_run_length >> 1;
        not_run_length |= not_run_length >> 2;
        let mut runs = TOP & !not_run_length;
        // For a run-length column, visit only the top coefficient.
        let mut pending = candidates & !(runs * 0b1110);
        if pending == runs
            && state
                .decoder
                .skip_zero_decisions(state.contexts[contexts::RUN_LENGTH], runs.count_ones())
        {
            return;
        }
        let mut newly_significant = 0;
        let mut cells = self.group(stripe, group);
        while pending != 0 {
            let mut bit = pending.trailing_zeros();
            pending &= pending - 1;
            let is_run = runs >> bit & 1 == 1;
            if !state.decode(select(is_run, contexts::RUN_LENGTH, cells.context(bit, state))) {
                continue;
            }
            if is_run {
                bit += 2 * u32::from(state.decode(contexts::UNIFORM));
                bit += u32::from(state.decode(contexts::UNIFORM));
            }
            cells.decode_sign(bit, state);
            newly_significant |= 1 << bit;
            // The new significant coefficient ends run-length mode for this column and the next.
            let columns = 0xFF << (bit & !3);
            runs &= !columns;
            pending |= candidates & columns & (!1 << bit);
        }
        self.significant[stripe + 1][group + 1] |= newly_significant;
    }
}
