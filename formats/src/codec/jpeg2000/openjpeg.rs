//! A safe wrapper that decodes an in-memory codestream with OpenJPEG.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use openjpeg_sys as sys;

use super::Window;
use crate::Result;
use crate::error::damaged;

/// An OpenJPEG object and its destructor.
pub struct Owned<T>(pub *mut T, pub unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from OpenJPEG, with this function as its destructor.
            unsafe { self.1(self.0) }
        }
    }
}

pub struct Image(Owned<sys::opj_image_t>);

pub struct Component<'a> {
    pub values: &'a [i32],
    pub width: usize,
    /// Pixels per sample, horizontally and vertically.
    pub subsampling: [usize; 2],
}

impl Image {
    /// Component `index`, or `None` if it is missing or does not cover `window`.
    pub fn component(&self, index: usize, window: &Window) -> Option<Component<'_>> {
        // SAFETY: a decoded image has `numcomps` components, which live as long as it does.
        let component =
            unsafe { std::slice::from_raw_parts((*self.0.0).comps, (*self.0.0).numcomps as usize) }
                .get(index)?;
        let [width, height, across, down] =
            [component.w, component.h, component.dx, component.dy].map(|n| n as usize);
        let covers_window = width * across >= window.width() && height * down >= window.height();
        if component.data.is_null() || !covers_window {
            return None;
        }
        // SAFETY: a component with data has `w` x `h` values.
        let values = unsafe { std::slice::from_raw_parts(component.data, width * height) };
        Some(Component { values, width, subsampling: [across, down] })
    }
}

struct Input<'a> {
    bytes: &'a [u8],
    at: usize,
}

unsafe extern "C" fn read(buffer: *mut c_void, capacity: usize, input: *mut c_void) -> usize {
    // SAFETY: `decode` registered its `Input`, which outlives the stream.
    let input = unsafe { &mut *input.cast::<Input>() };
    let rest = input.bytes.get(input.at..).unwrap_or_default();
    let count = capacity.min(rest.len());
    // SAFETY: OpenJPEG's buffer has room for `capacity` bytes.
    unsafe { rest.as_ptr().copy_to_nonoverlapping(buffer.cast(), count) };
    input.at += count;
    if count == 0 { usize::MAX } else { count }
}

unsafe extern "C" fn skip(count: i64, input: *mut c_void) -> i64 {
    // SAFETY: `decode` registered its `Input`, which outlives the stream.
    let input = unsafe { &mut *input.cast::<Input>() };
    input.at = input.at.saturating_add_signed(count as isize);
    count
}

unsafe extern "C" fn seek(to: i64, input: *mut c_void) -> i32 {
    // SAFETY: `decode` registered its `Input`, which outlives the stream.
    unsafe { &mut *input.cast::<Input>() }.at = to as usize;
    1
}

unsafe extern "C" fn record_first_error(message: *const c_char, first: *mut c_void) {
    // SAFETY: OpenJPEG passes a C string, and the `Option` that `decode` registered.
    let (message, first) =
        unsafe { (CStr::from_ptr(message), &mut *first.cast::<Option<String>>()) };
    first.get_or_insert_with(|| message.to_string_lossy().trim().into());
}

/// Decodes `area` of a codestream, or the whole image if `area` is `None`.
pub fn decode(bytes: &[u8], area: Option<Window>) -> Result<Image> {
    let mut input = Input { bytes, at: 0 };
    let mut error: Option<String> = None;
    let mut image = Owned(std::ptr::null_mut(), sys::opj_image_destroy);
    // SAFETY: the calls come in the order that OpenJPEG documents, on objects checked for null.
    // `input` and `error` outlive the stream and the codec, and only the callbacks use them here.
    let decoded = unsafe {
        let stream = Owned(sys::opj_stream_create(4096, 1), sys::opj_stream_destroy);
        let codec = sys::opj_create_decompress(sys::CODEC_FORMAT::OPJ_CODEC_J2K);
        let codec = Owned(codec, sys::opj_destroy_codec);
        let mut parameters = MaybeUninit::zeroed();
        !stream.0.is_null() && !codec.0.is_null() && {
            sys::opj_stream_set_user_data(stream.0, (&raw mut input).cast(), None);
            sys::opj_stream_set_user_data_length(stream.0, bytes.len() as u64);
            sys::opj_stream_set_read_function(stream.0, Some(read));
            sys::opj_stream_set_skip_function(stream.0, Some(skip));
            sys::opj_stream_set_seek_function(stream.0, Some(seek));
            sys::opj_set_error_handler(codec.0, Some(record_first_error), (&raw mut error).cast());
            sys::opj_set_default_decoder_parameters(parameters.as_mut_ptr());
            sys::opj_setup_decoder(codec.0, parameters.as_mut_ptr()) != 0
                && sys::opj_decoder_set_strict_mode(codec.0, 1) != 0
                && sys::opj_read_header(stream.0, codec.0, &raw mut image.0) != 0
                && area.is_none_or(|area| {
                    let [left, top, right, bottom] =
                        [area.left, area.top, area.right, area.bottom].map(|n| n as i32);
                    sys::opj_set_decode_area(codec.0, image.0, left, top, right, bottom) != 0
                })
                && sys::opj_decode(codec.0, stream.0, image.0) != 0
        }
    };
    if decoded && error.is_none() {
        return Ok(Image(image));
    }
    let cause = error.as_deref().unwrap_or("OpenJPEG failed");
    Err(damaged!("the stream is truncated or corrupt: {cause}"))
}
