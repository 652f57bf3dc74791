//! Huffman-decodes the coefficients of one block after another.

use super::huffman::HuffmanTable;
use super::idct::{GROUP_LEN, Group, ZIGZAG};
use super::lookup::{END_OF_BLOCK, Symbols};

/// Reads entropy-coded data through a buffer, as `lookup` describes it.
#[derive(Clone, Copy)]
pub struct BitReader<'a> {
    /// The bytes that `bit_count` does not include yet.
    rest: &'a [u8],
    buffer: u64,
    bit_count: u32,
}

impl<'a> BitReader<'a> {
    #[inline(always)]
    pub fn new(data: &'a [u8], bit: usize) -> Option<Self> {
        let mut reader = Self { rest: data.get(bit / 8..)?, buffer: 0, bit_count: 0 };
        reader.refill()?;
        reader.skip(bit as u32 % 8);
        Some(reader)
    }

    /// The position of the next bit in `data`, which the reader was made from.
    #[inline(always)]
    pub fn bit_in(&self, data: &[u8]) -> usize {
        8 * (data.len() - self.rest.len()) - self.bit_count as usize
    }

    /// Fills the buffer to at least 56 bits: enough for three table lookups, or any one symbol.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        self.buffer |= u64::from_be_bytes(*self.rest.first_chunk()?) >> self.bit_count;
        self.rest = &self.rest[(!self.bit_count / 8 % 8) as usize..];
        self.bit_count |= 56;
        Some(())
    }

    #[inline(always)]
    fn skip(&mut self, bits: u32) {
        self.buffer <<= bits;
        self.bit_count -= bits;
    }

    /// The slow path, which decodes one symbol of any length.
    #[inline(always)]
    fn read_slowly(&mut self, table: &HuffmanTable) -> Option<Symbols> {
        self.refill()?;
        let symbol = table.symbol(self.buffer)?;
        self.skip(symbol.bits);
        self.refill().map(|()| symbol)
    }

    /// Reads a DC difference, and leaves enough bits buffered for two more lookups.
    #[inline(always)]
    pub fn read_dc_difference(&mut self, table: &HuffmanTable) -> Option<i16> {
        self.refill()?;
        let values = table.values(self.buffer);
        if values.is_too_long() {
            return Some(self.read_slowly(table)?.value);
        }
        let difference = values.last(self.buffer);
        self.skip(values.bits.into());
        Some(difference)
    }

    /// Reads the AC coefficients that follow [`Self::read_dc_difference`] into the zeroed block at
    /// the start of `out`.
    #[inline(always)]
    pub fn read_ac(&mut self, table: &HuffmanTable, out: &mut Group) -> Option<()> {
        let index = |position: u32| usize::from(ZIGZAG[usize::from(position as u8)]) % GROUP_LEN;
        let mut last = 0;
        macro_rules! step {
            () => {
                let (values, buffer) = (table.values(self.buffer), self.buffer);
                let bits = u32::from(values.bits);
                let at = last + u32::from(values.advance);
                let first_at = last + u32::from(values.first_advance);
                if at < 63 {
                    self.skip(bits);
                    let value = values.last(buffer);
                    out[index(first_at)] = values.first;
                    (out[index(at)], last) = (value, at);
                } else if (END_OF_BLOCK..END_OF_BLOCK + 63).contains(&at) {
                    self.skip(bits);
                    out[index(first_at)] = values.first;
                    return Some(());
                } else {
                    // A symbol too long for the lookup, or a lookup that reaches coefficient 63.
                    let Symbols { advance, value, .. } = self.read_slowly(table)?;
                    last += advance;
                    if last > 63 {
                        return (advance == END_OF_BLOCK).then_some(());
                    }
                    out[index(last)] = value;
                    if last == 63 {
                        return Some(());
                    }
                }
            };
        }
        loop {
            step!();
            step!();
            self.refill()?;
            step!();
        }
    }
}
