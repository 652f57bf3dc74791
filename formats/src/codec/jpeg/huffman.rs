//! Huffman tables, made for skipping coefficients rather than decoding them.

/// Bits that one lookup in [`Table::skips`] takes in.
pub const SKIP_BITS: u32 = 12;
/// Added to a skip's advance when it ends in an end-of-block code.
pub const END_OF_BLOCK: u32 = 128;
const SHORT_BITS: u32 = 9;
const CACHED_TABLES: usize = 16;

/// Several AC symbols at once.
#[derive(Clone, Copy)]
pub struct Skip {
    /// The bits that they take, with their values.
    pub bits: u8,
    /// The coefficients that they cover. 255 if not even one code fits in the lookup.
    pub advance: u8,
}

pub struct Table {
    /// As in the stream: the counts of codes of each length, then the symbols.
    pub definition: Vec<u8>,
    is_ac: bool,
    /// The length and symbol of each short code, by its first bits.
    short: [(u8, u8); 1 << SHORT_BITS],
    /// For each length: its first code, one past its last, and the number of shorter codes.
    lengths: [(u32, u32, usize); 17],
    pub skips: [Skip; 1 << SKIP_BITS],
}

/// Each symbol with its code and the code's length.
pub fn codes(definition: &[u8]) -> impl Iterator<Item = (u8, u32, u32)> {
    let lengths = (1..)
        .zip(&definition[..16])
        .flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
    lengths.zip(&definition[16..]).scan((0u32, 0), |(next, previous), (length, &symbol)| {
        let code = *next << (length - *previous);
        (*next, *previous) = (code + 1, length);
        Some((symbol, code, length))
    })
}

impl Table {
    /// `None` if the table is not valid.
    fn new(definition: &[u8], is_ac: bool) -> Option<Box<Self>> {
        let mut table = Box::new(Self {
            definition: definition.into(),
            is_ac,
            short: [(0, 0); _],
            lengths: [(0, 0, 0); _],
            skips: [Skip { bits: 0, advance: 255 }; _],
        });
        for (index, (symbol, code, length)) in codes(definition).enumerate() {
            // The code of all ones is reserved.
            if code + 1 >= 1 << length || (!is_ac && symbol > 15) {
                return None;
            }
            let entry = &mut table.lengths[length as usize];
            *entry =
                if entry.1 == 0 { (code, code + 1, index) } else { (entry.0, code + 1, entry.2) };
            if let Some(spare) = SHORT_BITS.checked_sub(length) {
                table.short[(code << spare) as usize..][..1 << spare].fill((length as u8, symbol));
            }
        }
        if is_ac {
            (0..1 << SKIP_BITS)
                .for_each(|prefix| table.skips[prefix] = table.skip_for(prefix as u64));
        }
        Some(table)
    }

    fn skip_for(&self, prefix: u64) -> Skip {
        let (mut bits, mut advance) = (0, 0);
        while let Some((length, symbol)) = self.symbol(prefix << (64 - SKIP_BITS) << bits)
            && bits + length <= SKIP_BITS
        {
            match coefficients(symbol) {
                None => {
                    return Skip {
                        bits: (bits + length) as u8,
                        advance: (advance + END_OF_BLOCK) as u8,
                    };
                }
                Some(count) if advance + count > 63 => break,
                Some(count) => {
                    (bits, advance) = (bits + length + u32::from(symbol & 15), advance + count)
                }
            }
        }
        Skip { bits: bits as u8, advance: if bits == 0 { 255 } else { advance as u8 } }
    }

    /// The length and symbol of the code in the highest bits of `window`.
    #[inline(always)]
    pub fn symbol(&self, window: u64) -> Option<(u32, u8)> {
        match self.short[(window >> (64 - SHORT_BITS)) as usize] {
            (0, _) => self.long_symbol(window),
            (length, symbol) => Some((length.into(), symbol)),
        }
    }

    fn long_symbol(&self, window: u64) -> Option<(u32, u8)> {
        (SHORT_BITS + 1..=16).find_map(|length| {
            let (code, (first, end, before)) =
                ((window >> (64 - length)) as u32, self.lengths[length as usize]);
            (first..end)
                .contains(&code)
                .then(|| (length, self.definition[16 + before + (code - first) as usize]))
        })
    }
}

/// How many coefficients an AC symbol covers. `None` if it ends the block.
#[inline]
pub fn coefficients(symbol: u8) -> Option<u32> {
    (symbol & 15 != 0 || symbol == 0xF0).then_some(u32::from(symbol >> 4) + 1)
}

/// Recently used tables. Most slides use the same ones for every chunk.
#[derive(Default)]
#[allow(clippy::vec_box)] // Tables are large, and move within the list.
pub struct Cache(Vec<Box<Table>>);

impl Cache {
    fn position(&self, definition: &[u8], is_ac: bool) -> Option<usize> {
        self.0.iter().position(|table| table.is_ac == is_ac && table.definition == definition)
    }

    /// Makes sure that [`Self::get`] finds the table for a while.
    pub fn load(&mut self, definition: &[u8], is_ac: bool) -> Option<()> {
        let table = match self.position(definition, is_ac) {
            Some(at) => self.0.remove(at),
            None => Table::new(definition, is_ac)?,
        };
        self.0.truncate(CACHED_TABLES - 1);
        self.0.insert(0, table);
        Some(())
    }

    pub fn get(&self, definition: &[u8], is_ac: bool) -> Option<&Table> {
        Some(&self.0[self.position(definition, is_ac)?])
    }
}
