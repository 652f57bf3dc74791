//! Properties, colour profiles and associated images. Each call asks the daemon.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tilecache_client::{Error, ErrorKind};

use crate::arguments::{give, required, text};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{call, tilecache_status};
use crate::image::{inner, tilecache_image, tilecache_sample_type};

/// A label, macro or thumbnail image.
#[repr(C)]
pub struct tilecache_associated {
    /// Rows of interleaved samples. Free them with tilecache_bytes_free().
    pub pixels: tilecache_bytes,
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
    /// Samples per pixel.
    pub channels: u32,
    /// The type of each sample.
    pub sample_type: tilecache_sample_type,
}

/// A JSON object with an image's "properties", and the names of its "associated" images. Free the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_metadata_get_json(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        give(
            out,
            tilecache_bytes::new(
                serde_json::json!(client(cache)?.metadata(inner(image)?)?).to_string(),
            ),
        )
    })
}

/// The text of one property, such as "openslide.objective-power". Free the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_property_get(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let (image, name) =
            (inner(image)?, required(unsafe { text(name) }, "name")?.to_string_lossy());
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("{}: there is no property {name:?}", image.location()),
            )
        };
        give(
            out,
            tilecache_bytes::new(
                client(cache)?.metadata(image)?.properties.remove(&*name).ok_or_else(missing)?,
            ),
        )
    })
}

/// An image's ICC profile: no bytes if it has none. Free them either way.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_icc_profile_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    call(|| {
        give(
            out,
            tilecache_bytes::new(client(cache)?.icc_profile(inner(image)?)?.unwrap_or_default()),
        )
    })
}

/// Decodes the associated image of that name. Free its pixels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_associated_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_associated>>,
) -> tilecache_status {
    call(|| {
        // SAFETY: the header's rules.
        let found = client(cache)?.associated_image(
            inner(image)?,
            &required(unsafe { text(name) }, "name")?.to_string_lossy(),
        )?;
        let pixels = tilecache_bytes::new(found.pixels);
        let sample_type = found.sample_type.into();
        give(
            out,
            tilecache_associated {
                pixels,
                width: found.width,
                height: found.height,
                channels: found.channels,
                sample_type,
            },
        )
    })
}
