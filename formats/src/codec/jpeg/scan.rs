//! A baseline scan's structure and entropy-coded data. `None` means that it may be invalid.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;
use fearless_simd_macros::simd;

use super::header::{EOI, Header, split_segment};
use super::huffman::{HuffmanTable, TableCache};
use crate::codec::scratch_slice;

pub const MAX_BLOCKS_PER_MCU: usize = 6;
/// The limit on a scan's bytes, which keeps products of bit and block counts within a `u64`.
const MAX_SCAN_BYTES: usize = 1 << 28;
const VECTOR_BYTES: usize = 64;
/// The bytes after the data, on which the last lane can go on while the others finish.
const PADDING: usize = 1024;

/// One block (data unit) of an MCU, with its Huffman tables.
#[derive(Clone, Copy)]
pub struct Block<'t> {
    pub component: usize,
    /// The block's column and row among its component's blocks in the MCU.
    pub position: [usize; 2],
    /// The number of those blocks across and down.
    pub sampling: [usize; 2],
    pub dc: &'t HuffmanTable,
    pub ac: &'t HuffmanTable,
}

/// A sequential scan that interleaves all the components.
pub struct Scan<'a> {
    blocks: [Block<'a>; MAX_BLOCKS_PER_MCU],
    count: usize,
    coded: &'a [u8],
    /// The number of MCUs in a row, in the scan, and in each restart interval.
    pub across: usize,
    pub mcus: usize,
    pub interval: usize,
}

impl<'a> Scan<'a> {
    pub fn new(header: &Header<'a>, cache: &'a mut TableCache) -> Option<Self> {
        let (parameters, coded) = split_segment(header.scan)?;
        let components = header.components();
        let pairs =
            parameters.strip_prefix(&[components.len() as u8])?.strip_suffix(&[0, 63, 0])?;
        let in_order = pairs.len() == 2 * components.len()
            && pairs.iter().step_by(2).eq(components.iter().map(|c| &c.id));
        if !in_order || coded.len() > MAX_SCAN_BYTES {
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
        let block = |component: usize| {
            let dc = cache.get(definition(component, 0)?, false)?;
            let ac = cache.get(definition(component, 1)?, true)?;
            let sampling = components[component].sampling.map(|count| count as usize);
            Some(Block { component, position: [0; 2], sampling, dc, ac })
        };
        let mut blocks = [block(0)?; MAX_BLOCKS_PER_MCU];
        let mut count = 0;
        for component in 0..components.len() {
            let block = block(component)?;
            let [across, down] = block.sampling;
            for at in 0..across * down {
                *blocks.get_mut(count)? = Block { position: [at % across, at / across], ..block };
                count += 1;
            }
        }
        let [across, down] =
            [0, 1].map(|axis| header.size[axis].div_ceil(header.mcu_size()[axis]) as usize);
        let mcus = across * down;
        let interval =
            if header.restart_interval == 0 { mcus } else { header.restart_interval as usize };
        Some(Self { blocks, count, coded, across, mcus, interval })
    }

    #[inline(always)]
    pub fn blocks(&self) -> &[Block<'a>] {
        &self.blocks[..self.count]
    }
}

/// A scan's entropy-coded segments, with stuffed zero bytes and restart markers removed.
#[derive(Default)]
pub struct EntropyCodedData {
    /// The inverted data, and then stale bytes as padding.
    data: Vec<u8>,
    /// The bit of `data` at which each restart interval ends.
    pub interval_ends: Vec<usize>,
}

impl EntropyCodedData {
    pub fn capacity(&self) -> usize {
        self.data.capacity() + 8 * self.interval_ends.capacity()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    pub fn bits(&self) -> Bits<'_> {
        Bits(&self.data)
    }

    /// Reads a scan. Its restart markers must be complete and in sequence, and EOI must end it.
    #[simd]
    pub fn unstuff<S: Simd>(&mut self, simd: S, scan: &Scan) -> Option<()> {
        let out = scratch_slice(&mut self.data, scan.coded.len() + PADDING);
        self.interval_ends.clear();
        // The bytes dropped so far. Copying a vector again from after such a byte closes the gap.
        let mut dropped = 0;
        for start in (0..scan.coded.len()).step_by(VECTOR_BYTES) {
            let copy_from = |at: usize, dropped: usize, out: &mut [u8]| {
                (!vector_at(simd, scan.coded, at))
                    .store_slice(&mut out[at - dropped..][..VECTOR_BYTES]);
            };
            let mut escapes = vector_at(simd, scan.coded, start).simd_eq(0xFF).to_bitmask();
            if start == 0 {
                copy_from(0, 0, out);
            }
            copy_from(start + 1, dropped, out);
            while escapes != 0 {
                let at = start + escapes.trailing_zeros() as usize;
                escapes &= escapes - 1;
                let marker = *scan.coded.get(at + 1)?;
                if marker != 0 {
                    let restart = 0xD0 + (self.interval_ends.len() % 8) as u8;
                    self.interval_ends.push(8 * (at - dropped));
                    if marker != restart {
                        let intervals = scan.mcus.div_ceil(scan.interval);
                        return (marker == EOI && self.interval_ends.len() == intervals)
                            .then_some(());
                    }
                    dropped += 1;
                }
                dropped += 1;
                copy_from(at + 2, dropped, out);
            }
        }
        None
    }
}

/// The vector at an offset of `bytes`, with zeros past their end.
#[inline(always)]
fn vector_at<S: Simd>(simd: S, bytes: &[u8], at: usize) -> u8x64<S> {
    let rest = bytes.get(at..).unwrap_or_default();
    match rest.first_chunk::<VECTOR_BYTES>() {
        Some(whole) => u8x64::from_slice(simd, whole),
        None => u8x64::from_slice(simd, &padded(rest)),
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; VECTOR_BYTES] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

/// The bits of [`EntropyCodedData`], with its padding.
#[derive(Clone, Copy)]
pub struct Bits<'a>(&'a [u8]);

impl Bits<'_> {
    /// The bits that a buffer is sure to have.
    pub const PER_BUFFER: u32 = 56;

    /// The buffer at `bit`, as `lookup` describes it. `None` past the end of the padding.
    #[inline(always)]
    pub fn load(self, bit: usize) -> Option<u64> {
        let bytes = self.0.get(bit / 8..bit / 8 + 8)?.try_into().ok()?;
        Some(u64::from_be_bytes(bytes) << (bit % 8) & !1)
    }
}
