//! A safe wrapper for c-blosc. A Blosc stream has a header, a table of offsets, and blocks that are
//! compressed separately, in any order.
#![allow(unsafe_code)]

use std::ops::Range;

use blosc_src::{BLOSC_MEMCPYED, blosc_cbuffer_validate, blosc_getitem};

const HEADER_BYTES: usize = 16;
/// The position in the header of the stream's stored size.
const STORED_SIZE_AT: usize = 12;

struct Header {
    /// Whether the bytes follow the header as they are, with no table.
    is_plain: bool,
    /// The size of one item, the unit of shuffling.
    item: usize,
    size: usize,
    block: usize,
    stored_size: usize,
}

fn number(bytes: &[u8; 4]) -> usize {
    u32::from_le_bytes(*bytes) as usize
}

impl Header {
    fn parse(stream: &[u8]) -> Option<Self> {
        let [[_, _, flags, item], size, block, stored_size] = stream.as_chunks().0.first_chunk()?;
        let (item, [size, block, stored_size]) =
            (usize::from(*item), [size, block, stored_size].map(number));
        // c-blosc would leave the end of a block unwritten if that held part of an item.
        let is_valid = item > 0 && block > 0 && (block < item || block.is_multiple_of(item));
        let is_plain = u32::from(*flags) & BLOSC_MEMCPYED != 0;
        is_valid.then_some(Self { is_plain, item, size, block, stored_size })
    }

    /// `bytes`, widened to whole items.
    fn whole_items(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start / self.item * self.item..bytes.end.next_multiple_of(self.item)
    }
}

/// Decompresses the blocks that overlap `needed` into the same range of `out`, which must have the
/// stream's decompressed size.
pub fn decompress(stream: &[u8], needed: &Range<usize>, out: &mut [u8]) -> Result<(), String> {
    // SAFETY: the function reads no more than the given length, and writes only its last argument.
    let is_valid = unsafe { blosc_cbuffer_validate(stream.as_ptr().cast(), stream.len(), &mut 0) };
    let Some(header @ Header { item, size, .. }) = Header::parse(stream).filter(|_| is_valid == 0)
    else {
        return Err("the stream is truncated or corrupt".into());
    };
    if size != out.len() {
        return Err(format!("expected {} bytes, but the stream has {size}", out.len()));
    }
    let (source, needed) = (stream.as_ptr().cast(), header.whole_items(needed));
    let (written, expected) = match out.get_mut(needed.clone()) {
        // SAFETY: the stream was validated, and `part` has room for the items, which lie inside the
        // stream's size. That size fits an `i32`, or validation would have failed.
        Some(part) => unsafe {
            let (first, count) = ((needed.start / item) as i32, (needed.len() / item) as i32);
            (blosc_getitem(source, first, count, part.as_mut_ptr().cast()), part.len())
        },
        // The stream ends with part of an item, which only a full decompression returns.
        // SAFETY: the stream was validated, and at most `size` bytes are written.
        None => unsafe {
            (blosc_src::blosc_decompress_ctx(source, out.as_mut_ptr().cast(), size, 1), size)
        },
    };
    if usize::try_from(written) == Ok(expected) {
        Ok(())
    } else {
        Err("the stream is corrupt".into())
    }
}

/// Finds the stored bytes behind `needed`, from the `start` of a stream of `stored_size` bytes that
/// should hold `size`. With them comes the head that makes them a stream again, in which the other
/// blocks are invalid, or no head if they are not compressed.
///
/// `None` if `start` lacks part of the table, or if anything is irregular.
pub fn locate(
    start: &[u8],
    [stored_size, size]: [usize; 2],
    needed: &Range<usize>,
) -> Option<(Range<usize>, Option<Vec<u8>>)> {
    let header = Header::parse(start)?;
    if [header.stored_size, header.size] != [stored_size, size] || size % header.item != 0 {
        return None;
    }
    if header.is_plain {
        let stored = HEADER_BYTES + needed.start..HEADER_BYTES + needed.end;
        return (stored_size == HEADER_BYTES + size).then_some((stored, None));
    }
    let mut head = start.get(..HEADER_BYTES + 4 * size.div_ceil(header.block))?.to_vec();
    let head_bytes = head.len();
    let table = head[HEADER_BYTES..].as_chunks_mut().0;
    let needed = header.whole_items(needed);
    let blocks = needed.start / header.block..needed.end.div_ceil(header.block);
    let offsets = table[blocks.clone()].iter().map(number);
    let (first, last) = (offsets.clone().min()?, offsets.max()?);
    let end = table.iter().map(number).filter(|&offset| offset > last).min().unwrap_or(stored_size);
    if first < head_bytes || last >= end || end > stored_size {
        return None;
    }
    for (block, offset) in table.iter_mut().enumerate() {
        let moved = blocks.contains(&block).then(|| number(offset) - first + head_bytes);
        *offset = moved.map_or(u32::MAX, |moved| moved as u32).to_le_bytes();
    }
    let excerpt_bytes = (head_bytes + end - first) as u32;
    head[STORED_SIZE_AT..HEADER_BYTES].copy_from_slice(&excerpt_bytes.to_le_bytes());
    Some((first..end, Some(head)))
}
