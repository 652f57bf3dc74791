//! The value of pixels that the image does not have.

use std::borrow::Cow;

use tilecache_protocol::{ImageKind, Result};

use crate::geometry::image::Image;
use crate::sample;

/// The bytes of one sample or one pixel, to be repeated.
#[derive(Clone)]
pub struct Fill(Cow<'static, [u8]>);

impl Fill {
    pub const ZERO: Self = Self(Cow::Borrowed(&[0]));

    pub fn new(image: &Image, values: &[f64]) -> Result<Self> {
        let info = image.info();
        if values.is_empty() {
            return Ok(if info.is_rgb() && !image.is_mask() {
                Self(Cow::Borrowed(&[255]))
            } else {
                Self::ZERO
            });
        }
        if values.len() != 1
            && (values.len() != info.channels as usize || info.kind == ImageKind::Volume)
        {
            return Err(image.invalid(format_args!(
                "fill has {} values: give one, or one for each channel of a slide",
                values.len()
            )));
        }
        let mut bytes = Vec::new();
        for &value in values {
            sample::push(info.sample_type, value, &mut bytes).ok_or_else(|| {
                image.invalid(format_args!(
                    "a fill of {value} does not fit its samples, which are {}",
                    info.sample_type.name()
                ))
            })?;
        }
        Ok(Self(bytes.into()))
    }

    /// Fills whole pixels.
    pub fn apply(&self, pixels: &mut [u8]) {
        match *self.0 {
            [first, ref rest @ ..] if rest.iter().all(|&byte| byte == first) => pixels.fill(first),
            ref pattern => pixels
                .chunks_exact_mut(pattern.len())
                .for_each(|part| part.copy_from_slice(pattern)),
        }
    }

    /// The fill of an 8-bit RGB image.
    pub fn rgb(&self) -> [u8; 3] {
        [0, 1, 2].map(|channel| self.0[channel % self.0.len()])
    }
}
