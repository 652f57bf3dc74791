//! Preserves the pixels of the zero-copy views that a forked child inherits.
//!
//! A view's pin belongs to the parent, and ends when the parent drops the view. So each viewed tile
//! is copied before a fork, and the child remaps the copy to the tile's address. The parent keeps
//! the copy for as long as the view lives, so that all its children share one copy.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{Mmap, MmapMut};
use nix::libc;

#[derive(Default)]
struct ViewedTile {
    views: usize,
    bytes: usize,
    copy: Option<Mmap>,
}

/// The tiles that have live views, keyed by the address of their pixels.
static VIEWED_TILES: Mutex<BTreeMap<usize, ViewedTile>> = Mutex::new(BTreeMap::new());

fn viewed_tiles() -> MutexGuard<'static, BTreeMap<usize, ViewedTile>> {
    VIEWED_TILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers a view, so that its pixels are copied before a fork.
///
/// # Safety
/// `address` must start a slot whose first `bytes` stay mapped and unchanged until [`remove`].
pub unsafe fn add(address: *const u8, bytes: usize) {
    let mut tiles = viewed_tiles();
    let tile = tiles.entry(address.expose_provenance()).or_default();
    tile.views += 1;
    if bytes > tile.bytes {
        (tile.bytes, tile.copy) = (bytes, None);
    }
}

pub fn remove(address: *const u8) {
    let mut tiles = viewed_tiles();
    let Some(tile) = tiles.get_mut(&address.addr()) else { return };
    tile.views -= 1;
    if tile.views == 0 {
        tiles.remove(&address.addr());
    }
}

/// A copy of every viewed tile. No view can begin or end while the snapshot exists.
pub struct Snapshot(MutexGuard<'static, BTreeMap<usize, ViewedTile>>);

impl Snapshot {
    pub fn take() -> Self {
        let mut tiles = viewed_tiles();
        for (&address, tile) in tiles.iter_mut().filter(|(_, tile)| tile.copy.is_none()) {
            let start = std::ptr::with_exposed_provenance(address);
            // SAFETY: the caller of `add` guarantees that these bytes are mapped and unchanging.
            let pixels: &[u8] = unsafe { std::slice::from_raw_parts(start, tile.bytes) };
            tile.copy = MmapMut::map_anon(tile.bytes).ok().and_then(|mut copy| {
                copy.copy_from_slice(pixels);
                copy.make_read_only().ok()
            });
        }
        Self(tiles)
    }

    /// Remaps each copy over its tile. Where a copy or remap failed, reading the tile faults.
    ///
    /// # Safety
    /// The calling process must be a child that was forked after [`Self::take`].
    pub unsafe fn install(mut self) {
        for (address, ViewedTile { bytes, copy, .. }) in std::mem::take(&mut *self.0) {
            let target = std::ptr::with_exposed_provenance_mut::<libc::c_void>(address);
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: the target is whole pages of one slot, which a child reads only through its
            // views, and the copy has the same bytes. `ManuallyDrop` keeps the copy's old address
            // from being unmapped after the move.
            unsafe {
                let is_moved = copy.map(std::mem::ManuallyDrop::new).is_some_and(|copy| {
                    libc::mremap(copy.as_ptr().cast_mut().cast(), bytes, bytes, flags, target)
                        == target
                });
                if !is_moved && libc::mprotect(target, bytes, libc::PROT_NONE) != 0 {
                    let message = b"tilecache: cannot fork: too many views of tiles are open\n";
                    libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                    libc::abort();
                }
            }
        }
    }
}
