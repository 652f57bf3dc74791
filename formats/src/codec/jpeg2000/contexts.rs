//! Which context a code block's decisions take: tables D.1 to D.7 of ISO 15444-1.

use super::mq::Context;

/// Contexts 0 to 8 decide significance, and the next five a sign.
const SIGNS: u8 = 9;
/// A first refinement with no significant neighbour, with one, and a later refinement.
pub const REFINEMENT: usize = 14;
pub const RUN: usize = 17;
pub const UNIFORM: usize = 18;

/// So many that no index needs a check.
pub type Contexts = [Context; 32];

pub const INITIAL: Contexts = {
    let mut contexts = [Context::new(0, 0); 32];
    contexts[0] = Context::new(4, 0);
    contexts[RUN] = Context::new(3, 0);
    contexts[UNIFORM] = Context::new(46, 0);
    contexts
};

/// What a significant neighbour adds to a coefficient's count, by where it is.
pub const DIAGONAL: u8 = 1;
pub const VERTICAL: u8 = 5;
pub const HORIZONTAL: u8 = 15;

/// A subband, by the axes along which it has the high frequencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Orientation {
    Low,
    Across,
    Down,
    Both,
}

impl Orientation {
    /// Whether it has the high frequencies along x and y.
    pub fn is_high(self) -> [bool; 2] {
        [matches!(self, Self::Across | Self::Both), matches!(self, Self::Down | Self::Both)]
    }
}

/// `along` counts the neighbours in the direction that tells most.
const fn by_direction(along: u8, against: u8, diagonal: u8) -> u8 {
    match (along, against, diagonal) {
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

const fn by_diagonals(straight: u8, diagonal: u8) -> u8 {
    match (diagonal, straight) {
        (3.., _) => 8,
        (2, 1..) => 7,
        (_, 2..) => 3 * diagonal + 2,
        _ => 3 * diagonal + straight,
    }
}

/// By orientation, and then by the count of a coefficient's neighbours.
pub static SIGNIFICANCE: [[u8; 256]; 4] = {
    let mut tables = [[0; 256]; 4];
    let mut count = 0;
    while count < 3 * HORIZONTAL {
        let horizontal = count / HORIZONTAL;
        let vertical = count % HORIZONTAL / VERTICAL;
        let diagonal = count % VERTICAL;
        let at = count as usize;
        tables[Orientation::Low as usize][at] = by_direction(horizontal, vertical, diagonal);
        tables[Orientation::Across as usize][at] = by_direction(vertical, horizontal, diagonal);
        tables[Orientation::Down as usize][at] = by_direction(horizontal, vertical, diagonal);
        tables[Orientation::Both as usize][at] = by_diagonals(horizontal + vertical, diagonal);
        count += 1;
    }
    tables
};

/// The context of a sign, and whether the decision is to be turned round. The arguments are sums
/// of two neighbours' signs.
#[inline(always)]
pub fn for_sign(horizontal: i8, vertical: i8) -> (usize, bool) {
    static TABLE: [(u8, bool); 32] = {
        let mut table = [(0, false); 32];
        let mut at = 0;
        while at < 25 {
            let leaning = 3 * (at / 5 - 2i8).signum() + (at % 5 - 2).signum();
            table[at as usize] = (SIGNS + leaning.unsigned_abs(), leaning < 0);
            at += 1;
        }
        table
    };
    let (context, is_turned) = TABLE[(5 * horizontal + vertical + 12) as usize % 32];
    (context.into(), is_turned)
}
