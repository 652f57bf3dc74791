//! Zero-copy views of tiles

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tilecache_client::View;

use crate::arguments::{required, set_output};
use crate::cache::{client, tilecache_cache};
use crate::error::{catch_errors, tilecache_status};
use crate::image::{image_ref, tilecache_image};

/// A read-only view of one whole tile, which is pinned in the cache's shared memory until
/// tilecache_view_close(). The view holds a copy instead if half the cache is already pinned, or if
/// parts of the tile are missing or may be transparent.
pub struct tilecache_view(View);

/// The pixels of a view.
#[repr(C)]
pub struct tilecache_view_info {
    /// The samples, as (height, width, channels). The pointer is valid until the view is closed.
    pub data: *const c_void,
    /// The size of `data` in bytes.
    pub size: usize,
    /// The width in pixels, which may be less than the tile width at the level's right edge.
    pub width: u32,
    /// The height in pixels, which may be less than the tile height at the level's bottom edge.
    pub height: u32,
    /// True if `data` points into shared memory, and false if it points to a copy.
    pub is_pinned: bool,
}

/// Opens a view of the tile at `column` and `row` of a slide's level, whose tile size
/// tilecache_image_get_level() gives. The view's pixels never change. A forked child gets a copy of
/// them at the same address.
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
    catch_errors(|| {
        let view = client(cache)?.view(image_ref(image)?, level, [column, row], plane)?;
        set_output(out, Box::new(tilecache_view(view)))
    })
}

/// Gets the address and size of a view's pixels. The view still owns them.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_view_get_info(
    view: Option<&tilecache_view>,
    out: Option<&mut MaybeUninit<tilecache_view_info>>,
) -> tilecache_status {
    catch_errors(|| {
        let view = &required(view, "view")?.0;
        let (data, size) = (view.bytes().as_ptr().cast(), view.bytes().len());
        let [width, height] = view.size();
        let is_pinned = view.is_pinned();
        set_output(out, tilecache_view_info { data, size, width, height, is_pinned })
    })
}

/// Closes a view and unpins its tile.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_view_close(view: Option<Box<tilecache_view>>) {
    drop(view);
}
