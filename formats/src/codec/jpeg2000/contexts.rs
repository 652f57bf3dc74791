//! Context selection for the coding passes: tables D.1 to D.7 of ISO 15444-1.

use super::mq::Context;

/// The first of the five sign coding contexts. Contexts 0 to 8 are for significance coding.
const FIRST_SIGN: u8 = 9;
/// The first of three magnitude refinement contexts: for a first refinement with no significant
/// neighbour, a first refinement with one, and any later refinement.
pub const REFINEMENT: u8 = 14;
pub const RUN_LENGTH: u8 = 17;

pub const INITIAL: [Context; 18] = {
    let mut contexts = [Context::new(0, 0); _];
    contexts[0] = Context::new(4, 0);
    contexts[RUN_LENGTH as usize] = Context::new(3, 0);
    contexts
};

/// The weight of a significant diagonal neighbour in a coefficient's neighbour count. The three
/// weights pack the diagonal, vertical and horizontal counts into one byte.
pub const DIAGONAL: u8 = 1;
pub const VERTICAL: u8 = 5;
pub const HORIZONTAL: u8 = 15;

/// A subband's orientation: low-pass (L) or high-pass (H) horizontally, then vertically.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Orientation {
    LL,
    HL,
    LH,
    HH,
}

impl Orientation {
    /// Whether the subband is high-pass along x and along y.
    pub fn is_high(self) -> [bool; 2] {
        [matches!(self, Self::HL | Self::HH), matches!(self, Self::LH | Self::HH)]
    }
}

/// The significance context in an LL, LH or HL subband. `primary` counts the significant neighbours
/// along the more predictive axis, and `secondary` those along the other.
const fn directional_context(primary: u8, secondary: u8, diagonal: u8) -> u8 {
    match (primary, secondary, diagonal) {
        (2, _, _) => 8,
        (1, 1.., _) => 7,
        (1, 0, 1..) => 6,
        (1, 0, 0) => 5,
        (_, 2, _) => 4,
        (_, 1, _) => 3,
        (_, _, 2..) => 2,
        _ => diagonal,
    }
}

/// The significance context in an HH subband. `straight` counts horizontal and vertical neighbours.
const fn diagonal_context(straight: u8, diagonal: u8) -> u8 {
    match (diagonal, straight) {
        (3.., _) => 8,
        (2, 1..) => 7,
        (_, 2..) => 3 * diagonal + 2,
        _ => 3 * diagonal + straight,
    }
}

/// The significance contexts, by subband orientation and then by weighted neighbour count.
pub static SIGNIFICANCE: [[u8; 256]; 4] = {
    let mut tables = [[0; 256]; 4];
    let mut count = 0;
    while count < 3 * HORIZONTAL {
        let horizontal = count / HORIZONTAL;
        let vertical = count % HORIZONTAL / VERTICAL;
        let diagonal = count % VERTICAL;
        let at = count as usize;
        tables[Orientation::LL as usize][at] = directional_context(horizontal, vertical, diagonal);
        tables[Orientation::HL as usize][at] = directional_context(vertical, horizontal, diagonal);
        tables[Orientation::LH as usize][at] = directional_context(horizontal, vertical, diagonal);
        tables[Orientation::HH as usize][at] = diagonal_context(horizontal + vertical, diagonal);
        count += 1;
    }
    tables
};

/// The weights of a vertical and a horizontal neighbour's sign in a coefficient's sum of signs.
pub const VERTICAL_SIGN: i8 = 1;
pub const HORIZONTAL_SIGN: i8 = 5;

/// The sign coding context and XOR bit, by the weighted sum of the neighbours' signs as a `u8`.
pub static SIGN: [(u8, bool); 256] = {
    let mut table = [(0, false); _];
    let mut at = 0;
    while at < 25 {
        let (horizontal, vertical) = (at / 5 - 2i8, at % 5 - 2);
        let contribution = 3 * horizontal.signum() + vertical.signum();
        let sum = HORIZONTAL_SIGN * horizontal + VERTICAL_SIGN * vertical;
        table[sum as u8 as usize] = (FIRST_SIGN + contribution.unsigned_abs(), contribution < 0);
        at += 1;
    }
    table
};
