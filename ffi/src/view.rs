//! Tiles viewed in place.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tilecache_client::View;

use crate::arguments::{give, required};
use crate::cache::{client, tilecache_cache};
use crate::error::{call, tilecache_status};
use crate::image::{inner, tilecache_image};

/// A whole tile, pinned in the arena. It is a copy once half the arena is pinned.
pub struct tilecache_view(View);

/// A view's pixels.
#[repr(C)]
pub struct tilecache_view_info {
    /// (height, width, channels), read-only, until the view is closed.
    pub data: *const c_void,
    /// The number of bytes.
    pub size: usize,
    /// The width, which is less than a tile's at the level's edge.
    pub width: u32,
    /// The height.
    pub height: u32,
    /// Whether the pixels are the arena's, not a copy.
    pub is_pinned: bool,
}

/// Views the tile in a column and row of a slide's level. Close the view when done. Its pixels never
/// change. A forked child has a copy of them, at the same address.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_view_open(
    cache: Option<&tilecache_cache>,
    image: Option<&tilecache_image>,
    level: u32,
    column: u32,
    row: u32,
    plane: u32,
    out: Option<&mut MaybeUninit<Box<tilecache_view>>>,
) -> tilecache_status {
    call(|| {
        give(
            out,
            Box::new(tilecache_view(client(cache)?.view(
                inner(image)?,
                level,
                [column, row],
                plane,
            )?)),
        )
    })
}

/// Gives a view's pixels. They stay the view's.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_view_get_info(
    view: Option<&tilecache_view>,
    out: Option<&mut MaybeUninit<tilecache_view_info>>,
) -> tilecache_status {
    call(|| {
        let view = &required(view, "view")?.0;
        let bytes = view.bytes();
        let [width, height] = view.size();
        give(
            out,
            tilecache_view_info {
                data: bytes.as_ptr().cast(),
                size: bytes.len(),
                width,
                height,
                is_pinned: view.is_pinned(),
            },
        )
    })
}

/// Closes a view, and unpins its tile.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_view_close(view: Option<Box<tilecache_view>>) {
    drop(view);
}
