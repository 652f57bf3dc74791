//! Huffman tables, with multi-symbol lookup tables for decoding and for skipping coefficients.
//!
//! A symbol's *advance* is how far it moves along the zigzag sequence: its zero run plus one.

use super::idct::ZIGZAG;

pub const VALUE_BITS: u32 = 10;
pub const SKIP_BITS: u32 = 12;
/// The most bits that one lookup may consume, so that three lookups fit in a refilled bit buffer.
const MAX_LOOKUP_BITS: u32 = 18;
/// The advance of an end-of-block (EOB) code, large enough to stand out in a sum of advances.
pub const END_OF_BLOCK: u32 = 128;
/// The advance that marks a lookup entry whose code or magnitude bits need the slow path.
pub const TOO_LONG: u8 = 255;
const SHORT_CODE_BITS: u32 = 9;
const MAX_CACHED_TABLES: usize = 16;

/// A lookup entry that decodes one coefficient, optionally preceded by another AC coefficient.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct ValueEntry {
    /// The total bits of the entry's codes and magnitudes.
    pub bits: u8,
    /// The total advance of the entry's symbols.
    pub advance: u8,
    /// Subtracting this from the consumed bits gives the last coefficient. The lookup index
    /// includes that coefficient's sign bit, so the offset also performs the standard's EXTEND.
    pub offset: u16,
    /// The advance of the first of two symbols. An entry with one symbol has 1 here and 0 in
    /// `first_value`, which harmlessly zeroes the next coefficient.
    pub first_advance: u8,
    pub first_value: i16,
}

impl ValueEntry {
    const EMPTY: Self = Self { bits: 0, advance: 0, offset: 0, first_advance: 1, first_value: 0 };
}

/// A lookup entry that skips AC symbols: their total code and magnitude bits, and total advance.
#[derive(Clone, Copy)]
pub struct SkipEntry {
    pub bits: u8,
    pub advance: u8,
}

pub struct HuffmanTable {
    /// The table as a DHT segment stores it: 16 code counts (BITS), then the symbols (HUFFVAL).
    definition: Vec<u8>,
    is_ac: bool,
    /// The length and symbol of each short code, indexed by the next `SHORT_CODE_BITS` bits.
    short: [(u8, u8); 1 << SHORT_CODE_BITS],
    /// By code length: the first code, one past the last code, and the number of shorter codes.
    lengths: [(u32, u32, usize); 17],
    /// A copy of [`ZIGZAG`], which saves a register in the bit reader's loop.
    pub zigzag: [u8; 64],
    pub values: [ValueEntry; 1 << VALUE_BITS],
    pub skips: [SkipEntry; 1 << SKIP_BITS],
}

/// Generates the canonical Huffman codes of a DHT table, as (symbol, code, code length).
fn codes(definition: &[u8]) -> impl Iterator<Item = (u8, u32, u32)> {
    let lengths = (1..)
        .zip(&definition[..16])
        .flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
    lengths.zip(&definition[16..]).scan((0u32, 0), |(next, previous), (length, &symbol)| {
        let code = *next << (length - *previous);
        (*next, *previous) = (code + 1, length);
        Some((symbol, code, length))
    })
}

/// The number of coefficients that an AC symbol covers (16 for ZRL), or [`END_OF_BLOCK`].
#[inline]
pub fn advance(symbol: u8) -> u32 {
    if symbol & 15 != 0 || symbol == 0xF0 { u32::from(symbol >> 4) + 1 } else { END_OF_BLOCK }
}

/// Fills the lookup entries whose index starts with `code`, if the code fits in an index.
fn fill<T: Copy>(lookup: &mut [T], code: u32, length: u32, entry: T) {
    if let Some(spare) = lookup.len().ilog2().checked_sub(length) {
        lookup[(code << spare) as usize..][..1 << spare].fill(entry);
    }
}

impl HuffmanTable {
    /// Builds the lookup tables. `None` if the definition is not valid for 8-bit samples.
    fn new(definition: &[u8], is_ac: bool) -> Option<Box<Self>> {
        let mut table = Box::new(Self {
            definition: definition.into(),
            is_ac,
            short: [(0, 0); _],
            lengths: [(0, 0, 0); _],
            zigzag: ZIGZAG,
            values: [ValueEntry { advance: TOO_LONG, ..ValueEntry::EMPTY }; _],
            skips: [SkipEntry { bits: 0, advance: TOO_LONG }; _],
        });
        let mut symbols = Vec::new();
        for (index, (symbol, code, length)) in codes(definition).enumerate() {
            // The all-ones code is reserved, and 8-bit DC differences have at most 11 bits.
            if code + 1 >= 1 << length || (!is_ac && symbol > 11) {
                return None;
            }
            let (first, end, before) = &mut table.lengths[length as usize];
            if std::mem::replace(end, code + 1) == 0 {
                (*first, *before) = (code, index);
            }
            fill(&mut table.short, code, length, (length as u8, symbol));
            let size = u32::from(symbol & 15);
            if length + size <= MAX_LOOKUP_BITS {
                symbols.push((code, length, size, advance(symbol)));
            }
        }
        add_values(&mut table.values, &symbols, 0, ValueEntry::EMPTY);
        if is_ac {
            add_symbol_pairs(&mut table.values, &symbols);
            add_skips(&mut table.skips, &symbols, 0, 0, 0);
        }
        Some(table)
    }

    /// Decodes the code in the highest bits of `window`, as (code length, symbol).
    #[inline(always)]
    pub fn symbol(&self, window: u64) -> Option<(u32, u8)> {
        match self.short[(window >> (64 - SHORT_CODE_BITS)) as usize] {
            (0, _) => self.long_symbol(window),
            (length, symbol) => Some((length.into(), symbol)),
        }
    }

    #[inline(always)]
    fn long_symbol(&self, window: u64) -> Option<(u32, u8)> {
        for length in SHORT_CODE_BITS + 1..=16 {
            let code = (window >> (64 - length)) as u32;
            let (first, end, before) = self.lengths[length as usize];
            if (first..end).contains(&code) {
                return Some((
                    length,
                    *self.definition.get(16 + before + (code - first) as usize)?,
                ));
            }
        }
        None
    }
}

/// A Huffman symbol, as (code, code length, magnitude bits, advance). Lists are sorted by length.
type Symbol = (u32, u32, u32, u32);

/// Adds an entry for each symbol that can follow `prefix`, the bits that `before` decodes.
fn add_values(values: &mut [ValueEntry], symbols: &[Symbol], prefix: u32, before: ValueEntry) {
    let known = u32::from(before.bits);
    for &(code, length, size, advance) in symbols.iter().take_while(|s| known + s.1 <= VALUE_BITS) {
        let coded = prefix << length | code;
        let bits = known + length + size;
        let value = |offset: u32| ValueEntry {
            bits: bits as u8,
            advance: before.advance + advance as u8,
            offset: offset as u16,
            ..before
        };
        if size == 0 {
            fill(values, coded, bits, value(coded));
        } else if bits <= MAX_LOOKUP_BITS {
            // A coefficient is negative if the first of its magnitude bits is 0.
            fill(values, coded << 1, known + length + 1, value(((coded + 1) << size) - 1));
            fill(values, coded << 1 | 1, known + length + 1, value(coded << size));
        }
    }
}

/// Adds two-symbol entries, where the first symbol's code and magnitude fit in the lookup index.
fn add_symbol_pairs(values: &mut [ValueEntry], symbols: &[Symbol]) {
    let is_short = |&&(_, length, size, advance): &&Symbol| {
        length + size < VALUE_BITS && advance != END_OF_BLOCK
    };
    for &(code, length, size, advance) in symbols.iter().filter(is_short) {
        let largest: i16 = (1 << size) - 1;
        for raw in 0..=largest {
            let before = ValueEntry {
                bits: (length + size) as u8,
                advance: advance as u8,
                offset: 0,
                first_advance: advance as u8,
                first_value: if raw > largest / 2 { raw } else { raw - largest },
            };
            add_values(values, symbols, code << size | raw as u32, before);
        }
    }
}

/// Extends `prefix` (`bits` long, covering `covered` coefficients) by each symbol, recursively.
fn add_skips(skips: &mut [SkipEntry], symbols: &[Symbol], prefix: u32, bits: u32, covered: u32) {
    for &(code, length, size, advance) in symbols.iter().take_while(|s| bits + s.1 <= SKIP_BITS) {
        let (coded, total, covered) =
            (prefix << length | code, bits + length + size, covered + advance);
        if total <= MAX_LOOKUP_BITS && (covered < 64 || advance == END_OF_BLOCK) {
            let entry = SkipEntry { bits: total as u8, advance: covered as u8 };
            fill(skips, coded, bits + length, entry);
            if total < SKIP_BITS && advance != END_OF_BLOCK {
                for value in 0..1 << size {
                    add_skips(skips, symbols, coded << size | value, total, covered);
                }
            }
        }
    }
}

/// An LRU cache of Huffman tables. Most slides use the same tables for every chunk.
#[derive(Default)]
#[allow(clippy::vec_box)] // Tables are large, and move within the list.
pub struct TableCache(Vec<Box<HuffmanTable>>);

impl TableCache {
    fn position(&self, definition: &[u8], is_ac: bool) -> Option<usize> {
        self.0.iter().position(|table| table.is_ac == is_ac && table.definition == definition)
    }

    /// Builds the table if needed and marks it most recently used, so that [`Self::get`] finds it.
    pub fn load(&mut self, definition: &[u8], is_ac: bool) -> Option<()> {
        let table = match self.position(definition, is_ac) {
            Some(at) => self.0.remove(at),
            None => HuffmanTable::new(definition, is_ac)?,
        };
        self.0.truncate(MAX_CACHED_TABLES - 1);
        self.0.insert(0, table);
        Some(())
    }

    pub fn get(&self, definition: &[u8], is_ac: bool) -> Option<&HuffmanTable> {
        Some(&self.0[self.position(definition, is_ac)?])
    }
}
