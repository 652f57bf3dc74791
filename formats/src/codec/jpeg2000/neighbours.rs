//! What each coefficient of a code block knows of its significant neighbours: their weighted count,
//! and the weighted sum of their signs. Both are bytes in scan order, so a coefficient's bit in the
//! mask of its group is also its index, and two vector additions update all its neighbours.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64};

use super::MAX_BLOCK_SIDE;
use super::contexts::{DIAGONAL, HORIZONTAL, HORIZONTAL_SIGN, VERTICAL, VERTICAL_SIGN};

/// A stripe has its counts and then its sums, each with a margin.
const SUMS: usize = 4 * MAX_BLOCK_SIDE + 16;
const PITCH: usize = 2 * SUMS;
/// The index of a group's first count in its [`Neighbourhood`].
const FIRST: usize = PITCH + 16;
/// An update starts this far before its coefficient, at the neighbour above and to the left.
const REACH: usize = 5;
const WINDOW: usize = FIRST + PITCH + SUMS + 64 + 16;

/// What a newly significant coefficient adds to the bytes around it.
#[derive(Clone, Copy)]
struct Update {
    own_stripe: [u8; 16],
    /// For the stripe above the top row, or below the bottom row.
    other_stripe: [u8; 16],
}

impl Update {
    const fn new(row: usize, [diagonal, vertical, horizontal]: [u8; 3]) -> Self {
        let mut update = Self { own_stripe: [0; _], other_stripe: [0; _] };
        let mut column = 0;
        while column < 3 {
            let (at, weight) = (4 * column + 1, if column == 1 { vertical } else { diagonal });
            update.own_stripe[at - 1] = if row > 0 { weight } else { 0 };
            update.own_stripe[at] = if column == 1 { 0 } else { horizontal };
            update.own_stripe[at + 1] = if row < 3 { weight } else { 0 };
            update.other_stripe[at] = if row == 0 || row == 3 { weight } else { 0 };
            column += 1;
        }
        update
    }
}

/// The updates for a coefficient in one row of a stripe.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct RowUpdates {
    /// For a positive and a negative coefficient.
    sums: [Update; 2],
    counts: Update,
}

static UPDATES: [RowUpdates; 4] = {
    const fn of_sign(row: usize, sign: i8) -> Update {
        Update::new(row, [0, (sign * VERTICAL_SIGN) as u8, (sign * HORIZONTAL_SIGN) as u8])
    }
    const fn of_row(row: usize) -> RowUpdates {
        RowUpdates {
            sums: [of_sign(row, 1), of_sign(row, -1)],
            counts: Update::new(row, [DIAGONAL, VERTICAL, HORIZONTAL]),
        }
    }
    [of_row(0), of_row(1), of_row(2), of_row(3)]
};

pub struct Neighbours([u8; MAX_BLOCK_SIDE / 4 * PITCH + WINDOW]);

impl Default for Neighbours {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Neighbours {
    #[inline(always)]
    pub fn clear(&mut self, stripes: usize) {
        self.0[FIRST..][..stripes * PITCH].fill(0);
    }

    /// The start of a group's [`Neighbourhood`].
    pub fn offset(stripe: usize, group: usize) -> usize {
        stripe * PITCH + 64 * group
    }

    #[inline(always)]
    pub fn around(&mut self, offset: usize) -> Neighbourhood<'_> {
        Neighbourhood((&mut self.0[offset..offset + WINDOW]).try_into().expect("that is a window"))
    }
}

/// The bytes of a group and of all its neighbours.
pub struct Neighbourhood<'a>(&'a mut [u8; WINDOW]);

impl Neighbourhood<'_> {
    /// The mask of the coefficients that have a significant neighbour.
    #[inline(always)]
    pub fn near_significant<S: Simd>(&self, simd: S) -> u64 {
        !u8x64::from_slice(simd, &self.0[FIRST..FIRST + 64]).simd_eq(0).to_bitmask()
    }

    #[inline(always)]
    pub fn count(&self, bit: usize) -> usize {
        self.0[FIRST + bit].into()
    }

    #[inline(always)]
    pub fn sum_of_signs(&self, bit: usize) -> usize {
        self.0[FIRST + SUMS + bit].into()
    }

    /// Counts a coefficient as significant. This does not wait for its sign, and so does not delay
    /// the next coefficient's context.
    #[inline(always)]
    pub fn add_significant<S: Simd>(&mut self, simd: S, bit: usize) {
        self.add(simd, bit, 0, &UPDATES[bit % 4].counts);
    }

    #[inline(always)]
    pub fn add_sign<S: Simd>(&mut self, simd: S, bit: usize, is_negative: bool) {
        self.add(simd, bit, SUMS, &UPDATES[bit % 4].sums[usize::from(is_negative)]);
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, bit: usize, offset: usize, update: &Update) {
        let other_start = FIRST - REACH - (PITCH - 3) + (bit & 2) * (PITCH - 3);
        for (start, addend) in
            [(FIRST - REACH, &update.own_stripe), (other_start, &update.other_stripe)]
        {
            let bytes = &mut self.0[start + offset + bit..start + offset + bit + 16];
            (u8x16::from_slice(simd, bytes) + u8x16::from_slice(simd, addend)).store_slice(bytes);
        }
    }
}
