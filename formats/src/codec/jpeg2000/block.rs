//! Decodes one code block, bit plane by bit plane (EBCOT tier 1). Most decoding time is spent here.
//!
//! A code block is scanned in stripes of four rows, column by column. A *group* is 16 columns of a
//! stripe, so a `u64` mask has one bit for each of its coefficients, in scan order. A coding pass
//! finds its coefficients with a few operations on such masks, and never visits the others.

use std::hint::select_unpredictable as select;

use super::contexts::{self, Contexts, DIAGONAL, HORIZONTAL, Orientation, VERTICAL};
use super::mq::{Decoder, Input};

/// The longest side of a code block, in coefficients.
pub const SIDE: usize = 64;
/// The row stride of the per-coefficient arrays, in cells, including a margin.
const PITCH: usize = SIDE + 8;
const STRIPES: usize = SIDE / 4;
const GROUPS: usize = SIDE / 16;
/// The cells from a group's top left neighbour to just past its bottom right neighbour.
const REACH: usize = 5 * PITCH + 20;
const CELLS: usize = (SIDE + 2) * PITCH;

/// The mask of a group's top row.
const TOP: u64 = 0x1111_1111_1111_1111;
const BOTTOM: u64 = TOP << 3;

/// For each coefficient of a group, the mask of its neighbours that come later in scan order.
static LATER: [u64; 64] = {
    let in_first_column: [u64; 4] = [0x32, 0x74, 0xE8, 0xC0];
    let mut later = [0; 64];
    let mut at = 0;
    while at < 64 {
        later[at] = in_first_column[at % 4] << (at / 4 * 4);
        at += 1;
    }
    later
};

/// A code block's compressed data, and its parameters from the packet headers.
pub struct Coded<'a> {
    pub bytes: &'a [u8],
    pub size: [usize; 2],
    pub orientation: Orientation,
    /// The number of coded bit planes, from 1 to 30. `passes` is at most `3 * bit_planes - 2`.
    pub planes: u32,
    pub passes: u32,
}

pub struct Block {
    /// Twice each coefficient, reconstructed at the midpoint of the range that its decoded bits
    /// allow.
    values: [i32; CELLS],
    /// For each coefficient, the weighted count of its significant neighbours.
    counts: [u8; CELLS],
    signs: [i8; CELLS],
    /// The masks of significant coefficients, by stripe and group, with a margin of one.
    significant: [[u64; GROUPS + 2]; STRIPES + 2],
    /// The masks of the coefficients coded in this bit plane's significance propagation pass.
    visited: [[u64; GROUPS]; STRIPES],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            values: [0; _],
            counts: [0; _],
            signs: [0; _],
            significant: [[0; _]; _],
            visited: [[0; _]; _],
        }
    }
}

/// The MQ decoder, contexts and current bit plane that a coding pass uses.
struct Coder<'a> {
    decoder: Decoder,
    input: &'a mut Input<'a>,
    contexts: &'a mut Contexts,
    significance: &'static [u8; 256],
    /// Twice the value of a bit in the current bit plane.
    one: i32,
}

impl Coder<'_> {
    #[inline(always)]
    fn decide(&mut self, context: usize) -> bool {
        self.decoder.decide(&mut self.contexts[context % 32], self.input)
    }
}

/// The per-coefficient arrays for one group and its neighbours.
struct Group<'a> {
    values: &'a mut [i32; REACH],
    counts: &'a mut [u8; REACH],
    signs: &'a mut [i8; REACH],
}

/// The index in a [`Group`]'s arrays of the coefficient at mask position `bit`.
#[inline(always)]
fn cell(bit: u32) -> usize {
    let bit = bit as usize % 64;
    (bit % 4 + 1) * PITCH + bit / 4 + 1
}

impl Group<'_> {
    #[inline(always)]
    fn context(&self, bit: u32, coder: &Coder) -> usize {
        coder.significance[usize::from(self.counts[cell(bit)])].into()
    }

    /// Decodes the sign of a newly significant coefficient, and updates its neighbours' counts.
    #[inline(always)]
    fn begin(&mut self, bit: u32, coder: &mut Coder) {
        const ABOVE: u32 = u32::from_ne_bytes([DIAGONAL, VERTICAL, DIAGONAL, 0]);
        const BESIDE: u32 = u32::from_ne_bytes([HORIZONTAL, 0, HORIZONTAL, 0]);
        let at = cell(bit);
        for (middle, weights) in [(at - PITCH, ABOVE), (at, BESIDE), (at + PITCH, ABOVE)] {
            let counts = &mut self.counts[middle - 1..middle + 3];
            let sums = bytemuck::pod_read_unaligned::<u32>(counts) + weights;
            counts.copy_from_slice(&sums.to_ne_bytes());
        }
        let signs = &mut *self.signs;
        let (context, is_turned) = contexts::for_sign(
            signs[at - 1] + signs[at + 1],
            signs[at - PITCH] + signs[at + PITCH],
        );
        let sign = select(coder.decide(context) != is_turned, -1, 1);
        signs[at] = sign;
        self.values[at] = i32::from(sign) * (coder.one + coder.one / 2);
    }
}

impl Block {
    /// Row `y` of the decoded coefficients, each doubled.
    #[inline(always)]
    pub fn row(&self, y: usize) -> &[i32] {
        &self.values[(y + 1) * PITCH + 1..][..SIDE]
    }

    #[inline(always)]
    pub fn decode(&mut self, coded: &Coded) {
        let [width, height] = coded.size;
        let cells = (height + 2) * PITCH;
        self.values[..cells].fill(0);
        self.counts[..cells].fill(0);
        self.signs[..cells].fill(0);
        self.significant = [[0; _]; _];
        self.visited = [[0; _]; _];

        let mut input = Input::new(coded.bytes);
        let mut contexts = contexts::INITIAL;
        let mut coder = Coder {
            decoder: Decoder::new(&mut input),
            input: &mut input,
            contexts: &mut contexts,
            significance: &contexts::SIGNIFICANCE[coded.orientation as usize],
            one: 0,
        };
        // The first bit plane has only a cleanup pass.
        for pass in 2..coded.passes + 2 {
            coder.one = 1 << (coded.planes - pass / 3);
            for stripe in 0..height.div_ceil(4).min(STRIPES) {
                let rows = TOP * ((1 << (height - 4 * stripe).min(4)) - 1);
                for group in 0..width.div_ceil(16).min(GROUPS) {
                    let inside = rows >> (4 * (16 - (width - 16 * group).min(16)));
                    match pass % 3 {
                        0 => self.propagate(stripe, group, inside, &mut coder),
                        1 => self.refine(stripe, group, &mut coder),
                        _ => self.clean_up(stripe, group, inside, &mut coder),
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn group(&mut self, stripe: usize, group: usize) -> Group<'_> {
        #[inline(always)]
        fn from<T>(cells: &mut [T], corner: usize) -> &mut [T; REACH] {
            cells[corner..].first_chunk_mut().expect("a block has a margin")
        }
        let corner = 4 * stripe * PITCH + 16 * group;
        Group {
            values: from(&mut self.values, corner),
            counts: from(&mut self.counts, corner),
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

    /// Decodes the insignificant coefficients that have a significant neighbour.
    #[inline(always)]
    fn propagate(&mut self, stripe: usize, group: usize, inside: u64, coder: &mut Coder) {
        let open = inside & !self.significant[stripe + 1][group + 1];
        let mut left = open & self.near_significant(stripe, group);
        let mut visited = left;
        let mut found = 0;
        let mut cells = self.group(stripe, group);
        while left != 0 {
            let bit = left.trailing_zeros();
            left &= left - 1;
            if coder.decide(cells.context(bit, coder)) {
                cells.begin(bit, coder);
                found |= 1 << bit;
                left |= LATER[bit as usize] & open;
                visited |= left;
            }
        }
        self.significant[stripe + 1][group + 1] |= found;
        self.visited[stripe][group] = visited;
    }

    /// Decodes one more bit of each coefficient that became significant in an earlier bit plane.
    #[inline(always)]
    fn refine(&mut self, stripe: usize, group: usize, coder: &mut Coder) {
        let mut left = self.significant[stripe + 1][group + 1] & !self.visited[stripe][group];
        let cells = self.group(stripe, group);
        let half = coder.one / 2;
        while left != 0 {
            let at = cell(left.trailing_zeros());
            left &= left - 1;
            let value = cells.values[at];
            let is_first = value.abs() / 4 < coder.one;
            let kind = select(is_first, usize::from(cells.counts[at] != 0), 2);
            let is_larger = coder.decide(contexts::REFINEMENT + kind);
            cells.values[at] = value + select(is_larger != (value < 0), half, -half);
        }
    }

    /// Decodes the coefficients that the other two passes left out. In run-length mode, one
    /// decision covers a column of four that has no significant neighbour.
    #[inline(always)]
    fn clean_up(&mut self, stripe: usize, group: usize, inside: u64, coder: &mut Coder) {
        let open = inside & !self.significant[stripe + 1][group + 1] & !self.visited[stripe][group];
        let mut busy = self.near_significant(stripe, group) | !open;
        busy |= busy >> 1;
        busy |= busy >> 2;
        let mut runs = TOP & !busy;
        // For a run-length column, visit only the top coefficient.
        let mut left = open & !(runs * 0b1110);
        if left == runs
            && coder.decoder.skip_if_false(coder.contexts[contexts::RUN], runs.count_ones())
        {
            return;
        }
        let mut found = 0;
        let mut cells = self.group(stripe, group);
        while left != 0 {
            let mut bit = left.trailing_zeros();
            left &= left - 1;
            let is_run = runs >> bit & 1 == 1;
            if !coder.decide(select(is_run, contexts::RUN, cells.context(bit, coder))) {
                continue;
            }
            if is_run {
                bit += 2 * u32::from(coder.decide(contexts::UNIFORM));
                bit += u32::from(coder.decide(contexts::UNIFORM));
            }
            cells.begin(bit, coder);
            found |= 1 << bit;
            // The new significant coefficient ends run-length mode for this column and the next.
            let columns = 0xFF << (bit & !3);
            runs &= !columns;
            left |= open & columns & (!1 << bit);
        }
        self.significant[stripe + 1][group + 1] |= found;
    }
}
