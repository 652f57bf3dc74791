//! A safe call to zlib-rs. Only its C interface can copy a state, which seeking takes.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_uint};

use libz_rs_sys as sys;

/// About the memory of a [`State`]: its window and its tables.
pub const STATE_BYTES: usize = 48 << 10;

/// What surrounds deflated data. The values are zlib's own, for the largest window.
#[derive(Clone, Copy)]
pub enum Wrapper {
    Zlib = 15,
    Gzip = 16 + 15,
}

/// What one call did.
pub struct Step {
    pub read: usize,
    pub written: usize,
    /// The stream is over, and its checksum is right.
    pub has_ended: bool,
}

pub struct State(Box<sys::z_stream>);

// SAFETY: it owns what it points to, but for the buffers of the last call, which it does not use again.
unsafe impl Send for State {}

impl State {
    pub fn new(wrapper: Wrapper) -> Self {
        let mut stream = Box::<sys::z_stream>::default();
        let size = size_of::<sys::z_stream>() as c_int;
        // SAFETY: the stream is a new one, of the library's own version.
        let code =
            unsafe { sys::inflateInit2_(&mut *stream, wrapper as c_int, sys::zlibVersion(), size) };
        assert_eq!(code, sys::Z_OK, "out of memory");
        // The library copies no stream whose output is null.
        stream.next_out = std::ptr::dangling_mut();
        Self(stream)
    }

    /// Makes it ready for another stream.
    pub fn reset(&mut self) {
        // SAFETY: the stream was initialised.
        unsafe { sys::inflateReset(&mut *self.0) };
    }

    /// Goes on until the stream or either buffer ends. An error says what is wrong with the data.
    pub fn inflate(&mut self, input: &[u8], out: &mut [u8]) -> Result<Step, String> {
        let given = c_uint::try_from(input.len()).unwrap_or(c_uint::MAX);
        let room = c_uint::try_from(out.len()).unwrap_or(c_uint::MAX);
        let stream = &mut *self.0;
        stream.next_in = input.as_ptr();
        stream.avail_in = given;
        stream.next_out = out.as_mut_ptr();
        stream.avail_out = room;
        // SAFETY: the stream was initialised, and both buffers have at least the given sizes.
        let code = unsafe { sys::inflate(stream, sys::Z_NO_FLUSH) };
        match code {
            sys::Z_OK | sys::Z_BUF_ERROR | sys::Z_STREAM_END => Ok(Step {
                read: (given - stream.avail_in) as usize,
                written: (room - stream.avail_out) as usize,
                has_ended: code == sys::Z_STREAM_END,
            }),
            _ if stream.msg.is_null() => Err(format!("zlib's error {code}")),
            // SAFETY: a message is a static C string.
            _ => Err(unsafe { CStr::from_ptr(stream.msg) }.to_string_lossy().into()),
        }
    }
}

impl Clone for State {
    fn clone(&self) -> Self {
        let mut copy = Box::<sys::z_stream>::default();
        // SAFETY: the source was initialised, and the copy owns nothing yet.
        let code = unsafe { sys::inflateCopy(&mut *copy, &*self.0) };
        assert_eq!(code, sys::Z_OK, "out of memory");
        Self(copy)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: the stream was initialised, and is not used again.
        unsafe { sys::inflateEnd(&mut *self.0) };
    }
}
