//! Builds and caches Huffman tables. `lookup` describes their entries and the buffers they read.

use super::lookup::{END_OF_BLOCK, Skip, Symbols, Values};

/// The bits of a buffer that index each table.
const SKIP_BITS: u32 = 12;
const VALUE_BITS: u32 = 11;
const MAX_CACHED_TABLES: usize = 16;

#[repr(C)]
pub struct HuffmanTable {
    skips: [Skip; 1 << SKIP_BITS],
    values: [Values; 1 << VALUE_BITS],
    /// The table as a DHT segment stores it: 16 code counts (BITS), then the symbols (HUFFVAL).
    definition: Vec<u8>,
    is_ac: bool,
    /// By code length less one: the first 16 bits that start no code of that length or less, and
    /// what to add to a code to get its symbol's index in `definition`.
    limits: [u32; 16],
    offsets: [usize; 16],
}

/// Generates the canonical Huffman codes of a DHT table, shortest first.
fn codes(definition: &[u8]) -> impl Iterator<Item = Code> {
    let lengths = (1..)
        .zip(&definition[..16])
        .flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
    lengths.zip(&definition[16..]).scan((0u32, 0), |(next, previous), (length, &symbol)| {
        let code = *next << (length - *previous);
        (*next, *previous) = (code + 1, length);
        Some(Code { code, length, symbol })
    })
}

/// Fills the entries whose index starts with the inverse of `code`, if the code fits in an index.
fn fill<T: Copy>(lookup: &mut [T], code: u32, length: u32, entry: T) {
    if let Some(spare) = lookup.len().ilog2().checked_sub(length) {
        lookup[((code ^ ((1 << length) - 1)) << spare) as usize..][..1 << spare].fill(entry);
    }
}

#[derive(Clone, Copy)]
struct Code {
    code: u32,
    length: u32,
    /// A zero run in the high four bits, and the number of magnitude bits in the low four.
    symbol: u8,
}

impl Code {
    #[inline(always)]
    fn size(self) -> u32 {
        u32::from(self.symbol & 15)
    }

    #[inline(always)]
    fn decode(self, magnitude: u32, is_ac: bool) -> Symbols {
        let ends_block = is_ac && self.size() == 0 && self.symbol != 0xF0;
        // The standard's EXTEND: a coefficient is negative if its first magnitude bit is 0.
        let largest = (1 << self.size()) - 1;
        Symbols {
            bits: self.length + self.size(),
            advance: if ends_block { END_OF_BLOCK } else { u32::from(self.symbol >> 4) + 1 },
            value: magnitude.wrapping_sub(if magnitude > largest / 2 { 0 } else { largest }) as i16,
        }
    }
}

/// The start of a lookup: some symbols, and their bits.
#[derive(Clone, Copy, Default)]
struct Prefix {
    symbols: Symbols,
    coded: u32,
}

impl HuffmanTable {
    /// Builds the lookup tables. `None` if the definition is not valid for 8-bit samples.
    fn new(definition: &[u8], is_ac: bool) -> Option<Box<Self>> {
        let mut table = Box::new(Self {
            skips: [Skip::IDLE; _],
            values: [Values::TOO_LONG; _],
            definition: definition.into(),
            is_ac,
            limits: [0; _],
            offsets: [0; _],
        });
        let codes: Vec<_> = codes(definition).collect();
        for (index, &Code { code, length, symbol }) in codes.iter().enumerate() {
            // The all-ones code is reserved, and 8-bit DC differences have at most 11 bits.
            if code + 1 >= 1 << length || (!is_ac && symbol > 11) {
                return None;
            }
            table.limits[length as usize - 1..].fill((code + 1) << (16 - length));
            table.offsets[length as usize - 1] = (16 + index).wrapping_sub(code as usize);
        }
        table.add_skips(&codes, Prefix::default());
        table.add_values(&codes, Prefix::default());
        Some(table)
    }

    fn extend(&self, Prefix { symbols, coded }: Prefix, code: Code, magnitude: u32) -> Prefix {
        let Symbols { bits, advance, value } = code.decode(magnitude, self.is_ac);
        Prefix {
            symbols: Symbols {
                bits: symbols.bits + bits,
                advance: symbols.advance + advance,
                value,
            },
            coded: coded << bits | code.code << code.size() | magnitude,
        }
    }

    /// Adds a skip for `prefix` and then each code, and longer ones where the index has room.
    fn add_skips(&mut self, codes: &[Code], prefix: Prefix) {
        for &code in codes.iter().take_while(|it| prefix.symbols.bits + it.length <= SKIP_BITS) {
            let Prefix { symbols, coded } = self.extend(prefix, code, 0);
            if symbols.advance % END_OF_BLOCK > Skip::MAX_ADVANCE {
                continue;
            }
            fill(
                &mut self.skips,
                coded >> code.size(),
                symbols.bits - code.size(),
                Skip::over(symbols),
            );
            if self.is_ac && !symbols.ends_block() && symbols.bits + codes[0].length <= SKIP_BITS {
                for magnitude in 0..1 << code.size() {
                    self.add_skips(codes, self.extend(prefix, code, magnitude));
                }
            }
        }
    }

    /// Adds the values for `prefix` and then each code, and pairs where the index has room.
    fn add_values(&mut self, codes: &[Code], prefix: Prefix) {
        for &code in codes.iter().take_while(|it| prefix.symbols.bits + it.length <= VALUE_BITS) {
            let symbols = self.extend(prefix, code, 0).symbols;
            if symbols.bits > Values::MAX_BITS {
                continue;
            }
            // Of the magnitude, only the sign bit must be in the index.
            let unindexed = code.size().saturating_sub(1);
            for sign in 0..=code.size().min(1) {
                let Prefix { symbols, coded } = self.extend(prefix, code, sign << unindexed);
                let values = Values::new(prefix.symbols, symbols, coded);
                fill(&mut self.values, coded >> unindexed, symbols.bits - unindexed, values);
            }
            let is_first = self.is_ac && prefix.symbols.bits == 0 && !symbols.ends_block();
            if is_first && symbols.bits + codes[0].length <= VALUE_BITS {
                for magnitude in 0..1 << code.size() {
                    self.add_values(codes, self.extend(prefix, code, magnitude));
                }
            }
        }
    }

    /// Looks up a skip, and moves `buffer` past it.
    #[inline(always)]
    pub fn skip(&self, buffer: &mut u64) -> Skip {
        self.skips[(*buffer >> (64 - SKIP_BITS)) as usize].consume(buffer)
    }

    #[inline(always)]
    pub fn values(&self, buffer: u64) -> &Values {
        &self.values[(buffer >> (64 - VALUE_BITS)) as usize]
    }

    /// Decodes the first symbol in a buffer, whatever its length. `None` if its code is invalid.
    #[cold]
    #[inline(never)]
    pub fn symbol(&self, buffer: u64) -> Option<Symbols> {
        let bits = (!buffer >> 48) as u32;
        let length = 1 + self.limits.iter().map(|&limit| u32::from(limit <= bits)).sum::<u32>();
        let (offset, code) = (self.offsets.get(length as usize - 1)?, bits >> (16 - length));
        let code = Code {
            code,
            length,
            symbol: *self.definition.get(offset.wrapping_add(code as usize))?,
        };
        let magnitude = (!buffer >> (64 - length - code.size())) as u32 & ((1 << code.size()) - 1);
        Some(code.decode(magnitude, self.is_ac))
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
