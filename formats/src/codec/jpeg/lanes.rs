//! Steps through several stretches of a scan at once, on one thread.
//!
//! Each Huffman lookup depends on the one before, so a single cursor leaves most of a core idle. A
//! *lane* is a cursor that starts at a guess: it assumes that a block starts at its first bit.
//! Huffman codes resynchronise, so after some wrong steps it falls in step with the true sequence.

use fearless_simd::{Level, dispatch};

use super::stride::{Place, Strider};

pub const LANES: usize = 6;
const MAX_STRIDES: usize = 2000;

/// Each lane's *trail*: its place before each stride, and after the last.
pub struct Lanes([[Place; MAX_STRIDES + 1]; LANES]);

impl Default for Lanes {
    fn default() -> Self {
        Self([[Place::default(); _]; _])
    }
}

impl Lanes {
    /// Runs until every lane has passed its end, or the trails are full. Returns the trails.
    pub fn run(
        &mut self,
        level: Level,
        strider: &Strider,
        starts: [Place; LANES],
        ends: [Place; LANES],
    ) -> [&[Place]; LANES] {
        let strides = dispatch!(level, _ => self.run_inlined(strider, starts, ends));
        self.0.each_ref().map(|trail| &trail[..=strides])
    }

    #[inline(always)]
    fn run_inlined(
        &mut self,
        strider: &Strider,
        mut places: [Place; LANES],
        ends: [Place; LANES],
    ) -> usize {
        let mut stride = 0;
        loop {
            for (trail, &place) in self.0.iter_mut().zip(&places) {
                trail[stride] = place;
            }
            if stride >= MAX_STRIDES || (0..LANES).all(|lane| places[lane] >= ends[lane]) {
                return stride;
            }
            // The compiler would not unroll a loop, and so would keep the places in memory.
            macro_rules! stride {
                ($($lane:literal)*) => {
                    [$(strider.skip(places[$lane], &mut self.0[$lane][stride])),*]
                };
            }
            places = stride!(0 1 2 3 4 5);
            stride += 1;
        }
    }
}
