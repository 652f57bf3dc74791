//! Metadata and associated images
//!
//! Images do not store their metadata, so each of these calls queries the daemon.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tilecache_client::{AssociatedImage, Error, ErrorKind};

use crate::arguments::{c_string, required, set_output};
use crate::bytes::tilecache_bytes;
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};
use crate::info::tilecache_sample_type;

/// Gets a property, such as "openslide.vendor", or fails with TILECACHE_ERROR_NOT_FOUND.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_property_get(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        // SAFETY: tilecache.h requires `name` to be NULL or zero-terminated.
        let name = required(unsafe { c_string(name) }, "name")?.to_string_lossy();
        let value = client(cache)?.metadata(image)?.properties.remove(&*name).ok_or_else(|| {
            let message = format!("{}: there is no property {name:?}", image.location());
            Error::new(ErrorKind::NotFound, message)
        })?;
        set_output(out, tilecache_bytes::new(value))
    })
}

/// Gets an image's metadata as a JSON object. "properties" maps each property's name to its text,
/// and "associated" lists the names of the associated images.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_metadata_get_json(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let metadata = client(cache)?.metadata(image_ref(image)?)?;
        set_output(out, tilecache_bytes::new(serde_json::json!(metadata).to_string()))
    })
}

/// Reads an image's ICC colour profile. The result is empty if the image has none.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_icc_profile_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let profile = client(cache)?.icc_profile(image_ref(image)?)?;
        set_output(out, tilecache_bytes::new(profile.unwrap_or_default()))
    })
}

/// A decoded associated image: a slide's label, macro photograph or thumbnail.
#[repr(C)]
pub struct tilecache_associated {
    /// The samples, as (height, width, channels). Release them with tilecache_bytes_free().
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

impl From<AssociatedImage> for tilecache_associated {
    fn from(image: AssociatedImage) -> Self {
        let AssociatedImage { width, height, channels, sample_type, pixels } = image;
        let (pixels, sample_type) = (tilecache_bytes::new(pixels), sample_type.into());
        Self { pixels, width, height, channels, sample_type }
    }
}

/// Decodes the associated image called `name`, such as "label", "macro" or "thumbnail".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_associated_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<tilecache_associated>>,
) -> tilecache_status {
    catch_errors(|| {
        let (client, image) = (client(cache)?, image_ref(image)?);
        // SAFETY: tilecache.h requires `name` to be NULL or zero-terminated.
        let name = required(unsafe { c_string(name) }, "name")?.to_string_lossy();
        set_output(out, client.associated_image(image, &name)?.into())
    })
}

/// Reads a whole slide, downscaled to fit in `width` x `height` pixels. It is never enlarged.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_thumbnail_read(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    width: u32,
    height: u32,
    out: Option<&mut MaybeUninit<tilecache_associated>>,
) -> tilecache_status {
    catch_errors(|| {
        set_output(out, client(cache)?.thumbnail(image_ref(image)?, [width, height])?.into())
    })
}
