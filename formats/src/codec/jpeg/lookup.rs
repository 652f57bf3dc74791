//! The entries of a Huffman table's lookup tables, which skip or decode several symbols at once.
//!
//! A symbol's *advance* is how far it moves along the zigzag sequence: its zero run plus one.
//!
//! Lookups read a *buffer*: the next bits, inverted and most significant first. No code is all
//! ones, so a buffer of zeros starts no code.

use std::ops::Add;

/// The advance of an EOB code, large enough to stand out in a sum of advances.
pub const END_OF_BLOCK: u32 = 256;
const EMPTYING_SHIFT: u32 = 63;

/// Decoded symbols: their code and magnitude bits, their total advance, and the last coefficient.
#[derive(Clone, Copy, Default)]
pub struct Symbols {
    pub bits: u32,
    pub advance: u32,
    pub value: i16,
}

impl Symbols {
    #[inline(always)]
    pub fn ends_block(&self) -> bool {
        self.advance >= END_OF_BLOCK
    }
}

/// A lookup that skips symbols of one block. Its fields are packed, so that one addition sums those
/// of two: the buffer's shift in the lowest byte, the advance in the next two, and then the bits.
///
/// A skip is *idle*, and moves nowhere, if its first code is invalid or too long for the table's
/// index. That empties the buffer, as does an EOB, so that all skips after either are idle.
#[derive(Clone, Copy)]
pub struct Skip(u32);

impl Skip {
    pub const IDLE: Self = Self(EMPTYING_SHIFT);
    /// The most coefficients that a skip may cover, so that four stay far below [`END_OF_BLOCK`].
    pub const MAX_ADVANCE: u32 = 48;

    #[inline(always)]
    pub fn over(symbols: Symbols) -> Self {
        let shift = if symbols.ends_block() { EMPTYING_SHIFT } else { symbols.bits };
        Self(symbols.bits << 24 | symbols.advance << 8 | shift)
    }

    /// Moves a buffer, whose lowest bit must be zero, past the symbols.
    #[inline(always)]
    pub fn consume(self, buffer: &mut u64) -> Self {
        *buffer = buffer.wrapping_shl(self.0);
        self
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        self.0 >> 24
    }

    /// The bits times 65,536, plus the advance.
    #[inline(always)]
    pub fn bits_and_advance(self) -> u32 {
        self.0 >> 8
    }
}

impl Add for Skip {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// A lookup that decodes one symbol, optionally preceded by an AC coefficient.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Values {
    /// The total bits of the codes and magnitudes.
    pub bits: u8,
    /// The advance and coefficient of the first of two symbols. A lookup of only one has 1 and 0
    /// here, which harmlessly clears the next coefficient.
    pub first_advance: u8,
    pub first: i16,
    /// The total advance.
    pub advance: u16,
    /// Subtracting the consumed bits from this gives the last coefficient. The table's index
    /// includes that coefficient's sign bit, so the offset also performs the standard's EXTEND.
    offset: u16,
}

impl Values {
    /// The lookup of a symbol that is too long for one.
    pub const TOO_LONG: Self =
        Self { bits: 0, first_advance: 1, first: 0, advance: u16::MAX, offset: 0 };
    /// The most bits that a lookup may consume, so that a full buffer lasts for three.
    pub const MAX_BITS: u32 = 18;

    /// The lookup of `first`, then the symbol that makes it `both`, whose bits are `coded`. The
    /// lookup is right for any magnitude bits of that symbol after the sign.
    pub fn new(first: Symbols, both: Symbols, coded: u32) -> Self {
        let inverted = coded ^ ((1 << both.bits) - 1);
        Self {
            bits: both.bits as u8,
            first_advance: first.advance.max(1) as u8,
            first: first.value,
            advance: both.advance as u16,
            offset: (inverted as u16).wrapping_add_signed(both.value),
        }
    }

    #[inline(always)]
    pub fn is_too_long(&self) -> bool {
        self.advance == Self::TOO_LONG.advance
    }

    #[inline(always)]
    pub fn last(&self, buffer: u64) -> i16 {
        let consumed = buffer.wrapping_shr(u32::from(self.bits).wrapping_neg());
        self.offset.wrapping_sub(consumed as u16) as i16
    }
}
