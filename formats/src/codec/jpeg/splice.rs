//! Makes a small JPEG of the MCUs in a window, by copying their bits.
//!
//! DC values are coded as differences from the block before, so the first MCU of each run is coded
//! again. Every coefficient stays the same, and so does every pixel.

use std::ops::Range;

use super::State;
use super::header::{DHT, DRI, EOI, Header, write_segment};
use super::huffman::codes;
use super::walk::{Reader, Scan};
use crate::codec::Window;

/// The sizes that an 8-bit DC difference can have.
const DC_SIZES: usize = 12;
/// libjpeg-turbo takes its fast path only while this much input is left.
const SLACK_BYTES: usize = 512 * 10;

/// Turns the header in `state.stream` into a JPEG of `window`, which is made of whole MCUs.
pub fn rewrite(header: &Header, window: &Window, sound: bool, state: &mut State) -> Option<()> {
    let State { stream, tables, walk, bits, .. } = state;
    let scan = Scan::new(header, tables)?;
    walk.run(header, &scan, window, sound)?;

    let size = [window.height(), window.width()].map(|side| (side as u16).to_be_bytes());
    stream[header.size_offset..][..4].copy_from_slice(size.as_flattened());
    write_segment(stream, DRI, &[0, 0]);
    let mut dc_codes = [None; 4];
    for block in scan.blocks() {
        if dc_codes[block.selector].is_none() {
            dc_codes[block.selector] =
                Some(complete_dc_table(&block.dc.definition, block.selector, stream)?);
        }
    }

    let mut writer = Writer::new(bits, walk.data.len() + 16 * walk.runs.len());
    let mut written = [0; 4];
    for run in &walk.runs {
        let mut reader = Reader::new(&walk.data, run.bits.start)?;
        for block in scan.blocks() {
            let component = block.component;
            let difference = reader
                .dc(block.dc)?
                .checked_add(run.before[component].checked_sub(written[component])?)?;
            // Later blocks of this component keep their differences.
            written[component] = run.before[component];
            let size = 32 - difference.unsigned_abs().leading_zeros();
            let (code, length) = *dc_codes[block.selector]?.get(size as usize)?;
            let value = (difference + (difference >> 31)) as u32 & ((1 << size) - 1);
            writer.put(u64::from(code << size | value) << (64 - length - size), length + size)?;
            let start = reader.position;
            reader.skip_ac(block.ac)?;
            writer.copy(&walk.data, start..reader.position)?;
        }
        writer.copy(&walk.data, reader.position..run.bits.end)?;
        written = run.after;
    }

    write_segment(stream, 0xDA, scan.parameters);
    let mut coded = writer.finish()?;
    while let Some(at) = memchr::memchr(0xFF, coded) {
        stream.extend_from_slice(&coded[..=at]);
        stream.push(0);
        coded = &coded[at + 1..];
    }
    stream.extend_from_slice(coded);
    stream.extend([0xFF, EOI]);
    stream.resize(stream.len() + SLACK_BYTES, 0);
    Some(())
}

/// The code and its length for each size of difference. An optimised table lacks the sizes that
/// its image never used; they get 16-bit codes, which leaves all other codes as they are.
fn complete_dc_table(
    definition: &[u8],
    selector: usize,
    stream: &mut Vec<u8>,
) -> Option<[(u32, u32); DC_SIZES]> {
    let mut segment = [0; 1 + 16 + 16];
    segment[0] = selector as u8;
    segment.get_mut(1..=definition.len())?.copy_from_slice(definition);
    let mut end = 1 + definition.len();
    for size in (0..DC_SIZES as u8).filter(|size| !definition[16..].contains(size)) {
        *segment.get_mut(end)? = size;
        (segment[16], end) = (segment[16] + 1, end + 1);
    }
    if end > 1 + definition.len() {
        write_segment(stream, DHT, &segment[..end]);
    }
    let mut table = [(0, 0); DC_SIZES];
    for (size, code, length) in codes(&segment[1..end]) {
        if code + 1 >= 1 << length {
            return None;
        }
        if let Some(entry) = table.get_mut(usize::from(size)) {
            *entry = (code, length);
        }
    }
    Some(table)
}

/// Writes bits, highest first.
struct Writer<'a> {
    out: &'a mut [u8],
    bytes: usize,
    /// Under 8 bits that are not yet a whole byte, in the highest places.
    pending: u64,
    held: u32,
}

impl<'a> Writer<'a> {
    fn new(buffer: &'a mut Vec<u8>, most_bytes: usize) -> Self {
        Self { out: crate::codec::sized(buffer, most_bytes + 8), bytes: 0, pending: 0, held: 0 }
    }

    /// Appends the highest `count` bits of `bits`: 1 to 56 of them.
    #[inline]
    fn put(&mut self, bits: u64, count: u32) -> Option<()> {
        self.pending |= (bits & !(u64::MAX >> count)) >> self.held;
        self.out.get_mut(self.bytes..self.bytes + 8)?.copy_from_slice(&self.pending.to_be_bytes());
        let total = self.held + count;
        (self.bytes, self.held) = (self.bytes + (total / 8) as usize, total % 8);
        self.pending <<= total / 8 * 8;
        Some(())
    }

    fn copy(&mut self, data: &[u8], bits: Range<usize>) -> Option<()> {
        for position in bits.clone().step_by(56) {
            self.put(Reader::new(data, position)?.window()?, (bits.end - position).min(56) as u32)?;
        }
        Some(())
    }

    /// Pads the last byte with ones.
    fn finish(mut self) -> Option<&'a [u8]> {
        if self.held > 0 {
            self.put(u64::MAX, 8 - self.held)?;
        }
        Some(&self.out[..self.bytes])
    }
}
