//! Checks and fallible allocation for buffers whose size the caller controls.

use tilecache_protocol::{Error, ErrorKind, Result};

/// Returns the first `len` bytes of a reusable buffer, and grows the buffer if it is shorter.
pub fn grow_to(buffer: &mut Vec<u8>, len: usize) -> Result<&mut [u8]> {
    buffer.try_reserve_exact(len.saturating_sub(buffer.len())).map_err(|_| out_of_memory())?;
    buffer.resize(len.max(buffer.len()), 0);
    Ok(&mut buffer[..len])
}

pub fn out_of_memory() -> Error {
    Error::new(ErrorKind::Io, "there is not enough memory for a region of this size")
}

pub fn check_buffer(found: usize, needed: usize) -> Result<()> {
    if found < needed {
        return Err(Error::invalid(format!(
            "the buffer is too small: the read needs {needed} bytes, and it has {found}"
        )));
    }
    Ok(())
}
