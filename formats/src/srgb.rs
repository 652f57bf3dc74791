//! Converts pixels to sRGB by an ICC profile, with Little CMS.

use std::sync::{Arc, Mutex, Weak};

use lcms2::{
    ColorSpaceSignature, DisallowCache, Flags, GlobalContext, Intent, PixelFormat, Profile,
    Transform,
};
use sha2::{Digest, Sha256};

use crate::error::{damaged, unsupported};
use crate::{Colouring, ImageInfo, Result, SampleType};

pub const CONVERTER_BYTES: usize = 256 << 10;

/// Live converters, shared because a scanner's slides have one profile and a transform is slow to
/// build. Use only `try_lock`: a forked child may inherit the mutex locked.
static LIVE_CONVERTERS: Mutex<Vec<Weak<Converter>>> = Mutex::new(Vec::new());

/// Without its one-pixel cache, a transform can be used by several threads at once.
type SharedTransform = Transform<u8, u8, GlobalContext, DisallowCache>;

pub struct Converter {
    /// The profile's SHA-256, and the pixel format.
    key: ([u8; 32], PixelFormat),
    transform: SharedTransform,
}

fn pixel_format(info: &ImageInfo) -> Result<PixelFormat> {
    let samples = info.channels + u32::from(info.opacity);
    match (&info.colouring, samples, info.sample_type) {
        (Colouring::Rgb, 3, SampleType::U8) => Ok(PixelFormat::RGB_8),
        (Colouring::Rgb, 3, SampleType::U16) => Ok(PixelFormat::RGB_16),
        (Colouring::Rgb | Colouring::Rgba { premultiplied: false }, 4, SampleType::U8) => {
            Ok(PixelFormat::RGBA_8)
        }
        _ => Err(unsupported!(
            "only RGB pixels can be converted to sRGB, and it has {} channels of {}",
            info.channels,
            info.sample_type.name()
        )),
    }
}

impl Converter {
    pub fn shared(profile: &[u8], info: &ImageInfo) -> Result<Arc<Self>> {
        let key = (Sha256::digest(profile).into(), pixel_format(info)?);
        if let Ok(all) = LIVE_CONVERTERS.try_lock()
            && let Some(found) = all.iter().filter_map(Weak::upgrade).find(|old| old.key == key)
        {
            return Ok(found);
        }
        let new = Arc::new(Self { key, transform: transform(profile, key.1)? });
        if let Ok(mut all) = LIVE_CONVERTERS.try_lock() {
            all.retain(|old| old.strong_count() > 0);
            all.push(Arc::downgrade(&new));
        }
        Ok(new)
    }

    /// Converts `pixels` to sRGB in place, leaving any alpha unchanged.
    pub fn convert(&self, pixels: &mut [u8]) {
        self.transform.transform_in_place(pixels);
    }
}

/// Builds a transform to sRGB with the perceptual intent, which is Pillow's default.
fn transform(profile: &[u8], format: PixelFormat) -> Result<SharedTransform> {
    let corrupt = |_| damaged!("its ICC profile is truncated or corrupt");
    let profile = Profile::new_icc(profile).map_err(corrupt)?;
    if profile.color_space() != ColorSpaceSignature::RgbData {
        return Err(unsupported!("its ICC profile is not one for RGB pixels"));
    }
    let srgb = Profile::new_srgb();
    let storage = GlobalContext::new();
    let intent = Intent::Perceptual;
    Transform::new_flags_context(storage, &profile, format, &srgb, format, intent, Flags::NO_CACHE)
        .map_err(corrupt)
}
