//! Skips entropy-coded data in *strides*: four Huffman lookups within one block.
//!
//! The CPU cannot predict where a block ends, and a wrong guess would discard the work of all the
//! `lanes`. So a stride takes no branch: its lookups idle after the end of the block, and a table
//! gives the next block's state. Only a long symbol, or a block without an EOB, takes a slow path.

use super::huffman::HuffmanTable;
use super::lookup::{END_OF_BLOCK, Skip, Symbols};
use super::scan::{Bits, Block};

/// A block's *phase* is its number modulo this, which every MCU's number of blocks divides.
const PHASES: i32 = 12;

/// A place in a scan, packed so that a lane needs one register and a move is one addition.
///
/// | Bits | Meaning |
/// |---|---|
/// | 0 to 5 | the next coefficient's position in the zigzag sequence |
/// | 6 to 8 | room for a stride's advance, or flags for the stride that starts here |
/// | 9 to 15 | the next Huffman table: twice the block's phase, plus one if it is for AC |
/// | 16 up | the next bit of the data |
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Place(u64);

const TABLE_SHIFT: u32 = 9;
// A position plus a stride's advance must not carry into the table's number.
const _: () = assert!(63 + 4 * Skip::MAX_ADVANCE + END_OF_BLOCK < 1 << TABLE_SHIFT);
/// In [`CORRECTIONS`], an advance past the last coefficient.
const OVERRUN: i16 = i16::MIN;

/// What to add to a place's low 16 bits once they include an advance, to select the next table and
/// to start the next block. There is an entry for any `u16`, to need no bounds check.
static CORRECTIONS: [i16; 1 << 16] = {
    let mut corrections = [OVERRUN; _];
    let mut sum = 0;
    while sum < (2 * PHASES) << TABLE_SHIFT {
        let phase = sum >> TABLE_SHIFT >> 1;
        let next_block = (2 * ((phase + 1) % PHASES)) << TABLE_SHIFT;
        corrections[sum as usize] = match sum as u32 % (1 << TABLE_SHIFT) {
            1..64 => ((sum | 1 << TABLE_SHIFT) - sum) as i16,
            64 | END_OF_BLOCK..320 => (next_block - sum) as i16,
            _ => OVERRUN,
        };
        sum += 1;
    }
    corrections
};

impl Place {
    pub const POSITION: u64 = 63;
    /// The flag of a stride that met an invalid symbol.
    pub const INVALID: u64 = 128;

    /// The start of an MCU.
    pub fn at(bit: usize) -> Self {
        Self((bit as u64) << 16)
    }

    #[inline(always)]
    pub fn bit(self) -> usize {
        (self.0 >> 16) as usize
    }

    #[inline(always)]
    pub fn starts_block(self) -> bool {
        self.0 & Self::POSITION == 0
    }

    #[inline(always)]
    fn position(self) -> usize {
        (self.0 & Self::POSITION) as usize
    }

    pub fn is_invalid(self) -> bool {
        self.0 & Self::INVALID != 0
    }

    pub fn without_flag(self) -> Self {
        Self(self.0 & !Self::INVALID)
    }

    #[inline(always)]
    fn table(self) -> usize {
        usize::from(self.0 as u16 >> TABLE_SHIFT)
    }

    /// `None` if the skip goes past the block's last coefficient.
    #[inline(always)]
    fn after(self, skip: Skip) -> Option<Self> {
        let sum = self.0 + u64::from(skip.bits_and_advance());
        let correction = CORRECTIONS[usize::from(sum as u16)];
        (correction != OVERRUN).then_some(Self(sum.wrapping_add_signed(correction.into())))
    }
}

pub struct Strider<'a> {
    data: Bits<'a>,
    /// By [`Place::table`]: the table for a stride's first lookup, and the table for the others.
    tables: [[&'a HuffmanTable; 128]; 2],
    /// The number of blocks after which the tables repeat.
    pub period: usize,
}

impl<'a> Strider<'a> {
    pub fn new(data: Bits<'a>, mcu: &[Block<'a>]) -> Self {
        let mut tables = [[mcu[0].dc; _]; 2];
        for (phase, block) in mcu.iter().cycle().take(PHASES as usize).enumerate() {
            tables[0][2 * phase..][..2].copy_from_slice(&[block.dc, block.ac]);
            tables[1][2 * phase..][..2].fill(block.ac);
        }
        let is_like_first =
            |block: &Block| std::ptr::eq(block.dc, mcu[0].dc) && std::ptr::eq(block.ac, mcu[0].ac);
        Self { data, tables, period: if mcu.iter().all(is_like_first) { 1 } else { mcu.len() } }
    }

    /// Whether the same strides follow from both places.
    pub fn are_in_step(&self, a: Place, b: Place) -> bool {
        (a.bit(), a.position()) == (b.bit(), b.position())
            && a.table().abs_diff(b.table()).is_multiple_of(2 * self.period)
    }

    /// Returns the place after a stride from `start`. Sets flags in `record`, a copy of `start`.
    #[inline(always)]
    pub fn skip(&self, start: Place, record: &mut Place) -> Place {
        let (first, ac) = (self.tables[0][start.table()], self.tables[1][start.table()]);
        let Some(buffer) = &mut self.data.load(start.bit()) else {
            return self.skip_slowly(record, false);
        };
        let skip = first.skip(buffer) + ac.skip(buffer) + ac.skip(buffer) + ac.skip(buffer);
        match start.after(skip) {
            Some(next) if (1..=Bits::PER_BUFFER).contains(&skip.bits()) => next,
            next => self.skip_slowly(record, next.is_none() && skip.bits() > 0),
        }
    }

    /// Skips a little, or the rest of the block if the lookups may have gone past its end. After
    /// an invalid symbol, it guesses that a new block starts at the next bit.
    #[cold]
    #[inline(never)]
    fn skip_slowly(&self, record: &mut Place, ends_block: bool) -> Place {
        let mut place = *record;
        while let Some(next) = self.skip_carefully(place) {
            if !ends_block || next.starts_block() {
                return next;
            }
            place = next;
        }
        record.0 |= Place::INVALID;
        let guess = Symbols { bits: 1, advance: END_OF_BLOCK, value: 0 };
        place.after(Skip::over(guess)).unwrap_or(place)
    }

    /// Skips one lookup or, if that is idle or goes past the block's end, one symbol.
    #[inline(always)]
    fn skip_carefully(&self, place: Place) -> Option<Place> {
        let (table, buffer) = (self.tables[0][place.table()], self.data.load(place.bit())?);
        let skip = table.skip(&mut { buffer });
        match place.after(skip) {
            Some(next) if skip.bits() > 0 => Some(next),
            _ => place.after(Skip::over(table.symbol(buffer)?)),
        }
    }
}
