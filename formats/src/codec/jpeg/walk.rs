//! Walks a baseline scan without decoding it. That checks the stream at a fraction of a decoder's
//! cost, and tells where each MCU starts and what its DC predictors are.
//!
//! Every function gives `None` for a stream that is not plainly sound.

use std::ops::Range;

use super::header::{EOI, Header, split_segment};
use super::huffman::{Cache, END_OF_BLOCK, SKIP_BITS, Table, coefficients};
use crate::codec::Window;

const MOST_BLOCKS: usize = 10;
/// Lets the reader take 8 bytes at the last bit.
const PADDING: [u8; 8] = [0; 8];

/// The last DC value of each component.
pub type Predictors = [i32; 4];

#[derive(Clone, Copy)]
pub struct Block<'t> {
    pub component: usize,
    /// The number of its DC table.
    pub selector: usize,
    pub dc: &'t Table,
    pub ac: &'t Table,
}

/// A scan that has all components, in one pass.
pub struct Scan<'a> {
    blocks: [Block<'a>; MOST_BLOCKS],
    count: usize,
    /// The SOS segment's body.
    pub parameters: &'a [u8],
    coded: &'a [u8],
}

impl<'a> Scan<'a> {
    pub fn new(header: &Header<'a>, cache: &'a mut Cache) -> Option<Self> {
        let (parameters, coded) = split_segment(header.scan)?;
        let components = header.components();
        let pairs =
            parameters.strip_prefix(&[components.len() as u8])?.strip_suffix(&[0, 63, 0])?;
        let in_order = pairs.len() == 2 * components.len()
            && pairs.iter().step_by(2).eq(components.iter().map(|c| &c.id));
        if !header.sequential || header.precision != 8 || !in_order {
            return None;
        }
        let selectors = |component: usize| {
            [pairs[2 * component + 1] >> 4, pairs[2 * component + 1] & 15].map(usize::from)
        };
        let definition =
            |component, class: usize| *header.huffman[class].get(selectors(component)[class])?;
        for component in 0..components.len() {
            cache.load(definition(component, 0)?, false)?;
            cache.load(definition(component, 1)?, true)?;
        }
        let cache = &*cache;
        let block = |component| {
            let (dc, ac) = (
                cache.get(definition(component, 0)?, false)?,
                cache.get(definition(component, 1)?, true)?,
            );
            Some(Block { component, selector: selectors(component)[0], dc, ac })
        };
        let (mut blocks, mut count) = ([block(0)?; MOST_BLOCKS], 0);
        for (index, component) in components.iter().enumerate() {
            let end = count + (component.blocks[0] * component.blocks[1]) as usize;
            blocks.get_mut(count..end)?.fill(block(index)?);
            count = end;
        }
        Some(Self { blocks, count, parameters, coded })
    }

    /// The blocks of an MCU, in order.
    pub fn blocks(&self) -> &[Block<'a>] {
        &self.blocks[..self.count]
    }
}

/// Reads bits, highest first.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    data: &'a [u8],
    pub position: usize,
    /// At least the next 26 bits. It is shifted out of a load that does not wait for the last
    /// lookup, which keeps memory off the critical path.
    next: u64,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(data: &'a [u8], position: usize) -> Option<Self> {
        let mut reader = Self { data, position, next: 0 };
        reader.next = reader.window()?;
        Some(reader)
    }

    /// At least the next 57 bits.
    #[inline(always)]
    pub fn window(&self) -> Option<u64> {
        let bytes = self.data.get(self.position / 8..self.position / 8 + 8)?;
        Some(u64::from_be_bytes(bytes.try_into().ok()?) << (self.position % 8))
    }

    /// Moves on by up to 31 bits.
    #[inline(always)]
    fn skip(&mut self, bits: u32) -> Option<()> {
        self.next = self.window()? << bits;
        self.position += bits as usize;
        Some(())
    }

    /// Reads a DC difference.
    #[inline(always)]
    pub fn dc(&mut self, table: &Table) -> Option<i32> {
        let (length, size) = table.symbol(self.next)?;
        let raw = (self.window()? << length >> 1 >> (63 - size)) as i32;
        self.skip(length + u32::from(size))?;
        // A value whose highest bit is clear is negative.
        Some(raw - (((2 * raw - (1 << size)) >> 31) & ((1 << size) - 1)))
    }

    /// Passes over a block's AC coefficients.
    #[inline(always)]
    pub fn skip_ac(&mut self, table: &Table) -> Option<()> {
        let mut coefficient = 1;
        loop {
            let skip = table.skips[(self.next >> (64 - SKIP_BITS)) as usize];
            let after = coefficient + u32::from(skip.advance);
            if after < 64 {
                self.skip(skip.bits.into())?;
                coefficient = after;
            } else if (END_OF_BLOCK..END_OF_BLOCK + 64).contains(&after) {
                return self.skip(skip.bits.into());
            } else {
                // A long code, or a block that fills up within the lookup: one symbol at a time.
                let (length, symbol) = table.symbol(self.next)?;
                self.skip(length + u32::from(symbol & 15))?;
                let Some(count) = coefficients(symbol) else { return Some(()) };
                coefficient += count;
                if coefficient >= 64 {
                    return (coefficient == 64).then_some(());
                }
            }
        }
    }
}

/// Wanted MCUs that follow each other in the stream.
pub struct Run {
    pub bits: Range<usize>,
    pub before: Predictors,
    pub after: Predictors,
}

/// The result of a walk, and its buffers.
#[derive(Default)]
pub struct Walk {
    /// The coded bits, without stuffing and markers.
    pub data: Vec<u8>,
    /// Where each restart interval ends in `data`.
    ends: Vec<usize>,
    pub runs: Vec<Run>,
}

impl Walk {
    /// Finds the MCUs of `window`. Unless the stream is known to be `sound`, it goes on to the
    /// end: most damage shows only there.
    pub fn run(
        &mut self,
        header: &Header,
        scan: &Scan,
        window: &Window,
        sound: bool,
    ) -> Option<()> {
        self.unstuff(scan.coded)?;
        self.runs.clear();
        let mcu = header.mcu();
        let [across, down] = [0, 1].map(|axis| header.size[axis].div_ceil(mcu[axis]));
        let (columns, rows) = (
            window.left / mcu[0]..window.right.div_ceil(mcu[0]),
            window.top / mcu[1]..window.bottom.div_ceil(mcu[1]),
        );
        let total = across * down;
        let interval = if header.restart_interval == 0 { total } else { header.restart_interval };
        if self.ends.len() != total.div_ceil(interval) as usize {
            return None;
        }
        let wanted = |row: u32| row * across + columns.start..row * across + columns.end;
        let (mut row, mut start) = (rows.start, 0);
        for (number, &end) in (0..).zip(&self.ends) {
            let (mut at, last) = (number * interval, total.min((number + 1) * interval));
            let (mut reader, mut predictors) = (Reader::new(&self.data, start * 8)?, [0; 4]);
            while row < rows.end && wanted(row).start < last {
                let run = wanted(row).start.max(at)..wanted(row).end.min(last);
                pass(&mut reader, scan.blocks(), run.start - at, &mut predictors)?;
                let (first_bit, before) = (reader.position, predictors);
                pass(&mut reader, scan.blocks(), run.end - run.start, &mut predictors)?;
                self.runs.push(Run { bits: first_bit..reader.position, before, after: predictors });
                at = run.end;
                if at < wanted(row).end {
                    break;
                }
                row += 1;
            }
            if !sound {
                pass(&mut reader, scan.blocks(), last - at, &mut predictors)?;
            }
            let reached = reader.position.div_ceil(8);
            if reached > end || (reached < end && !sound) {
                return None;
            }
            start = end;
        }
        Some(())
    }

    /// Fills `data` and `ends`. Restart markers must count up, and EOI must close the scan.
    fn unstuff(&mut self, mut coded: &[u8]) -> Option<()> {
        self.data.clear();
        self.ends.clear();
        loop {
            let at = memchr::memchr(0xFF, coded)?;
            let marker = *coded.get(at + 1)?;
            self.data.extend_from_slice(&coded[..at + usize::from(marker == 0)]);
            coded = &coded[at + 2..];
            if marker != 0 {
                let restart = 0xD0 + (self.ends.len() % 8) as u8;
                self.ends.push(self.data.len());
                if marker != restart {
                    self.data.extend(PADDING);
                    return (marker == EOI).then_some(());
                }
            }
        }
    }
}

/// Passes over `count` MCUs. Nearly all of a walk's time is spent here.
#[inline(never)]
fn pass(
    reader: &mut Reader,
    blocks: &[Block],
    count: u32,
    predictors: &mut Predictors,
) -> Option<()> {
    // A copy stays in registers.
    let mut local = *reader;
    for _ in 0..count {
        for block in blocks {
            let predictor = &mut predictors[block.component % 4];
            *predictor = predictor.wrapping_add(local.dc(block.dc)?);
            local.skip_ac(block.ac)?;
        }
    }
    *reader = local;
    Some(())
}
