//! Checks and fallible allocation for buffers whose size the caller controls.

use tilecache_protocol::allocation::{ensure_room, out_of_memory};
use tilecache_protocol::{Error, Result};

/// Returns the first `len` bytes of a reusable buffer, and grows the buffer if it is shorter.
pub fn grow_to<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    if len > buffer.capacity() {
        let bytes = (len - buffer.capacity()).saturating_mul(size_of::<T>());
        ensure_room(bytes)?;
        buffer.try_reserve_exact(len - buffer.len()).map_err(|_| out_of_memory(bytes))?;
    }
    buffer.resize(len.max(buffer.len()), T::default());
    Ok(&mut buffer[..len])
}

/// Like [`grow_to`], but the result starts at a cache line, so that no vector straddles two.
pub fn grow_aligned<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    const CACHE_LINE: usize = 64;
    let padded = grow_to(buffer, len.saturating_add(CACHE_LINE))?;
    let skipped = padded.as_ptr().align_offset(CACHE_LINE).min(CACHE_LINE);
    Ok(&mut padded[skipped..][..len])
}

/// Fails if a buffer of `found` bytes is shorter than `needed`.
pub fn check_buffer(found: usize, needed: usize) -> Result<()> {
    if found < needed {
        return Err(Error::invalid(format!(
            "the buffer is too small: the read needs {needed} bytes, and it has {found}"
        )));
    }
    Ok(())
}
