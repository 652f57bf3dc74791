//! A safe wrapper for zlib-rs's C interface, which alone can copy inflate state for a seek point.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_uint};

use libz_rs_sys as sys;

/// The approximate bytes in a [`ZStream`]: its sliding window and Huffman tables.
pub const STATE_BYTES: usize = 48 << 10;

/// The container around deflate data. The values are zlib's `windowBits` for the largest window.
#[derive(Clone, Copy)]
pub enum Wrapper {
    Zlib = 15,
    Gzip = 16 + 15,
}

pub struct InflateResult {
    pub read: usize,
    pub written: usize,
    /// Whether the stream has ended, with a correct checksum.
    pub has_ended: bool,
}

pub struct ZStream(Box<sys::z_stream>);

// SAFETY: the `z_stream` owns everything that it points to, except the buffers of the last call,
// which it never uses again.
unsafe impl Send for ZStream {}

impl ZStream {
    pub fn new(wrapper: Wrapper) -> Self {
        let mut stream = Box::<sys::z_stream>::default();
        let size = size_of::<sys::z_stream>() as c_int;
        // SAFETY: the stream is new, and the version and size are the library's own.
        let code =
            unsafe { sys::inflateInit2_(&mut *stream, wrapper as c_int, sys::zlibVersion(), size) };
        assert_eq!(code, sys::Z_OK, "out of memory");
        // `inflateCopy` refuses a stream whose output pointer is null.
        stream.next_out = std::ptr::dangling_mut();
        Self(stream)
    }

    pub fn reset(&mut self) {
        // SAFETY: the stream was initialised.
        unsafe { sys::inflateReset(&mut *self.0) };
    }

    /// Inflates until the stream or either buffer ends. An error describes the fault in the data.
    pub fn inflate(&mut self, input: &[u8], out: &mut [u8]) -> Result<InflateResult, String> {
        let input_len = c_uint::try_from(input.len()).unwrap_or(c_uint::MAX);
        let output_len = c_uint::try_from(out.len()).unwrap_or(c_uint::MAX);
        let stream = &mut *self.0;
        stream.next_in = input.as_ptr();
        stream.avail_in = input_len;
        stream.next_out = out.as_mut_ptr();
        stream.avail_out = output_len;
        // SAFETY: the stream was initialised, and both buffers have at least the given sizes.
        let code = unsafe { sys::inflate(stream, sys::Z_NO_FLUSH) };
        match code {
            sys::Z_OK | sys::Z_BUF_ERROR | sys::Z_STREAM_END => Ok(InflateResult {
                read: (input_len - stream.avail_in) as usize,
                written: (output_len - stream.avail_out) as usize,
                has_ended: code == sys::Z_STREAM_END,
            }),
            _ if stream.msg.is_null() => Err(format!("zlib error {code}")),
            // SAFETY: a non-null `msg` is a static C string.
            _ => Err(unsafe { CStr::from_ptr(stream.msg) }.to_string_lossy().into()),
        }
    }
}

impl Clone for ZStream {
    fn clone(&self) -> Self {
        let mut copy = Box::<sys::z_stream>::default();
        // SAFETY: the source was initialised, and the copy owns nothing yet.
        let code = unsafe { sys::inflateCopy(&mut *copy, &*self.0) };
        assert_eq!(code, sys::Z_OK, "out of memory");
        Self(copy)
    }
}

impl Drop for ZStream {
    fn drop(&mut self) {
        // SAFETY: the stream was initialised, and is not used again.
        unsafe { sys::inflateEnd(&mut *self.0) };
    }
}
