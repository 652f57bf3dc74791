//! The value of pixels outside the image or in missing chunks.

use std::borrow::Cow;

use tilecache_protocol::{ImageKind, Result};
use tilecache_transforms::sample;

use crate::geometry::image::Image;

/// The bytes of one sample or one pixel, which are repeated to fill an area.
#[derive(Clone)]
pub struct Fill(Cow<'static, [u8]>);

impl Fill {
    pub const ZERO: Self = Self(Cow::Borrowed(&[0]));
    const WHITE: Self = Self(Cow::Borrowed(&[255]));

    pub fn new(image: &Image, values: &[f64]) -> Result<Self> {
        let info = image.info();
        if values.is_empty() {
            let is_rgb = info.is_rgb() || image.stored().is_rgb();
            return Ok(if is_rgb && !image.is_mask() { Self::WHITE } else { Self::ZERO });
        }
        if values.len() != 1
            && (values.len() != info.channels as usize || info.kind == ImageKind::Volume)
        {
            let advice = "give one, or one for each channel of a slide";
            return Err(image.invalid(format_args!("fill has {} values: {advice}", values.len())));
        }
        let mut bytes = Vec::new();
        for &value in values {
            sample::push(info.sample_type, value, &mut bytes).ok_or_else(|| {
                let name = info.sample_type.name();
                image.invalid(format!(
                    "a fill of {value} does not fit its samples, which are {name}"
                ))
            })?;
        }
        Ok(Self(bytes.into()))
    }

    /// The fill of the tiles of `image`'s channel group number `nth`, among those that reads need.
    pub fn for_group(&self, image: &Image, nth: usize) -> Self {
        let size = image.info().sample_type.bytes();
        let Some(map) = image.channel_map().filter(|_| self.0.len() > size) else {
            return self.clone();
        };
        let Some(picks) = &map.picks else {
            return Self(self.0[nth * size..][..size].to_vec().into());
        };
        let mut pixel = vec![0; image.stored().tile_pixel_bytes()];
        for ([_, place], value) in picks.iter().zip(self.0.chunks(size)).filter(|it| it.0[0] == nth)
        {
            pixel[place * size..][..size].copy_from_slice(value);
        }
        Self(pixel.into())
    }

    /// Overwrites `pixels`, which must be a whole number of pixels, with the fill.
    pub fn apply(&self, pixels: &mut [u8]) {
        match *self.0 {
            [first, ref rest @ ..] if rest.iter().all(|&byte| byte == first) => pixels.fill(first),
            ref pattern => pixels
                .chunks_exact_mut(pattern.len())
                .for_each(|part| part.copy_from_slice(pattern)),
        }
    }

    /// The fill as a colour. Valid only for an 8-bit RGB image.
    pub fn rgb(&self) -> [u8; 3] {
        [0, 1, 2].map(|channel| self.0[channel % self.0.len()])
    }
}
