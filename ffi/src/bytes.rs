//! Results whose size the caller cannot know beforehand.

/// Bytes that a call made. They are yours: pass them to tilecache_bytes_free(). A zero byte follows
/// them, so text can be used as a C string.
#[repr(C)]
pub struct tilecache_bytes {
    /// The bytes.
    pub data: *mut u8,
    /// How many there are, without the zero.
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
            // SAFETY: `new` made the pointer from a box of this length.
            drop(unsafe {
                Box::from_raw(std::ptr::slice_from_raw_parts_mut(self.data, self.size + 1))
            });
        }
    }
}

/// Frees the bytes and empties the struct, so that a second call does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_bytes_free(bytes: Option<&mut tilecache_bytes>) {
    if let Some(bytes) = bytes {
        *bytes = tilecache_bytes { data: std::ptr::null_mut(), size: 0 };
    }
}
