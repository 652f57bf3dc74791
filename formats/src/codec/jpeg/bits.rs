//! Huffman-decodes or skips the coefficients of one block. Reading a scan spends most time here.

use super::huffman::{END_OF_BLOCK, SKIP_BITS, TOO_LONG, Table, VALUE_BITS, advance};

/// Bytes that must follow the entropy-coded data, because the reader loads ahead.
pub const PADDING: [u8; 16] = [0; 16];

/// Reads bits from unstuffed entropy-coded data, most significant first.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The bytes that `bit_count` does not include yet.
    rest: &'a [u8],
    buffer: u64,
    held: u32,
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, buffer: 0, held: 0 }
    }

    /// The number of bytes of which no bit has been consumed.
    pub fn unread(&self) -> usize {
        self.rest.len() + self.held as usize / 8
    }

    /// Fills the buffer to at least 56 bits: enough for three table lookups, or any one symbol.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        self.buffer |= u64::from_be_bytes(*self.rest.first_chunk()?) >> self.held;
        self.rest = &self.rest[(!self.held / 8 % 8) as usize..];
        self.held |= 56;
        Some(())
    }

    #[inline(always)]
    fn skip(&mut self, bits: u32) {
        self.buffer <<= bits;
        self.held -= bits;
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
    fn slowly(&mut self, table: &Table) -> Option<(u32, i16)> {
        self.refill()?;
        let (length, symbol) = table.symbol(self.buffer)?;
        let size = u32::from(symbol & 15);
        let mask = (1 << size) - 1;
        let raw = self.take(length + size) & mask;
        Some((advance(symbol), raw.wrapping_sub(if raw > mask / 2 { 0 } else { mask }) as i16))
    }

    /// Reads a DC difference, and leaves enough bits buffered for two more lookups.
    #[inline(always)]
    pub fn dc(&mut self, table: &Table) -> Option<i16> {
        self.refill()?;
        let found = table.values[(self.buffer >> (64 - VALUE_BITS)) as usize];
        if found.advance == TOO_LONG {
            let (_, value) = self.slowly(table)?;
            return self.refill().map(|()| value);
        }
        Some(self.take(found.bits.into()).wrapping_sub(found.offset) as i16)
    }

    /// Reads the AC coefficients that follow [`Self::read_dc_difference`] into the zeroed block at
    /// the start of `out`. With 256 elements, `out` needs no bounds check for a `u8` index.
    #[inline(always)]
    pub fn read_ac(&mut self, table: &Table, out: &mut [i16; 256]) -> Option<()> {
        let mut last = 0;
        macro_rules! step {
            () => {
                let found = &table.values[(self.buffer >> (64 - VALUE_BITS)) as usize];
                let at = last + u32::from(found.advance);
                let earlier = (last + u32::from(found.earlier_advance)) as usize % 64;
                if at < 63 {
                    out[usize::from(table.places[earlier])] = found.earlier;
                    let value = self.take(found.bits.into()).wrapping_sub(found.offset);
                    (out[usize::from(table.places[at as usize])], last) = (value as i16, at);
                } else if (END_OF_BLOCK..END_OF_BLOCK + 63).contains(&at) {
                    out[usize::from(table.places[earlier])] = found.earlier;
                    self.skip(found.bits.into());
                    return Some(());
                } else {
                    // The symbol is too long for the lookup table, or the block ends within the
                    // entry.
                    let (advance, value) = self.slowly(table)?;
                    if advance == END_OF_BLOCK {
                        return Some(());
                    }
                    last += advance;
                    out[usize::from(*table.places.get(last as usize)?)] = value;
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
    pub fn skip_ac(&mut self, table: &Table) -> Option<()> {
        let mut last = 0;
        macro_rules! step {
            () => {
                let found = table.skips[(self.buffer >> (64 - SKIP_BITS)) as usize];
                let at = last + u32::from(found.advance);
                if at < 63 {
                    self.skip(found.bits.into());
                    last = at;
                } else if (END_OF_BLOCK..END_OF_BLOCK + 63).contains(&at) {
                    self.skip(found.bits.into());
                    return Some(());
                } else {
                    // The symbol is too long for the lookup table, or the block ends within the
                    // entry.
                    let (advance, _) = self.slowly(table)?;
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
