//! Results of variable size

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
        bytes.push(0);
        Self { size: bytes.len() - 1, data: Box::into_raw(bytes.into_boxed_slice()).cast() }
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
