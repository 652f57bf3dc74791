//! Grids for large cohorts
//!
//! A list of locations takes 16 bytes for each patch. A tilecache_grid takes about four for each
//! run of neighbouring patches. Its patches are numbered from 0, row by row.

use std::mem::MaybeUninit;

use tilecache_client::{Error, Grid, Placing};

use crate::arguments::{array, buffer, required, set_output};
use crate::bytes::tilecache_bytes;
use crate::error::{catch_errors, tilecache_status};
use crate::image::tilecache_image;
use crate::locations::{tilecache_placing, with_placing};

/// The locations of one slide's grid, which never change. Release it with tilecache_grid_close().
pub struct tilecache_grid(pub(crate) Grid);

/// A description of a grid.
#[repr(C)]
pub struct tilecache_grid_info {
    /// The number of patches.
    pub count: u64,
    /// A hash of the patches' locations, which is the same in every release.
    pub checksum: u64,
}

/// Creates the grid that tilecache_places_get_grid() would list. It may have 2^32 positions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_grid_create(
    slide: Option<&tilecache_image>,
    placing: Option<&tilecache_placing>,
    stride_x: u32,
    stride_y: u32,
    edges: bool,
    out: Option<&mut MaybeUninit<Box<tilecache_grid>>>,
) -> tilecache_status {
    catch_errors(|| {
        let grid = |placing: &Placing| placing.compact_grid([stride_x, stride_y], edges);
        // SAFETY: tilecache.h requires the tissue bitmap and the named options to be complete.
        set_output(out, Box::new(tilecache_grid(unsafe { with_placing(slide, placing, grid) }?)))
    })
}

/// Gets a grid's number of patches and its checksum.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_grid_get_info(
    grid: Option<&tilecache_grid>,
    out: Option<&mut MaybeUninit<tilecache_grid_info>>,
) -> tilecache_status {
    catch_errors(|| {
        let grid = &required(grid, "grid")?.0;
        set_output(out, tilecache_grid_info { count: grid.count(), checksum: grid.checksum() })
    })
}

/// Finds `count` patches, of which patch i is number `numbers[i]` of `grids[i]`. `locations`
/// receives their level-0 (x, y), and needs room for 2 x `count` values. Consecutive patches are
/// fastest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_grid_locate(
    grids: *const *const tilecache_grid,
    numbers: *const u64,
    count: usize,
    locations: *mut i64,
) -> tilecache_status {
    // SAFETY: tilecache.h requires arrays to match their counts, and grids to be open.
    catch_errors(|| unsafe {
        let grids = array(grids, count, "array of grids")?;
        let numbers = array(numbers, count, "array of numbers")?;
        let out = buffer(locations.cast::<[i64; 2]>(), count)?;
        let mut index = 0;
        while index < count {
            let (pointer, first) = (grids[index], numbers[index]);
            let mut following = required(pointer.as_ref(), "grid")?.0.locations_from(first);
            for number in first..=u64::MAX {
                if (grids.get(index), numbers.get(index)) != (Some(&pointer), Some(&number)) {
                    break;
                }
                let missing = || Error::invalid(format!("the grid has no patch {number}"));
                out[index] = following.next().ok_or_else(missing)?;
                index += 1;
            }
        }
        Ok(())
    })
}

/// Serialises a grid, so that another process or a later release can restore it.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_grid_save(
    grid: Option<&tilecache_grid>,
    out: Option<&mut MaybeUninit<tilecache_bytes>>,
) -> tilecache_status {
    catch_errors(|| set_output(out, tilecache_bytes::new(required(grid, "grid")?.0.to_bytes())))
}

/// Creates a grid from the bytes of tilecache_grid_save().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilecache_grid_restore(
    data: *const u8,
    size: usize,
    out: Option<&mut MaybeUninit<Box<tilecache_grid>>>,
) -> tilecache_status {
    catch_errors(|| {
        // SAFETY: tilecache.h requires each array or buffer to have its stated length.
        let grid = Grid::from_bytes(unsafe { array(data, size, "data") }?)?;
        set_output(out, Box::new(tilecache_grid(grid)))
    })
}

/// Frees a grid.
#[unsafe(no_mangle)]
pub extern "C" fn tilecache_grid_close(grid: Option<Box<tilecache_grid>>) {
    drop(grid);
}
