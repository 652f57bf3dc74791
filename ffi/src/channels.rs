//! Choosing channels

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tilecache_client::{Channel, Error};

use crate::arguments::{array, c_string};
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, set_image, tilecache_image};

/// One channel of a slide, such as {"DAPI", 0} or {NULL, 3}.
#[repr(C)]
pub struct tilecache_channel {
    /// The channel's name, or NULL to choose it by its number.
    pub name: *const c_char,
    /// The channel's number, from 0. Ignored if there is a name.
    pub number: u32,
}

/// Creates a separate image that has only these `count` of a slide's channels, in this order. Where
/// the file stores channels apart, the others are neither fetched, decoded nor cached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_image_select_channels(
    image: Option<&tilecache_image>,
    channels: *const tilecache_channel,
    count: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_image>>>,
) -> tilecache_status {
    let parse = |channel: &tilecache_channel| {
        // SAFETY: tilecache.h requires each string to be NULL or zero-terminated.
        let name = unsafe { c_string(channel.name) };
        name.map_or(channel.number.into(), |name| Channel::Name(name.to_string_lossy().into()))
    };
    catch_errors(|| {
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let channels = unsafe { array(channels, count, "array of channels") }?;
        set_image(
            out,
            image_ref(image)?.with_channels(&Vec::from_iter(channels.iter().map(parse)))?,
        )
    })
}

/// Describes a slide's channel. `number` receives its number in the file, and `name` its name in
/// UTF-8, which is empty if the file gives none. Either may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_image_get_channel(
    image: Option<&tilecache_image>,
    channel: u32,
    number: Option<&mut MaybeUninit<u32>>,
    name: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| {
        let image = image_ref(image)?;
        let missing =
            || Error::invalid(format!("there is no channel {channel}")).at(image.location());
        let (stored, text) = image.channel(channel).ok_or_else(missing)?;
        number.map(|out| out.write(stored));
        name.map(|out| out.write(tilecache_bytes::new(text)));
        Ok(())
    })
}
