//! Reads or skips the coefficients of one block. Nearly all of a walk's time is spent here.

use super::huffman::{END_OF_BLOCK, SKIP_BITS, TOO_LONG, Table, VALUE_BITS, advance};

/// What must follow the coded bits, since the reader loads ahead.
pub const PADDING: [u8; 16] = [0; 16];

/// Reads bits, highest first.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The bytes that are not counted in `held`.
    rest: &'a [u8],
    buffer: u64,
    held: u32,
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, buffer: 0, held: 0 }
    }

    /// The bytes of which no bit was read.
    pub fn unread(&self) -> usize {
        self.rest.len() + self.held as usize / 8
    }

    /// Holds at least 56 bits afterwards: enough for three lookups, or any one symbol.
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

    /// Reads any symbol, without the lookups: its advance and its value.
    #[inline(always)]
    fn slowly(&mut self, table: &Table) -> Option<(u32, i16)> {
        self.refill()?;
        let (length, symbol) = table.symbol(self.buffer)?;
        let size = u32::from(symbol & 15);
        let mask = (1 << size) - 1;
        let raw = self.take(length + size) & mask;
        Some((advance(symbol), raw.wrapping_sub(if raw > mask / 2 { 0 } else { mask }) as i16))
    }

    /// Reads a DC difference, and leaves enough bits for two lookups.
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

    /// Reads the AC coefficients that follow [`Self::dc`] into the zeroed block at the start of
    /// `out`, which is so long that no place can miss it.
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
                    // A long symbol, or the block's last coefficient.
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

    /// Passes over the AC coefficients that follow [`Self::dc`].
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
                    // A long symbol, or a block that fills up within the lookup.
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
