//! Results of variable size

use tilecache_client::{Error, Result};

/// Memory that the library allocated for a result. Release it with tilecache_bytes_free(), even if
/// `size` is zero. A zero byte follows the data, so text can be used as a C string.
#[repr(C)]
pub struct tilecache_bytes {
    /// The first byte. Alignment is not guaranteed, so use memcpy() to read wider values.
    pub data: *mut u8,
    /// The number of bytes, not counting the terminating zero.
    pub size: usize,
}

impl tilecache_bytes {
    pub(crate) fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let mut bytes = bytes.into();
        // Doubling a large result could need more memory than is left.
        bytes.reserve_exact(1);
        bytes.push(0);
        Self { size: bytes.len() - 1, data: Box::into_raw(bytes.into_boxed_slice()).cast() }
    }

    /// Copies an array of numbers, which may be too large for the memory that is left.
    pub(crate) fn copy_of(numbers: &[impl bytemuck::NoUninit]) -> Result<Self> {
        let (mut copy, size) = (Vec::new(), size_of_val(numbers));
        let too_large = |_| Error::invalid(format!("a result of {size} bytes is too large"));
        copy.try_reserve_exact(size + 1).map_err(too_large)?;
        copy.extend_from_slice(bytemuck::cast_slice(numbers));
        Ok(Self::new(copy))
    }
}

impl Drop for tilecache_bytes {
    fn drop(&mut self) {
        if !self.data.is_null() {
            let bytes = std::ptr::slice_from_raw_parts_mut(self.data, self.size + 1);
            // SAFETY: `new` made the pointer from a boxed slice of `size + 1` bytes.
            drop(unsafe { Box::from_raw(bytes) });
        }
    }
}

/// Frees the data and resets the struct, so a second call does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_bytes_free(bytes: Option<&mut tilecache_bytes>) {
    if let Some(bytes) = bytes {
        *bytes = tilecache_bytes { data: std::ptr::null_mut(), size: 0 };
    }
}
