//! Huffman-decodes or skips the coefficients of one block. Reading a scan spends most time here.

use super::huffman::{END_OF_BLOCK, HuffmanTable, SKIP_BITS, TOO_LONG, VALUE_BITS, advance};

/// Bytes that must follow the entropy-coded data, because the reader loads ahead.
pub const PADDING: [u8; 16] = [0; 16];

/// Reads bits from unstuffed entropy-coded data, most significant first.
#[derive(Clone, Copy)]
pub struct BitReader<'a> {
    /// The bytes that `bit_count` does not include yet.
    rest: &'a [u8],
    buffer: u64,
    bit_count: u32,
}

impl<'a> BitReader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, buffer: 0, bit_count: 0 }
    }

    /// The number of bytes of which no bit has been consumed.
    pub fn unread(&self) -> usize {
        self.rest.len() + self.bit_count as usize / 8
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

    /// Reads 1 to 31 bits.
    #[inline(always)]
    fn take(&mut self, bits: u32) -> u16 {
        let taken = self.buffer.wrapping_shr(bits.wrapping_neg());
        self.skip(bits);
        taken as u16
    }

    /// The slow path, which decodes one symbol of any length. Returns its advance and coefficient.
    #[inline(always)]
    fn read_symbol_slow(&mut self, table: &HuffmanTable) -> Option<(u32, i16)> {
        self.refill()?;
        let (length, symbol) = table.symbol(self.buffer)?;
        let size = u32::from(symbol & 15);
        let mask = (1 << size) - 1;
        let raw = self.take(length + size) & mask;
        Some((advance(symbol), raw.wrapping_sub(if raw > mask / 2 { 0 } else { mask }) as i16))
    }

    /// Reads a DC difference, and leaves enough bits buffered for two more lookups.
    #[inline(always)]
    pub fn read_dc_difference(&mut self, table: &HuffmanTable) -> Option<i16> {
        self.refill()?;
        let entry = table.values[(self.buffer >> (64 - VALUE_BITS)) as usize];
        if entry.advance == TOO_LONG {
            let (_, value) = self.read_symbol_slow(table)?;
            return self.refill().map(|()| value);
        }
        Some(self.take(entry.bits.into()).wrapping_sub(entry.offset) as i16)
    }

    /// Reads the AC coefficients that follow [`Self::read_dc_difference`] into the zeroed block at
    /// the start of `out`. With 256 elements, `out` needs no bounds check for a `u8` index.
    #[inline(always)]
    pub fn read_ac(&mut self, table: &HuffmanTable, out: &mut [i16; 256]) -> Option<()> {
        let mut last = 0;
        macro_rules! step {
            () => {
                let entry = &table.values[(self.buffer >> (64 - VALUE_BITS)) as usize];
                let at = last + u32::from(entry.advance);
                let first_at = (last + u32::from(entry.first_advance)) as usize % 64;
                if at < 63 {
                    out[usize::from(table.zigzag[first_at])] = entry.first_value;
                    let value = self.take(entry.bits.into()).wrapping_sub(entry.offset);
                    (out[usize::from(table.zigzag[at as usize])], last) = (value as i16, at);
                } else if (END_OF_BLOCK..END_OF_BLOCK + 63).contains(&at) {
                    out[usize::from(table.zigzag[first_at])] = entry.first_value;
                    self.skip(entry.bits.into());
                    return Some(());
                } else {
                    // A symbol too long for the lookup, or an entry reaching coefficient 63.
                    let (advance, value) = self.read_symbol_slow(table)?;
                    if advance == END_OF_BLOCK {
                        return Some(());
                    }
                    last += advance;
                    out[usize::from(*table.zigzag.get(last as usize)?)] = value;
                    if last == 63 {
                        return Some(());
                    }
                    self.refill()?;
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

    /// Skips the AC coefficients that follow [`Self::read_dc_difference`].
    #[inline(always)]
    pub fn skip_ac(&mut self, table: &HuffmanTable) -> Option<()> {
        let mut last = 0;
        macro_rules! step {
            () => {
                let entry = table.skips[(self.buffer >> (64 - SKIP_BITS)) as usize];
                let at = last + u32::from(entry.advance);
                if at < 63 {
                    self.skip(entry.bits.into());
                    last = at;
                } else if (END_OF_BLOCK..END_OF_BLOCK + 63).contains(&at) {
                    self.skip(entry.bits.into());
                    return Some(());
                } else {
                    // A symbol too long for the lookup, or an entry reaching coefficient 63.
                    let (advance, _) = self.read_symbol_slow(table)?;
                    last += advance;
                    if last >= 63 {
                        return (last == 63 || advance == END_OF_BLOCK).then_some(());
                    }
                    self.refill()?;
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
