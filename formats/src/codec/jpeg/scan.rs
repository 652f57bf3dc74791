//! Steps through a baseline scan. Skipping an MCU validates it and updates the DC predictors, far
//! more cheaply than decoding it. Every function returns `None` for a stream that may be invalid.

use super::entropy::{BitReader, PADDING};
use super::header::{EOI, Header, split_segment};
use super::huffman::{HuffmanTable, TableCache};

pub const MAX_BLOCKS_PER_MCU: usize = 6;

/// The DC predictor of each component: the DC coefficient of its previous block.
pub type DcPredictors = [i16; 4];

/// One block (data unit) of an MCU, with its Huffman tables.
#[derive(Clone, Copy)]
pub struct Block<'t> {
    pub component: usize,
    /// The block's column and row among its component's blocks in the MCU.
    pub position: [usize; 2],
    pub dc: &'t HuffmanTable,
    pub ac: &'t HuffmanTable,
}

impl Block<'_> {
    #[inline(always)]
    pub fn read_dc(&self, reader: &mut BitReader, predictors: &mut DcPredictors) -> Option<i16> {
        let predictor = &mut predictors[self.component % 4];
        *predictor = predictor.wrapping_add(reader.read_dc_difference(self.dc)?);
        Some(*predictor)
    }
}

/// A sequential scan that interleaves all the components.
pub struct Scan<'a> {
    blocks: [Block<'a>; MAX_BLOCKS_PER_MCU],
    count: usize,
    coded: &'a [u8],
}

impl<'a> Scan<'a> {
    pub fn new(header: &Header<'a>, cache: &'a mut TableCache) -> Option<Self> {
        let (parameters, coded) = split_segment(header.scan)?;
        let components = header.components();
        let pairs =
            parameters.strip_prefix(&[components.len() as u8])?.strip_suffix(&[0, 63, 0])?;
        let in_order = pairs.len() == 2 * components.len()
            && pairs.iter().step_by(2).eq(components.iter().map(|c| &c.id));
        if !in_order {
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
            let dc = cache.get(definition(component, 0)?, false)?;
            let ac = cache.get(definition(component, 1)?, true)?;
            Some(Block { component, position: [0; 2], dc, ac })
        };
        let mut blocks = [block(0)?; MAX_BLOCKS_PER_MCU];
        let mut count = 0;
        for (index, component) in components.iter().enumerate() {
            let [across, down] = component.sampling.map(|count| count as usize);
            for at in 0..across * down {
                *blocks.get_mut(count)? =
                    Block { position: [at % across, at / across], ..block(index)? };
                count += 1;
            }
        }
        Some(Self { blocks, count, coded })
    }

    #[inline(always)]
    pub fn blocks(&self) -> &[Block<'a>] {
        &self.blocks[..self.count]
    }
}

/// A scan's entropy-coded segments, with stuffed zero bytes and restart markers removed.
#[derive(Default)]
pub struct EntropyCodedData {
    data: Vec<u8>,
    /// The offset in `data` at which each restart interval ends.
    ends: Vec<usize>,
}

impl EntropyCodedData {
    pub fn capacity(&self) -> usize {
        self.data.capacity()
    }

    /// Unstuffs `scan`, which must have `total` MCUs, and returns a cursor at the first MCU.
    pub fn cursor(&mut self, scan: &Scan, total: u32, interval: u32) -> Option<McuCursor<'_>> {
        self.unstuff(scan.coded)?;
        let interval = if interval == 0 { total } else { interval };
        (self.ends.len() == total.div_ceil(interval) as usize).then(|| McuCursor {
            data: &self.data,
            ends: &self.ends,
            reader: BitReader::new(&self.data),
            predictors: [0; 4],
            next_mcu: 0,
            interval,
            total,
        })
    }

    /// Fills `data` and `ends`. Restart markers must be in sequence, and EOI must end the scan.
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

pub struct McuCursor<'a> {
    data: &'a [u8],
    ends: &'a [usize],
    reader: BitReader<'a>,
    predictors: DcPredictors,
    next_mcu: u32,
    interval: u32,
    total: u32,
}

impl McuCursor<'_> {
    /// Skips to MCU `stop`. In a verified stream, whole restart intervals are skipped unread.
    #[inline(always)]
    pub fn skip_to(&mut self, stop: u32, blocks: &[Block], is_verified: bool) -> Option<()> {
        if is_verified && stop / self.interval > self.next_mcu / self.interval {
            self.restart(stop / self.interval * self.interval);
        }
        self.visit(
            stop,
            #[inline(always)]
            |reader, predictors| {
                for block in blocks {
                    block.read_dc(reader, predictors)?;
                    reader.skip_ac(block.ac)?;
                }
                Some(())
            },
        )
    }

    /// Calls `read` for each MCU before `stop`. Each restart interval must end at its marker.
    #[inline(always)]
    pub fn visit(
        &mut self,
        stop: u32,
        mut read: impl FnMut(&mut BitReader, &mut DcPredictors) -> Option<()>,
    ) -> Option<()> {
        while self.next_mcu < stop {
            let number = self.next_mcu / self.interval;
            let (last, end) =
                (self.total.min((number + 1) * self.interval), self.ends[number as usize]);
            // A local copy of the reader stays in registers.
            let mut reader = self.reader;
            for _ in self.next_mcu..last.min(stop) {
                read(&mut reader, &mut self.predictors)?;
            }
            (self.reader, self.next_mcu) = (reader, last.min(stop));
            let reached = self.data.len() - reader.unread();
            if reached > end || (self.next_mcu == last && reached < end) {
                return None;
            }
            if self.next_mcu == last {
                self.restart(last);
            }
        }
        Some(())
    }

    fn restart(&mut self, at: u32) {
        let start = self.ends[((at - 1) / self.interval) as usize];
        (self.reader, self.predictors, self.next_mcu) =
            (BitReader::new(&self.data[start..]), [0; 4], at);
    }
}
