//! The `jpeg-decoder` back end, for builds without cmake and nasm.

use jpeg_decoder::ColorTransform;

use super::header::Header;
use crate::Result;
use crate::error::{damaged, unsupported};

pub const NAME: &str = "jpeg-decoder for unusual and damaged streams: not exact";

#[derive(Default)]
pub struct Decoder {}

impl Decoder {
    /// Decodes `stream`, halved `halvings` times, into `out`, which must fit the full-size frame.
    pub fn decode(
        &mut self,
        stream: &[u8],
        header: &Header,
        halvings: u32,
        out: &mut [u8],
    ) -> Result<()> {
        let mut decoder = jpeg_decoder::Decoder::new(stream);
        decoder.set_max_decoding_buffer_size(out.len());
        match header.components().len() {
            1 => {}
            3 if header.ycbcr => decoder.set_color_transform(ColorTransform::YCbCr),
            3 => decoder.set_color_transform(ColorTransform::RGB),
            _ => return Err(unsupported!("this build does not decode four components")),
        }
        let corrupt = |cause| damaged!("the stream is truncated or corrupt: {cause}");
        let [width, height] = header.size.map(|side| side.div_ceil(1 << halvings) as u16);
        if halvings > 0 {
            decoder.scale(width, height).map_err(corrupt)?;
        }
        let pixels = decoder.decode().map_err(corrupt)?;
        let pixel_bytes = header.components().len() * header.precision.div_ceil(8) as usize;
        let bytes = usize::from(width) * usize::from(height) * pixel_bytes;
        if pixels.len() != bytes {
            return Err(damaged!("expected {bytes} bytes of pixels, found {}", pixels.len()));
        }
        out[..bytes].copy_from_slice(&pixels);
        Ok(())
    }
}
