//! Decodes one code block, bit plane by bit plane (EBCOT tier 1). Most decoding time is spent here.

use fearless_simd::{Level, Simd, dispatch};

use super::MAX_BLOCK_SIDE;
use super::contexts::{self, Orientation};
use super::mq::{Contexts, MqDecoder, MqInput};
use super::neighbours::Neighbours;
use super::passes::{Group, Pass, TOP};

const MAX_GROUPS: usize = MAX_BLOCK_SIDE * MAX_BLOCK_SIDE / 64;

const PROPAGATION: u32 = 0;
const REFINEMENT: u32 = 1;
const CLEANUP: u32 = 2;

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

pub struct BlockDecoder {
    /// Each coefficient, taken at the midpoint of the range that its decoded bits allow.
    values: [u32; MAX_BLOCK_SIDE * MAX_BLOCK_SIDE],
    neighbours: Neighbours,
    groups: [Group; MAX_GROUPS],
    input: MqInput,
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
            input: MqInput::default(),
            contexts: Contexts::default(),
            significance: [0; _],
        }
    }
}

impl BlockDecoder {
    pub fn capacity(&self) -> usize {
        size_of::<Self>() + self.input.capacity()
    }

    /// Row `y` of the decoded coefficients. See [`super::SIGN_BIT`].
    #[inline(always)]
    pub fn row(&self, y: usize) -> &[u32] {
        &self.values[y * MAX_BLOCK_SIDE..][..MAX_BLOCK_SIDE]
    }

    pub fn decode(&mut self, level: Level, coded: &CodedBlock) {
        self.reset(coded);
        let ([width, height], last_pass) = (coded.size, CLEANUP + coded.passes - 1);
        let mut decoder = MqDecoder::new(&mut self.input, coded.bytes);
        // The first bit plane has only a cleanup pass.
        for pass in CLEANUP..=last_pass {
            let rows = if pass == last_pass { coded.wanted_rows } else { height };
            let groups = rows.div_ceil(4) * width.div_ceil(16);
            let bit_value = 1 << (coded.bit_planes - pass / 3);
            // Each pass is a function of its own, so that it has all the registers to itself.
            decoder = match pass % 3 {
                PROPAGATION => dispatch!(level, simd => {
                    self.run::<_, PROPAGATION>(simd, groups, decoder, bit_value)
                }),
                REFINEMENT => dispatch!(level, simd => {
                    self.run::<_, REFINEMENT>(simd, groups, decoder, bit_value)
                }),
                _ => dispatch!(level, simd => {
                    self.run::<_, CLEANUP>(simd, groups, decoder, bit_value)
                }),
            };
        }
    }

    fn reset(&mut self, coded: &CodedBlock) {
        let [width, height] = coded.size;
        let (stripes, across) = (height.div_ceil(4), width.div_ceil(16));
        self.values[..height * MAX_BLOCK_SIDE].fill(0);
        self.neighbours.clear(stripes);
        self.contexts.current[..contexts::INITIAL.len()].copy_from_slice(&contexts::INITIAL);
        self.significance = contexts::SIGNIFICANCE[coded.orientation as usize];
        for (stripe, groups) in self.groups.chunks_mut(across).take(stripes).enumerate() {
            let rows = TOP * ((1 << (height - 4 * stripe).min(4)) - 1);
            for (number, group) in groups.iter_mut().enumerate() {
                *group = Group {
                    insignificant: rows >> (4 * (16 - (width - 16 * number).min(16))),
                    neighbours_offset: Neighbours::offset(stripe, number) as u16,
                    values_offset: (4 * stripe * MAX_BLOCK_SIDE + 16 * number) as u16,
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
        bit_value: u32,
    ) -> MqDecoder {
        for group in &mut self.groups[..groups] {
            let values = &mut self.values[usize::from(group.values_offset)..];
            let mut pass = Pass {
                simd,
                decoder,
                input: &mut self.input,
                contexts: &mut self.contexts,
                significance: &self.significance,
                bit_value,
                values: values.first_chunk_mut().expect("the group is inside the block"),
                neighbours: self.neighbours.around(group.neighbours_offset.into()),
            };
            match PASS {
                PROPAGATION => pass.propagate(group),
                REFINEMENT => pass.refine(group),
                _ => pass.clean_up(group),
            }
            decoder = pass.decoder;
        }
        decoder
    }
}
