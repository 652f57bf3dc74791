//! The libjpeg-turbo back end. It uses the library's defaults, as OpenSlide does: the accurate
//! integer IDCT and fancy upsampling. Warnings are treated as errors.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use turbojpeg::raw;

use super::header::Header;
use crate::Result;
use crate::codec::Window;
use crate::error::{damaged, unsupported};
use crate::from_io;

pub const NAME: &str = "libjpeg-turbo with SIMD";

/// Limits the scans of a progressive stream, since a crafted one could take hours to decode.
const MAX_SCANS: c_int = 500;

struct Handle(raw::tjhandle);

// SAFETY: a handle is not tied to a thread, and `&mut` prevents concurrent calls.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle came from `tj3Init`, and is not used again.
        unsafe { raw::tj3Destroy(self.0) }
    }
}

impl Handle {
    fn new() -> Result<Self> {
        // SAFETY: the calls take only integers, and a handle that has been checked for null.
        unsafe {
            let handle = raw::tj3Init(raw::TJINIT_TJINIT_DECOMPRESS as c_int);
            if handle.is_null() {
                return Err(from_io(std::io::ErrorKind::OutOfMemory.into()));
            }
            raw::tj3Set(handle, raw::TJPARAM_TJPARAM_STOPONWARNING as c_int, 1);
            raw::tj3Set(handle, raw::TJPARAM_TJPARAM_SCANLIMIT as c_int, MAX_SCANS);
            Ok(Self(handle))
        }
    }

    fn check(&mut self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the handle is live, and its message is a C string that lasts until the next call.
        let cause = unsafe { CStr::from_ptr(raw::tj3GetErrorStr(self.0)) }.to_string_lossy();
        Err(damaged!("the stream is truncated or corrupt: {cause}"))
    }
}

#[derive(Default)]
pub struct Decoder(Option<Handle>);

impl Decoder {
    /// Decodes `stream`, halved `halvings` times, into `out`, which must fit the full-size frame.
    pub fn decode(
        &mut self,
        stream: &[u8],
        header: &Header,
        halvings: u32,
        out: &mut [u8],
    ) -> Result<()> {
        let samples = header.components().len();
        let window = Window::of(header.size);
        let format = match samples {
            1 => raw::TJPF_TJPF_GRAY,
            3 => raw::TJPF_TJPF_RGB,
            _ => raw::TJPF_TJPF_CMYK,
        } as c_int;
        assert_eq!(out.len(), window.area() * samples * header.precision.div_ceil(8) as usize);
        if header.precision > 8 && !out.as_ptr().cast::<u16>().is_aligned() {
            return Err(unsupported!("the output buffer is not aligned for 16-bit samples"));
        }
        // A handle remembers tables, and would apply another file's to a stream that lacks its own.
        let mut handle =
            self.0.take().filter(|_| header.has_own_tables()).map_or_else(Handle::new, Ok)?;
        let (tj, source, size, target) =
            (handle.0, stream.as_ptr(), stream.len() as raw::size_t, out.as_mut_ptr());
        // SAFETY: with a pitch of 0, the library writes at most width x height x samples values. It
        // refuses a frame that has more pixels than `out` was sized for, or another precision.
        let status = unsafe {
            raw::tj3Set(tj, raw::TJPARAM_TJPARAM_MAXPIXELS as c_int, window.area() as c_int);
            raw::tj3SetScalingFactor(tj, raw::tjscalingfactor { num: 1, denom: 1 << halvings });
            match header.precision {
                ..=8 => raw::tj3Decompress8(tj, source, size, target, 0, format),
                9..=12 => raw::tj3Decompress12(tj, source, size, target.cast(), 0, format),
                _ => raw::tj3Decompress16(tj, source, size, target.cast(), 0, format),
            }
        };
        handle.check(status)?;
        self.0 = Some(handle);
        Ok(())
    }
}
