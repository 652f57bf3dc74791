//! A safe wrapper for c-blosc. A Blosc stream has blocks that are compressed separately.
#![allow(unsafe_code)]

use std::ops::Range;

use blosc_src::{blosc_cbuffer_validate, blosc_getitem};

/// The position in the header of the size of one item, the unit of shuffling.
const ITEM_BYTES_AT: usize = 3;

/// Decompresses the blocks that overlap `needed` into the same range of `out`, which must have the
/// stream's decompressed size.
pub fn decompress(stream: &[u8], needed: Range<usize>, out: &mut [u8]) -> Result<(), String> {
    let mut size = 0;
    // SAFETY: the function reads no more than the given length, and writes only `size`.
    if unsafe { blosc_cbuffer_validate(stream.as_ptr().cast(), stream.len(), &mut size) } != 0 {
        return Err("the stream is truncated or corrupt".into());
    }
    let item = usize::from(stream[ITEM_BYTES_AT]);
    if size != out.len() {
        return Err(format!("expected {} bytes, but the stream has {size}", out.len()));
    }
    let items = needed.start / item.max(1)..needed.end.div_ceil(item.max(1));
    let (source, destination) = (stream.as_ptr().cast(), &mut *out);
    let (written, expected) = match destination.get_mut(items.start * item..items.end * item) {
        // SAFETY: the stream was validated, and `part` has room for the items, which lie inside the
        // stream's size. That size fits an `i32`, or validation would have failed.
        Some(part) if item > 0 => unsafe {
            let (first, count) = (items.start as i32, items.len() as i32);
            (blosc_getitem(source, first, count, part.as_mut_ptr().cast()), part.len())
        },
        // The stream ends with part of an item, which only a full decompression returns.
        // SAFETY: the stream was validated, and at most `size` bytes are written.
        _ => unsafe {
            (blosc_src::blosc_decompress_ctx(source, out.as_mut_ptr().cast(), size, 1), size)
        },
    };
    if usize::try_from(written) == Ok(expected) {
        Ok(())
    } else {
        Err("the stream is corrupt".into())
    }
}
