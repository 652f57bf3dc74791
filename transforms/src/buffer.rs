//! Checks and fallible allocation for buffers whose size the caller controls.

use tilecache_protocol::{Error, ErrorKind, Result};

/// Returns the first `len` bytes of a reusable buffer, and grows the buffer if it is shorter.
pub fn grow_to<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    buffer.try_reserve_exact(len.saturating_sub(buffer.len())).map_err(|_| out_of_memory())?;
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

pub fn out_of_memory() -> Error {
    Error::new(ErrorKind::Io, "there is not enough memory for a region of this size")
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
