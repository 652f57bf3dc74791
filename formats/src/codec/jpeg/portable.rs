//! `jpeg-decoder`, for builds without cmake and nasm.

use jpeg_decoder::ColorTransform;

use super::header::Header;
use crate::Result;
use crate::error::{damaged, unsupported};

pub const NAME: &str = "jpeg-decoder for unusual and damaged streams: not exact";

#[derive(Default)]
pub struct Decoder {}

impl Decoder {
    /// Decodes `stream` into `out`, which has the size of its frame.
    pub fn decode(&mut self, stream: &[u8], header: &Header, out: &mut [u8]) -> Result<()> {
        let mut decoder = jpeg_decoder::Decoder::new(stream);
        decoder.set_max_decoding_buffer_size(out.len());
        match header.components().len() {
            1 => {}
            3 => decoder.set_color_transform(if header.ycbcr {
                ColorTransform::YCbCr
            } else {
                ColorTransform::RGB
            }),
            _ => return Err(unsupported!("this build does not decode four components")),
        }
        let pixels = decoder
            .decode()
            .map_err(|cause| damaged!("the stream is truncated or corrupt: {cause}"))?;
        if pixels.len() != out.len() {
            return Err(damaged!("expected {} bytes of pixels, found {}", out.len(), pixels.len()));
        }
        out.copy_from_slice(&pixels);
        Ok(())
    }
}
